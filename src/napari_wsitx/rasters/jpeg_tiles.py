"""A TIFF's JPEG tiles, decoded directly: faster than OpenSlide, and at reduced sizes too."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.level import DECODED, Level, from_tiles
from napari_wsitx.rasters.tiff_page import Page

_REDUCTIONS = (1, 2, 4, 8)  # the sizes at which JPEG decodes
# An Adobe segment that says "these channels are R, G and B", which TIFF says in a tag instead.
_RGB_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def accelerated(levels: Sequence[Level], pages: Sequence[Page]) -> list[Level]:
    """The levels, read directly where that gives their pixels, with reduced levels between them."""
    by_size = {page.size: page for page in reversed(pages) if _has_colour_jpeg_tiles(page)}
    by_step: dict[float, Level] = {}
    for level in levels:  # finest first, so a stored level replaces a reduced one of its size
        page = by_size.get((level.width, level.height))
        if page is None or not _agrees(page, level):
            by_step[level.step] = level
            continue
        for by in _REDUCTIONS:
            if page.tile_size[0] % by == page.tile_size[1] % by == 0:
                tile_size = page.tile_size[0] // by, page.tile_size[1] // by
                read = partial(from_tiles, DECODED.remembering(partial(_decode, page, level, by)), tile_size)
                width, height = math.ceil(level.width / by), math.ceil(level.height / by)
                by_step[level.step * by] = Level(width, height, level.step * by, read)
    return sorted(by_step.values(), key=lambda level: level.step)


def _has_colour_jpeg_tiles(page: Page) -> bool:
    return page.tags.is_tiled and page.tags.compression == tifffile.COMPRESSION.JPEG and page.samples == 3


def _agrees(page: Page, level: Level) -> bool:
    """Writers disagree on how to mark colour spaces, so compare the busiest tile's mean colour."""
    row, column = divmod(int(page.lengths.argmax()), page.across)
    try:
        expected = _tile_from(level, page, row, column)
        decoded = _decode_jpeg(page, 1, row, column)[: expected.shape[0], : expected.shape[1]]
    except (ValueError, WsitxError):
        return False
    return bool(np.abs(decoded.mean((0, 1)) - expected.mean((0, 1))).max() < 2)


def _decode(page: Page, level: Level, by: int, row: int, column: int) -> np.ndarray:
    # Reduced, a tile at the edge would blend with its padding, which may be black.
    is_cut = (column + 1) * page.tile_size[0] > level.width or (row + 1) * page.tile_size[1] > level.height
    if by == 1 or not is_cut:
        with suppress(ValueError):  # the level's own reader knows what an absent tile means, and reports a damaged one
            return _decode_jpeg(page, by, row, column)
    return np.asarray(Image.fromarray(_tile_from(level, page, row, column)).reduce(by))


def _decode_jpeg(page: Page, by: int, row: int, column: int) -> np.ndarray:
    colors = _RGB_SEGMENT if page.tags.photometric == tifffile.PHOTOMETRIC.RGB else b""
    header = b"\xff\xd8" + colors + (page.tags.jpegtables or b"")[2:-2]
    width, height = page.tile_size[0] // by, page.tile_size[1] // by
    stream, room = header + page.stored(row * page.across + column)[2:], np.empty((height, width, 3), np.uint8)
    pixels = simplejpeg.decode_jpeg(stream, min_width=width, min_height=height, min_factor=by, buffer=room)
    if pixels.shape != room.shape:
        raise ValueError("the tile is not as the TIFF describes it")
    return pixels


def _tile_from(level: Level, page: Page, row: int, column: int) -> np.ndarray:
    width, height = page.tile_size
    left, top = column * width, row * height
    return level.read(left, top, min(left + width, level.width), min(top + height, level.height))
