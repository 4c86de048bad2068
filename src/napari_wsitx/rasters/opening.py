"""Choosing the reader for a file, by its content."""

import importlib
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

import openslide
from PIL import UnidentifiedImageError

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError
from napari_wsitx.outputs import file_start
from napari_wsitx.rasters import openslide_file, picture_file
from napari_wsitx.rasters.dicom_series import is_dicom, slides_in
from napari_wsitx.rasters.raster import Raster

SCANNER_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".czi", ".avs", ".dcm")
SUFFIXES = (*SCANNER_SUFFIXES, ".tif", ".tiff", ".btf", ".tf8", ".qptiff", *picture_file.SUFFIXES)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZARR_MARKS = (".zgroup", ".zattrs", "zarr.json")
_EXTRAS = {"dicom_file": "dicom", "czi_file": "czi"}


def open_raster(path: Path) -> Raster:
    if not path.exists():
        raise WsitxError(f"{path} does not exist. Check the path, and that its drive is connected.")
    try:
        raster = _reader_for(path)()
    except PermissionError as error:
        raise WsitxError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except (
        openslide.OpenSlideError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
        SyntaxError,
        EOFError,
        struct.error,
    ) as error:  # the libraries raise what they meet
        raise WsitxError(
            f"{path} is truncated, damaged or in a variant that is not read ({error}). "
            "Copy it again, with any companion files."
        ) from error
    limits.check(max(raster.size), limits.IMAGE_SIDE, path, "pixels a side", "Check that it is not damaged.")
    if min(raster.size) < 1:
        raise WsitxError(f"{path} has no pixels. Check that it is not damaged.")
    return raster


def is_image(path: Path) -> bool:
    """A quick look. A damaged file counts, so that the user hears what is wrong with it."""
    if path.is_dir():
        return is_zarr(path) or any(map(is_dicom, path.iterdir()))
    return path.suffix.lower() in SUFFIXES or is_dicom(path)


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in _ZARR_MARKS)


def _reader_for(path: Path) -> Callable[[], Raster]:
    if path.is_dir():
        return partial(_with_module, "zarr_file", path) if is_zarr(path) else partial(_dicom_folder, path)
    start, vendor = file_start(path), openslide.OpenSlide.detect_format(path)
    if is_dicom(path):
        return partial(_dicom, path)
    if start.startswith(b"ZISRAWFILE"):
        return partial(_with_module, "czi_file", path)
    if vendor not in (None, "generic-tiff"):
        return partial(openslide_file.read, path)
    if path.suffix.lower() == ".mrxs":
        raise WsitxError(f"{path} lacks its companion folder {path.stem}, with Slidedat.ini. Copy both, side by side.")
    if start.startswith(_TIFF_SIGNATURES):
        return partial(_with_module, "tiff_file", path)
    return partial(_picture, path)


def _with_module(name: str, path: Path) -> Raster:
    """These readers are slow to import, or optional."""
    try:
        module = importlib.import_module(f"napari_wsitx.rasters.{name}")
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        raise WsitxError(
            f'{path} needs another reader. Install it: pip install "napari-wsitx[{_EXTRAS[name]}]"'
        ) from error
    return module.read(path)


def _picture(path: Path) -> Raster:
    try:
        return picture_file.read(path)
    except UnidentifiedImageError as error:
        if b"ftyphei" in file_start(path):
            raise
        raise WsitxError(
            f"{path} is not a slide or an image that can be read. "
            "Give a scanner's file, DICOM, TIFF, OME-Zarr, JPEG, JPEG 2000, PNG or HEIC."
        ) from error


def _dicom(path: Path) -> Raster:
    try:
        return openslide_file.read(path)
    except openslide.OpenSlideError:
        return _with_module("dicom_file", path)


def _dicom_folder(folder: Path) -> Raster:
    match list(slides_in(folder).values()):
        case []:
            raise WsitxError(f"{folder} is a folder, and neither a DICOM slide nor an OME-Zarr. Give a slide file.")
        case [files]:
            return _dicom(files[0])
    raise WsitxError(f"{folder} holds several DICOM slides. Give any one file of the slide that you mean.")
