"""OME-TIFF, and TIFFs that belong to no scanner."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_wsitx.errors import WsitxError
from napari_wsitx.ome_tiff import read_metadata
from napari_wsitx.rasters.jpeg_tiles import accelerated
from napari_wsitx.rasters.level import DECODED, Level, Recent, from_tiles, select_downsample, whole_step
from napari_wsitx.rasters.openslide_file import read_origin
from napari_wsitx.rasters.planes import chosen_planes
from napari_wsitx.rasters.raster import Raster, file_identity, in_microns
from napari_wsitx.rasters.tiff_page import Page, SharedFile, opened_tiff

_log = logging.getLogger(__name__)
_PHOTOMETRIC: Any = tifffile.PHOTOMETRIC
_NOT_THE_SLIDE = ("label", "macro", "overview", "thumbnail")


def read(path: Path) -> Raster:
    with opened_tiff(path) as tiff:
        number, series = _main_series(tiff, path)
        opened = cache(SharedFile)
        pages = [
            [Page(page, opened(Path(page.parent.filehandle.path))) for page in _channel_pages(level, path)]
            for level in _levels(tiff, series)
        ]
        first, tags = pages[0][0], pages[0][0].tags
        _check_decodable(tags, path)
        # One piece may be larger than the usual allowance, and must not be decoded again for every read.
        piece = math.prod(first.tile_size) * first.planes * first.samples * len(pages[0]) * series.dtype.itemsize
        recent = DECODED if 2 * piece <= DECODED.most_bytes else Recent(2 * piece)
        levels = [
            Level(
                *own[0].size,
                select_downsample(
                    first.size, own[0].size, own[0].tile_size, _get_declared_downsample(tiff, first, own[0])
                ),
                partial(from_tiles, recent.remembering(partial(_tile, tuple(own))), own[0].tile_size),
                *([own[0].is_empty] if len(own) == 1 else []),
            )
            for own in pages
        ]
        is_rgb = len(pages[0]) == 1 and tags.photometric in (_PHOTOMETRIC.RGB, _PHOTOMETRIC.YCBCR)
        raster = Raster(
            accelerated(levels, [own[0] for own in pages if len(own) == 1]),
            b"".join(page.fingerprint() for page in pages[0])
            if tags.is_tiled and tags.compression != 1
            else file_identity(path),
            is_rgb=is_rgb,
            is_plain_rgb=is_rgb and tags.dtype == np.uint8 and tags.samplesperpixel == 3,
            pixel_size=_pixel_size(tiff, tags),
            palette=_palette(tags),
            profile=tags.iccprofile,
            is_inverted=tags.photometric == _PHOTOMETRIC.MINISWHITE,
            is_lossy=tags.compression == tifffile.COMPRESSION.JPEG,
        )
        if series.kind == "ome" and tiff.ome_metadata:
            ome = read_metadata(tiff.ome_metadata, number)
            (width, unit), (height, other_unit) = ome.pixel_size
            sizes = in_microns(width, width, unit), in_microns(height, height, other_unit)
            stated = (sizes[0][0], sizes[1][0]) if sizes[0] and sizes[1] else None
            return replace(
                raster,
                pixel_size=stated or raster.pixel_size,
                stated_step=float(width) if width and unit == "pixel" else None,
                is_ome=stated is not None,
                channels=ome.channels,
                values=ome.values,
            )
        is_sparse = tags.is_tiled and not first.lengths.all()
        return replace(raster, origin=read_origin(path)) if is_sparse else raster


def _get_declared_downsample(tiff: tifffile.TiffFile, base_page: Page, page: Page) -> float | None:
    base_pixel_size = _pixel_size(tiff, base_page.tags)
    pixel_size = _pixel_size(tiff, page.tags)
    if not base_pixel_size or not pixel_size or not base_pixel_size[0] or not page.tags.is_tiled:
        return None
    return pixel_size[0] / base_pixel_size[0]


def _main_series(tiff: tifffile.TiffFile, path: Path) -> tuple[int, tifffile.TiffPageSeries]:
    def pixels(series: tifffile.TiffPageSeries) -> int:
        is_other = series.name.lower().removesuffix(" image") in _NOT_THE_SLIDE
        return 0 if is_other else series.keyframe.imagewidth * series.keyframe.imagelength

    number, main = max(enumerate(tiff.series), key=lambda pair: pixels(pair[1]))
    if others := sum(
        each is not main and each.kind == "ome" and pixels(each) > pixels(main) / 3 for each in tiff.series
    ):
        _log.warning(f"{path.name} holds {others + 1} large images. The largest is used.")
    return number, main


def _levels(tiff: tifffile.TiffFile, main: tifffile.TiffPageSeries) -> list[tifffile.TiffPageSeries]:
    """tifffile joins only levels that are 2, 3 or 4 times apart. Others are tiled, reduced and of the same shape."""
    full = main.keyframe.imagewidth, main.keyframe.imagelength
    others = [
        level
        for series in tiff.series
        if series is not main and series.kind != "ome" and (series.axes, series.dtype) == (main.axes, main.dtype)
        for level in series.levels
        if (tags := level.keyframe).is_reduced
        and tags.is_tiled
        and (whole_step(full, (tags.imagewidth, tags.imagelength)) or 0) > 1
    ]
    return sorted([*main.levels, *others], key=lambda level: -level.keyframe.imagewidth)


def _channel_pages(level: tifffile.TiffPageSeries, path: Path) -> list[Any]:
    outer = len(level.shape) - len(level.keyframe.shape)
    while outer > 0 and math.prod(level.shape[:outer]) > len(level):  # ImageJ lists only the first page of large files
        outer -= 1
    shape = level.shape[: max(outer, 0)]
    indices = np.arange(math.prod(shape)).reshape(shape)[chosen_planes(level.axes[: len(shape)].lower(), shape, path)]
    pages = [level[index] for index in np.ravel(indices).tolist()]
    if any(page is None for page in pages):
        raise WsitxError(f"{path} is one of several files, and others are missing. Copy them all, under their names.")
    return pages


def _check_decodable(tags: tifffile.TiffPage, path: Path) -> None:
    known = (_PHOTOMETRIC.MINISBLACK, _PHOTOMETRIC.MINISWHITE, _PHOTOMETRIC.RGB, _PHOTOMETRIC.PALETTE)
    is_jpeg = tags.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
    if tags.photometric not in known and not (tags.photometric == _PHOTOMETRIC.YCBCR and is_jpeg):
        kind = getattr(tags.photometric, "name", tags.photometric)
        raise WsitxError(f"{path} stores its colours as {kind}, which is not read. Save it as RGB.")
    if tags.compression not in tifffile.TIFF.DECOMPRESSORS or tags.dtype is None or tags.dtype.kind not in "buif":
        raise WsitxError(f"{path} has a compression or a pixel type that is not read. Save it as an OME-TIFF.")


def _tile(pages: tuple[Page, ...], row: int, column: int) -> np.ndarray:
    cells = [page.tile(row, column) for page in pages]
    joined = cells[0] if len(cells) == 1 else np.concatenate(cells, axis=2)
    is_padding = pages[0].tags.photometric == _PHOTOMETRIC.RGB and pages[0].tags.extrasamples == (0,)  # not alpha
    return joined[..., :3] if is_padding else joined


def _pixel_size(tiff: tifffile.TiffFile, tags: tifffile.TiffPage) -> tuple[float, float] | None:
    ratios: Sequence[Any] = [tags.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if not all(isinstance(ratio, tuple) and ratio[0] for ratio in ratios):
        return None
    unit = (tiff.imagej_metadata or {}).get("unit") or getattr(tags.resolutionunit, "name", None)
    width, height = (ratio[1] / ratio[0] for ratio in ratios)
    return in_microns(width, height, unit)


def _palette(tags: tifffile.TiffPage) -> np.ndarray | None:
    if tags.photometric != _PHOTOMETRIC.PALETTE or tags.colormap is None:
        return None
    return (tags.colormap.T >> (8 if tags.colormap.max() > 255 else 0)).astype(np.uint8)
