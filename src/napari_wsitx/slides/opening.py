"""Opening a slide file."""

import hashlib
import math
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path

from napari_wsitx.rasters.fingerprint import compute_fingerprint
from napari_wsitx.rasters.opening import open_raster
from napari_wsitx.slides.channels import interpreted
from napari_wsitx.slides.missing_levels import missing_levels
from napari_wsitx.slides.slide import PLAUSIBLE_MPP, Slide

_NEARLY_SQUARE = 0.02


def open_slide(path: str | PathLike[str], mpp: float | None = None) -> Slide:
    """Open a whole-slide image. `mpp`, in microns per pixel, overrides the file's resolution."""
    file = Path(path).absolute()
    raster = open_raster(file)
    levels, channels, dtype = interpreted(raster)
    file_key = hashlib.sha256("{}x{}".format(*raster.size).encode() + raster.identity).hexdigest()[:32]
    slide = Slide(
        file,
        key=file_key,
        stored_levels=levels,
        file_key=file_key,
        get_fingerprint=cache(partial(compute_fingerprint, file)),
        file_mpp=_believed(raster.pixel_size),
        origin=raster.origin,
        background=raster.background,
        stage=raster.stage,
        channels=channels,
        dtype=dtype,
        profile=raster.profile,
        stated_fluorescence=raster.is_fluorescence,
    )
    return replace(slide, made_levels=missing_levels(levels, slide.blank)).with_mpp(mpp)


def _believed(pixel_size: tuple[float, float] | None) -> float | None:
    if pixel_size is None or not math.isclose(*pixel_size, rel_tol=_NEARLY_SQUARE):
        return None
    return pixel_size[0] if PLAUSIBLE_MPP[0] <= pixel_size[0] <= PLAUSIBLE_MPP[1] else None
