"""A digest that changes whenever a slide's files do. Cached results are keyed by it."""

import hashlib
from pathlib import Path

from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.dicom_series import is_dicom, list_series_files

_MAX_HASHED_BYTES = 128_000_000
_MULTI_FILE_SUFFIXES = (".vms", ".vmu")
_IGNORED_NAMES = ("thumbs.db", "desktop.ini")


def compute_fingerprint(path: Path) -> str:
    """Return a digest of the files of the slide at `path`.

    Up to `_MAX_HASHED_BYTES` it covers their content. Reading more would delay the first result, so for a larger slide
    it covers each file's size and modification time, and a copy that loses those times is analyzed again.
    """
    digest = hashlib.sha256()
    try:
        files = list_slide_files(path)
        statuses = [file.stat() for file in files]
        if sum(status.st_size for status in statuses) <= _MAX_HASHED_BYTES:
            for file in files:
                with file.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
        else:
            # Whole seconds, since file systems and copy tools round differently below that.
            digest.update(repr([(status.st_size, int(status.st_mtime)) for status in statuses]).encode())
    except OSError as error:
        raise WsitxError(f"Cannot read {path}: {error.strerror}. Check that its drive is connected.") from error
    return digest.hexdigest()[:16]


def list_slide_files(path: Path) -> list[Path]:
    """Return the files that hold the slide at `path`, in a stable order."""
    if path.is_dir():
        return _list_files_recursively(path)
    if is_dicom(path):
        return list_series_files(path)
    if path.suffix.lower() == ".mrxs":
        return [path, *_list_files_recursively(path.with_suffix(""))]
    if path.suffix.lower() in _MULTI_FILE_SUFFIXES:
        return sorted(file for file in path.parent.iterdir() if file.name.startswith(path.stem) and file.is_file())
    return [path]


def _list_files_recursively(directory: Path) -> list[Path]:
    """Skip what file managers leave behind. Zarr's own hidden files start with `.z`."""
    files = []
    for file in sorted(directory.rglob("*")):
        is_hidden = file.name.startswith(".") and not file.name.startswith(".z")
        if not is_hidden and file.name.lower() not in _IGNORED_NAMES and file.is_file():
            files.append(file)
    return files
