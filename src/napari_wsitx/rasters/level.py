"""One level of a pyramid, addressed in its own pixels."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

Size = tuple[int, int]
"""Width, height."""
_DOWNSAMPLE_ROUNDING = 1e-3  # pixel sizes in metadata have few digits


@dataclass(frozen=True)
class Level:
    """One pixel of it is `step` level-0 pixels wide."""

    width: int
    height: int
    step: float
    read: Callable[[int, int, int, int], np.ndarray]
    """(left, top, right, bottom), within the level -> (y, x, channel)."""
    is_empty: Callable[[int, int, int, int], bool] = lambda *box: False
    """Whether the box is known, without decoding it, to hold only zeros."""


def whole_step(full: Size, size: Size) -> int | None:
    """The whole factor that turns `full` into `size`, with rounding either way, if there is one."""
    ratio = max(full) / max(size)
    for step in (2 ** round(math.log2(ratio)), round(ratio)):
        if step >= 1 and all(abs(whole / step - part) < 1 for whole, part in zip(full, size, strict=True)):
            return step
    return None


def step_between(full: Size, size: Size) -> float:
    """A level that was made by halving is at 16, though its rounded size suggests 16.003."""
    return whole_step(full, size) or (full[0] / size[0] + full[1] / size[1]) / 2


def select_downsample(full_size: Size, size: Size, tile_size: Size, declared_downsample: float | None) -> float:
    """Return the downsample of a level of `size`, given the one that its metadata declares.

    The ratio of the sizes is wrong for a level that is padded to whole tiles. Metadata can be wrong too, so
    `declared_downsample` is used only if padding explains the difference.
    """
    inferred_downsample = step_between(full_size, size)
    if declared_downsample is None or not 1 < declared_downsample < math.inf:
        return inferred_downsample
    if whole_step(full_size, size) and math.isclose(declared_downsample, inferred_downsample, rel_tol=0.02):
        return inferred_downsample
    if math.isclose(declared_downsample, round(declared_downsample), rel_tol=_DOWNSAMPLE_ROUNDING):
        declared_downsample = round(declared_downsample)
    paddings = np.subtract(size, np.divide(full_size, declared_downsample))
    is_whole_tiles = not np.remainder(size, tile_size).any()
    is_padded = (paddings > -np.divide(tile_size, declared_downsample)).all() and (paddings < tile_size).all()
    if is_whole_tiles and is_padded and np.abs(paddings).max() >= 1:
        return declared_downsample
    return inferred_downsample


def from_tiles(
    tile: Callable[[int, int], np.ndarray], tile_size: Size, left: int, top: int, right: int, bottom: int
) -> np.ndarray:
    """A box of the image whose tiles `tile(row, column)` gives."""
    width, height = tile_size
    pixels = None
    for y in range(top - top % height, bottom, height):
        for x in range(left - left % width, right, width):
            cells = tile(y // height, x // width)
            if pixels is None:
                pixels = np.empty((bottom - top, right - left, cells.shape[2]), cells.dtype)
            x0, y0, x1, y1 = max(x, left), max(y, top), min(x + width, right), min(y + height, bottom)
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] = cells[y0 - y : y1 - y, x0 - x : x1 - x]
    assert pixels is not None
    return pixels


class Recent:
    """The arrays that were used last, within one budget for all the functions that share it."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self._lock = most_bytes, threading.Lock()
        self._arrays: Any = LRUCache(most_bytes, getsizeof=lambda array: array.nbytes)

    def remembering(self, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        own = object()  # the function itself in a key would keep its file open
        return cached(self._arrays, lambda *arguments: (own, *arguments), self._lock)(function)


DECODED = Recent(80_000_000)
"""Tiles, of all slides together, so that memory does not grow with the number that are open."""
