"""The slides in a folder."""

from pathlib import Path

from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.dicom_series import is_dicom, slides_in
from napari_wsitx.rasters.opening import is_image, is_zarr


def is_plain_folder(path: Path) -> bool:
    """As opposed to one that is a slide."""
    return path.is_dir() and not is_zarr(path) and len(slides_in(path)) != 1


def images_within(folder: Path) -> list[Path]:
    """One file stands for each DICOM slide."""
    others = [each for each in sorted(folder.glob("[!.]*")) if not is_dicom(each) and is_image(each)]
    return [files[0] for files in slides_in(folder).values()] + others


def slides_at(path: Path) -> list[Path]:
    if not (found := images_within(path) if is_plain_folder(path) else [path]):
        raise WsitxError(f"{path} holds no slides. Check the path.")
    return found
