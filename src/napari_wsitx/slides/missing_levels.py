"""Levels that a file lacks, made from its finer ones as they are needed."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_wsitx.frame import Window
from napari_wsitx.rasters.level import Level, Recent, from_tiles
from napari_wsitx.slides.damage import read_around_damage
from napari_wsitx.slides.resampling import resample

_COARSE_ENOUGH = 1024
_FINEST_MADE = 8  # models read finer than this, so they meet damage itself and never its stripes
_READ_AT_ONCE = 2048
_BYTES_KEPT = 100_000_000  # for each level


def missing_levels(stored: Sequence[Level], pixel: np.ndarray) -> list[Level]:
    """With these, any read takes memory in proportion to its own size."""
    levels, coarser = [stored[0]], list(stored[1:])
    while True:
        last = levels[-1]
        by = max(2, round(_FINEST_MADE / last.step))
        if coarser and coarser[0].step < 2 * max(by, 4) * last.step:
            levels.append(coarser.pop(0))
        elif coarser or max(last.width, last.height) > _COARSE_ENOUGH:
            side = _READ_AT_ONCE // by
            tile = Recent(_BYTES_KEPT).remembering(partial(_reduced_block, last, by, side, pixel))
            size = math.ceil(last.width / by), math.ceil(last.height / by)
            levels.append(Level(*size, last.step * by, partial(from_tiles, tile, (side, side))))
        else:
            return [level for level in levels if level not in stored]


def _reduced_block(finer: Level, by: int, side: int, pixel: np.ndarray, row: int, column: int) -> np.ndarray:
    span = side * by
    block = Window(0, 0, finer.width, finer.height).part(
        slice(row * span, (row + 1) * span), slice(column * span, (column + 1) * span)
    )
    pixels = read_around_damage(lambda window: finer.read(*map(int, window.bounds)), block, pixel)
    padded = np.pad(pixels, ((0, -block.height % by), (0, -block.width % by), (0, 0)), "edge")
    height, width = padded.shape[:2]
    return resample(padded, width // by, height // by, (0, 0, width, height))
