"""DICOM slides that OpenSlide refuses, through wsidicom."""

import hashlib
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from wsidicom import WsiDicom
from wsidicom.errors import WsiDicomError

from napari_wsitx.errors import DamagedPixelsError, WsitxError
from napari_wsitx.rasters.dicom_series import series_of, slides_in
from napari_wsitx.rasters.level import Level
from napari_wsitx.rasters.raster import Raster


def read(path: Path) -> Raster:
    if (series := series_of(path)) is None:
        raise WsitxError(f"{path} is DICOM, but not a whole-slide image. Give a file of the slide itself.")
    try:
        slide = WsiDicom.open(slides_in(path.parent)[series])
    except (WsiDicomError, NotImplementedError) as error:
        raise WsitxError(f"{path} is not part of a whole DICOM slide ({error}). Copy all of its files.") from error
    finest = slide.pyramid.levels[0].level

    def read_level(number: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        try:
            return np.atleast_3d(slide.read_region((left, top), number, (right - left, bottom - top)))
        except (WsiDicomError, ValueError, RuntimeError, OSError) as error:
            step = 2 ** (number - finest)
            raise DamagedPixelsError(path, left * step, top * step, error) from error

    weakref.finalize(read_level, slide.close)
    levels = [
        Level(each.size.width, each.size.height, 2 ** (each.level - finest), partial(read_level, each.level))
        for each in slide.pyramid.levels
    ]
    optical_paths = pydicom.dcmread(path, stop_before_pixels=True).get("OpticalPathSequence", [])
    return Raster(
        levels,
        hashlib.sha256(f"{series}\0".encode()).hexdigest().encode(),  # as OpenSlide names a DICOM slide
        is_rgb=slide.pyramid.levels[0].datasets[0].samples_per_pixel == 3,
        pixel_size=(slide.mpp.width, slide.mpp.height),
        profile=next((each.get("ICCProfile") for each in optical_paths), None),
    )
