"""Keeping outputs away from the files that an operation reads."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import unescape
from pathlib import Path
from typing import Any

from napari_wsitx.errors import WsitxError

FileId = tuple[int, int]
"""Device and inode, which all spellings of a path, symbolic links and hard links share."""

_PROJECT_DATABASE = "project.sqlite"
_SLIDE_DIRECTORY_MARKERS = (".zgroup", ".zattrs", "zarr.json", "Slidedat.ini")
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_HAMAMATSU_FILE = re.compile(r"^(?:ImageFile|MapFile|OptimisationFile|MacroImage)[^=\n]*=(.+)$", re.MULTILINE)
_OME_FILE = re.compile(r'<(?:\w+:)?(?:UUID|BinaryOnly)\s[^>]*?(?:FileName|MetadataFile)="([^"]+)"')


def check_outside_inputs(targets: Iterable[Path], inputs: Iterable[object], *, may_hold_inputs: bool = False) -> None:
    """Raise if one of `targets` is or holds one of `inputs` or a slide's companion file, or lies inside a slide.

    `inputs` are paths, projects, objects with a `path` such as slides, and lists of those; any others are ignored.
    A project's directory may hold outputs, so only its database and its slides count.
    """
    targets = list(targets)
    existing_files = [target for target in targets if target.is_file()]
    has_hard_link = any(file.stat().st_nlink > 1 for file in existing_files)
    has_dicom = any(map(_is_dicom, existing_files))
    has_ome = any(file.suffix.lower() in (*_TIFF_SUFFIXES, ".ome") for file in existing_files)
    holding_directories = [] if may_hold_inputs else [target for target in targets if target.is_dir()]

    sources_by_id: dict[FileId | None, Path] = {}
    sources_by_parent: dict[Path, Path] = {}
    for source in _list_paths(inputs):
        paths = [source, *_list_scanner_files(source)]
        # These take time to list, so they are listed only if a target could be one of them.
        if has_hard_link:
            paths += [child for path in paths if path.is_dir() for child in path.rglob("*")]
        if has_dicom and _is_dicom(source):
            paths += filter(_is_dicom, source.resolve().parent.iterdir())
        if has_ome:
            paths += _list_ome_files(source)
        for path in paths:
            sources_by_id.setdefault(_get_file_id(path), source)
            if holding_directories and path.exists():
                sources_by_parent.update(dict.fromkeys(_list_parents(path), source))
    sources_by_id.pop(None, None)

    for target in targets if sources_by_id else ():
        if match := sources_by_id.get(_get_file_id(target)):
            raise WsitxError(f"{target} is the input {match}, or a part of it. Choose another name for the output.")
        for parent in _list_parents(target):
            match = sources_by_id.get(_get_file_id(parent))
            if match and (match.suffix.lower() == ".mrxs" or _is_slide_directory(parent)):
                raise WsitxError(f"{target} lies inside the input {match}. Choose another location for the output.")
    sources_by_parent_id = {_get_file_id(parent): source for parent, source in sources_by_parent.items()}
    for target in holding_directories:
        if match := sources_by_parent_id.get(_get_file_id(target)):
            raise WsitxError(f"{target} holds the input {match}. Choose another name for the output.")


def _is_slide_directory(directory: Path) -> bool:
    """Return whether all of `directory` is one slide: an OME-Zarr, a MIRAX slide's data, or DICOM files."""
    has_marker = any((directory / name).is_file() for name in _SLIDE_DIRECTORY_MARKERS)
    return has_marker or any(map(_is_dicom, directory.iterdir()))


def _list_paths(inputs: Iterable[Any]) -> Iterator[Path]:
    """Projects and slides are recognized by their attributes, as their packages import this module."""
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            database = Path(source) / _PROJECT_DATABASE
            yield database if _get_file_id(database) else Path(source)
        elif isinstance(source, list | tuple):
            yield from _list_paths(source)
        elif hasattr(source, "slides"):
            yield from _list_paths([source.folder, *source.slides()])
        elif hasattr(source, "path"):
            yield source.path


def _get_file_id(path: Path) -> FileId | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    # Some network drives give every file the inode 0.
    return status.st_dev, status.st_ino or hash(os.path.realpath(path))


def _list_parents(path: Path) -> set[Path]:
    """Return the directories above `path`, both as it is spelled and with its links followed."""
    spelled_path = Path(os.path.normpath(path.absolute()))
    return {*spelled_path.parents, *Path(os.path.realpath(path)).parents}


def _list_scanner_files(slide_path: Path) -> list[Path]:
    """Return a MIRAX slide's data directory, or the files that a Hamamatsu VMS or VMU index names."""
    suffix = slide_path.suffix.lower()
    if suffix == ".mrxs":
        return [slide_path.with_suffix("")]
    if suffix in (".vms", ".vmu"):
        with suppress(OSError):
            names = _HAMAMATSU_FILE.findall(slide_path.read_text(errors="replace"))
            return [slide_path.parent / name.strip() for name in names]
    return []


def _list_ome_files(slide_path: Path) -> list[Path]:
    """Return the files over which an OME-TIFF is spread."""
    if slide_path.suffix.lower() not in _TIFF_SUFFIXES:
        return []
    import tifffile  # slow to import

    try:
        with tifffile.TiffFile(slide_path) as tiff:
            names = set(_OME_FILE.findall(tiff.ome_metadata or ""))
    except (OSError, ValueError, IndexError):
        return []
    return [slide_path.parent / unescape(name) for name in names]


def _is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(132)[128:] == b"DICM"
    except OSError:
        return False
