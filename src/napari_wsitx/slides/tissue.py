"""Telling tissue from glass, whatever the stain."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_wsitx.frame import Window
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.slides.grid import DEFAULT_MPP, TileGrid
from napari_wsitx.slides.microscope_field import evenly_lit, lit_field
from napari_wsitx.slides.slide import Slide

_CELL_MICRONS = 4
_MOST_CELLS = 8e6
_DARKER_THAN_GLASS = 14  # grey levels, in any channel
_DARKEST_GLASS = 190
_UNSCANNED = 12  # some scanners fill skipped areas with black
_GAP_MICRONS = 60  # closes the inside of fat cells
_INK_TINT, _INK_BLACK, _INK_GRAIN = 45, 70, 8  # grey levels
_INK_CELLS = 7  # across a mark
_LEAST_SHARE, _LEAST_CELLS = 0.05, 32  # of tissue in a tile; either will do


@dataclass(frozen=True)
class TissueMask:
    window: Window
    cells: np.ndarray

    def share(self, grid: TileGrid) -> np.ndarray:
        """How much of each tile is tissue, from 0 to 1."""
        right, bottom = (edge / self.window.step for edge in grid.window().bounds[2:])
        padded = Image.fromarray(self.cells * np.uint8(255)).crop((0, 0, math.ceil(right), math.ceil(bottom)))
        shares = padded.resize((grid.columns, grid.rows), Image.Resampling.BOX, (0, 0, right, bottom))
        return np.asarray(shares) / np.float32(255)

    def on(self, window: Window) -> np.ndarray:
        """The mask at the centres of another raster's cells. There is no tissue beyond the slide."""
        return window.sampled(self.cells, self.window)

    def tiles(self, grid: TileGrid) -> np.ndarray:
        """Which tiles are worth a model's time."""
        return self.share(grid) >= min(_LEAST_SHARE, _LEAST_CELLS * (self.window.step / grid.side) ** 2)


def mask_window(slide: Slide) -> Window:
    wanted = round(math.log2(_CELL_MICRONS / (slide.mpp or DEFAULT_MPP)))
    affordable = math.ceil(math.log2(slide.width * slide.height / _MOST_CELLS) / 2)
    return slide.frame.window(2 ** max(wanted, affordable, 0))


def find_tissue(slide: Slide, progress: Progress = unwatched) -> TissueMask:
    window, strips = mask_window(slide), []
    for top in range(0, window.height, 256):
        progress("Finding the tissue", top, window.height)
        strips.append(slide.picture(window.part(slice(top, top + 256), slice(None))))
    pixels = np.concatenate(strips)
    # With no resolution the picture may be an overview, in which a wide gap would join separate pieces.
    gap = round(_GAP_MICRONS / (slide.mpp * window.step)) | 1 if slide.mpp else 3
    field = lit_field(pixels) if slide.kind == "brightfield" and slide.file_mpp is None else None
    if field is not None:
        pixels = np.where(field[..., None], evenly_lit(pixels, field), 0)
    if slide.kind != "brightfield" and np.median(pixels[::4, ::4]) < _DARKEST_GLASS / 2:
        found = pixels.max(axis=2) > 2 * _UNSCANNED
    else:
        found = _stained(pixels) & ~_pen_marks(pixels)
    cells = ndimage.minimum_filter(ndimage.maximum_filter(found, gap), gap)
    return TissueMask(window, cells if field is None else cells & field)


def _stained(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    limits = _glass_color(pixels[::4, ::4]) - _DARKER_THAN_GLASS
    return ((red < limits[0]) | (green < limits[1]) | (blue < limits[2])) & ((red | green | blue) > _UNSCANNED)


def is_inky(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    brightest = np.maximum(np.maximum(green, blue), red)
    return (brightest - red > _INK_TINT) | ((brightest < _INK_BLACK) & (brightest > _UNSCANNED))


def _pen_marks(pixels: np.ndarray) -> np.ndarray:
    """Blue, green or black, and smooth, as ink lies out of focus. Stains of those colours have grain."""
    inky = is_inky(pixels)
    if np.count_nonzero(inky) < _INK_CELLS**2:
        return np.zeros_like(inky)
    grain = ndimage.uniform_filter(ndimage.morphological_gradient(pixels.max(axis=2), 2), 3)
    cores = ndimage.minimum_filter(inky & (grain < _INK_GRAIN), _INK_CELLS)
    if not cores.any():
        return cores
    # A mark's blurred rim is too pale to tell by its colour.
    return ndimage.maximum_filter(ndimage.maximum_filter(cores, 5 * _INK_CELLS) & inky, _INK_CELLS + 2)


def _glass_color(pixels: np.ndarray) -> np.ndarray:
    """The usual colour of bright, colourless pixels; white, on a slide that shows none."""
    colors = pixels.reshape(-1, 3)
    darkest, brightest = colors.min(axis=1), colors.max(axis=1)
    # Pure white is as a rule padding, which would make real glass look stained.
    glass = colors[(darkest > _DARKEST_GLASS) & (darkest < 255) & (brightest - darkest < 20)]
    if len(glass) <= 0.02 * np.count_nonzero(brightest > _UNSCANNED) or len(glass) < 0.05 * np.count_nonzero(
        darkest == 255
    ):
        return np.full(3, 255, np.uint8)
    return np.median(glass, axis=0).astype(np.uint8)
