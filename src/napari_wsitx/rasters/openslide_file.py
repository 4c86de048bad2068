"""Scanners' own formats, through OpenSlide."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import openslide
import tifffile
from PIL import Image, ImageColor

from napari_wsitx.classes import Color
from napari_wsitx.errors import DamagedPixelsError, WsitxError
from napari_wsitx.frame import Stage
from napari_wsitx.rasters.dicom_series import list_series_files, read_level_metadata
from napari_wsitx.rasters.jpeg_tiles import accelerated
from napari_wsitx.rasters.level import Level, select_downsample, step_between
from napari_wsitx.rasters.raster import Raster, file_identity, in_microns
from napari_wsitx.rasters.tiff_page import Page, SharedFile, opened_tiff


def read(path: Path) -> Raster:
    """Raises OpenSlide's own errors, as another reader may take the file."""
    file = _OpenSlideFile(path)
    properties, levels = file.properties, file.levels
    identity = properties.get(openslide.PROPERTY_NAME_QUICKHASH1, "").encode() or file_identity(path)
    if properties[openslide.PROPERTY_NAME_VENDOR] == "aperio":  # its tiles abut, with no overlap to stitch
        with opened_tiff(path) as tiff:
            shared = SharedFile(path)
            pages = [Page(page, shared) for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
        identity, levels = identity + pages[0].fingerprint(), accelerated(levels, pages)
    if properties[openslide.PROPERTY_NAME_VENDOR] == "dicom":
        levels = _apply_pixel_spacings(levels, path)
    pixel_size = in_microns(
        properties.get(openslide.PROPERTY_NAME_MPP_X), properties.get(openslide.PROPERTY_NAME_MPP_Y), "um"
    )
    return Raster(
        levels,
        identity,
        is_rgb=True,
        is_plain_rgb=True,
        pixel_size=pixel_size,
        profile=file.profile,
        is_fluorescence="hamamatsu.AHEX[0].fluorescence" in properties and _has_filter_set(path),
        origin=_get_origin(properties),
        background=file.background,
        stage=_stage(properties, pixel_size),
    )


def read_origin(path: Path) -> tuple[int, int]:
    """Return the corner of the scanned area, from which QuPath counts, or (0, 0) if OpenSlide refuses `path`."""
    try:
        with openslide.OpenSlide(path) as handle:
            return _get_origin(handle.properties)
    except openslide.OpenSlideError:
        return 0, 0


def _get_origin(properties: Mapping[str, str]) -> tuple[int, int]:
    x = int(properties.get(openslide.PROPERTY_NAME_BOUNDS_X, 0))
    y = int(properties.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0))
    return x, y


def _apply_pixel_spacings(levels: Sequence[Level], path: Path) -> list[Level]:
    """Return a DICOM slide's `levels` with the downsamples that its files declare. OpenSlide infers them from sizes."""
    metadata_by_size = {metadata.size: metadata for metadata in read_level_metadata(list_series_files(path))}
    base_metadata = metadata_by_size.get((levels[0].width, levels[0].height))
    corrected_levels = []
    for level in levels:
        metadata = metadata_by_size.get((level.width, level.height))
        if base_metadata and metadata:
            declared_downsample = metadata.pixel_spacing / base_metadata.pixel_spacing
            downsample = select_downsample(base_metadata.size, metadata.size, metadata.tile_size, declared_downsample)
            level = replace(level, step=downsample)
        corrected_levels.append(level)
    return corrected_levels


def _has_filter_set(path: Path) -> bool:
    with tifffile.TiffFile(path) as tiff:
        return bool((tiff.pages.first.ndpi_tags or {}).get("Fluorescence"))


def _stage(properties: Mapping[str, str], pixel_size: tuple[float, float] | None) -> Stage | None:
    x, y = (properties.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY")
    centre = in_microns(x, y, "nm")
    return Stage(*centre, *pixel_size) if centre and pixel_size else None


class _OpenSlideFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = handle = openslide.OpenSlide(path)
        self.properties = dict(handle.properties)
        self._downsamples = handle.level_downsamples
        color = self.properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")
        self.background = cast(Color, ImageColor.getrgb(f"#{color}"))
        try:
            self.profile = handle.color_profile.tobytes() if handle.color_profile else None
        except OSError:  # a profile that is not one
            self.profile = None

    @property
    def levels(self) -> list[Level]:
        return [
            Level(*size, step_between(self._handle.dimensions, size), partial(self._read, number))
            for number, size in enumerate(self._handle.level_dimensions)
        ]

    def _read(self, number: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        corner = round(left * self._downsamples[number]), round(top * self._downsamples[number])
        size, handle = (right - left, bottom - top), self._handle
        try:
            region = handle.read_region(corner, number, size)
        except openslide.OpenSlideError:
            # After one error a handle refuses every read, and that error may have been another thread's.
            region = self._read_afresh(corner, number, size)
        canvas = Image.new("RGB", region.size, self.background)
        canvas.paste(region, mask=region)
        return np.asarray(canvas)

    def _read_afresh(self, corner: tuple[int, int], number: int, size: tuple[int, int]) -> Image.Image:
        try:
            handle = openslide.OpenSlide(self._path)
        except openslide.OpenSlideError as error:
            raise WsitxError(f"Cannot read {self._path} any more. Check that its drive is connected.") from error
        try:
            region = handle.read_region(corner, number, size)
        except openslide.OpenSlideError as error:
            raise DamagedPixelsError(self._path, *corner, error) from error
        self._handle = handle
        return region
