"""Results as pictures over the slide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from napari_wsitx.analysis.job import Block, stored_block
from napari_wsitx.classes import TissueClass
from napari_wsitx.frame import Window
from napari_wsitx.lazy_array import LazyArray
from napari_wsitx.project.cache import BlockIndex, TileCache
from napari_wsitx.slides.tissue import TissueMask

_COARSEST = 256
_MOST_CELLS_IN_MEMORY = 33e6
_BLOCKS_KEPT = 256


@dataclass(frozen=True)
class MapSpec:
    name: str
    cells: int
    """Values along one side of a tile."""
    draw: Callable[[np.ndarray], np.ndarray]
    """Cached rows for n tiles -> their n x cells x cells values."""
    classes: tuple[TissueClass, ...] | None = None
    """For a map of classes, where 0 is none. Other maps are NaN where there is no value."""
    dtype: DTypeLike = np.float32
    model: str = ""
    """The id of the model whose classes it shows."""
    tissue_only: bool = False
    """Whether `TileMap` empties it on glass. `MaskedMap` does that for the others."""


class Map(Protocol):
    """What layers and exports need."""

    spec: MapSpec
    extent: Window
    windows: list[Window]
    dtype: np.dtype

    @property
    def version(self) -> int: ...

    @property
    def levels(self) -> Sequence[np.ndarray | LazyArray]: ...

    def read(self, window: Window) -> np.ndarray | None: ...


def display_pyramid(extent: Window) -> list[Window]:
    """In whole multiples of the coarsest cell, since napari infers each level's scale from its shape."""
    rounded = extent.pyramid(_COARSEST)[-1]
    by = round(rounded.step / extent.step)
    return Window(0, 0, rounded.width * by, rounded.height * by, rounded.step / by).pyramid(_COARSEST)


class TileMap:
    """A pyramid that fills in as blocks are added. Levels too large for memory are read from the cache."""

    def __init__(self, spec: MapSpec, cache: TileCache, tissue: TissueMask) -> None:
        self._within = tissue if spec.tissue_only else None
        self.spec = spec
        self._cache = cache
        self._side = cache.block * spec.cells
        self.empty = 0 if spec.classes else np.nan
        self.dtype = np.min_scalar_type(len(spec.classes)) if spec.classes else np.dtype(spec.dtype)
        self.extent = cache.grid.window(spec.cells)
        self.windows = display_pyramid(self.extent)
        self._first_kept = 0
        while np.prod(self.windows[self._first_kept].shape) > _MOST_CELLS_IN_MEMORY:
            if self._side % 2 ** (self._first_kept + 1):
                break
            self._first_kept += 1
        self.levels: list[np.ndarray | LazyArray] = [
            LazyArray(window, partial(self._assemble, number), self.dtype)
            if number < self._first_kept
            else np.full(window.shape, self.empty, self.dtype)
            for number, window in enumerate(self.windows)
        ]
        self.version = 0
        """Rises with each block."""
        self._added: dict[BlockIndex, int] = {}
        self._has_gaps = False
        self._from_cache = lru_cache(_BLOCKS_KEPT)(self._picture_from_cache)

    def add(self, block: Block) -> None:
        self._added[block.index] = len(block.values)
        cells = self._picture(block, self._first_kept)
        top, left = np.multiply(block.index, len(cells)).tolist()
        for level in self.levels[self._first_kept :]:
            assert isinstance(level, np.ndarray)
            target = level[top : top + cells.shape[0], left : left + cells.shape[1]]
            target[:] = cells[: target.shape[0], : target.shape[1]]
            bottom, right = (top + target.shape[0] + 1) // 2, (left + target.shape[1] + 1) // 2
            top, left = top // 2, left // 2
            if level is not self.levels[-1]:
                cells = self._halved(level[2 * top : 2 * bottom, 2 * left : 2 * right])
        self.version += 1

    def read(self, window: Window) -> np.ndarray | None:
        """The cells of a part of one of `windows`, or None if no block has been added there."""
        number = round(np.log2(window.step / self.windows[0].step))
        top, left = round(window.y / window.step), round(window.x / window.step)
        if not self._blocks_in(number, top, left, window.shape):
            return None
        cells = self.levels[number][top : top + window.height, left : left + window.width]
        if self._has_gaps:
            raise self._cache.cleared()
        return cells

    def _blocks_in(self, number: int, top: int, left: int, shape: tuple[int, int]) -> list[BlockIndex]:
        rows, columns = (
            range((start << number) // self._side, -(-(start + length << number) // self._side))
            for start, length in zip((top, left), shape, strict=True)
        )
        return [(row, column) for row in rows for column in columns if (row, column) in self._added]

    def _assemble(self, number: int, window: Window) -> np.ndarray:
        cells = np.full(window.shape, self.empty, self.dtype)
        top, left, side = round(window.y / window.step), round(window.x / window.step), self._side >> number
        for index in self._blocks_in(number, top, left, window.shape):
            y, x = index[0] * side - top, index[1] * side - left
            picture = self._from_cache(index, number, self._added[index])
            target = cells[max(y, 0) : y + side, max(x, 0) : x + side]
            target[:] = picture[max(-y, 0) :, max(-x, 0) :][: target.shape[0], : target.shape[1]]
        return cells

    def _picture_from_cache(self, index: BlockIndex, number: int, tiles: int) -> np.ndarray:
        """`tiles` keeps a block that has grown apart from its remembered picture."""
        block = stored_block(self._cache, index)
        self._has_gaps |= len(block.values) < tiles
        return self._picture(block, number)

    def _picture(self, block: Block, number: int) -> np.ndarray:
        cells = self.spec.cells
        drawn = self.spec.draw(block.values) if len(block.values) else np.empty(0)
        picture = block.picture(drawn.reshape(-1, cells, cells).astype(self.dtype), self.empty)
        for _ in range(number):
            picture = self._halved(picture)
        if self._within:
            top, left = np.multiply(block.index, self._side * self.extent.step).tolist()
            picture[~self._within.on(Window(left, top, len(picture), len(picture), self.windows[number].step))] = (
                self.empty
            )
        return picture

    def _halved(self, cells: np.ndarray) -> np.ndarray:
        if self.spec.classes:
            return cells[::2, ::2].copy()  # a mean would invent classes
        corners = np.stack([cells[::2, ::2], cells[::2, 1::2], cells[1::2, ::2], cells[1::2, 1::2]])
        known = ~np.isnan(corners)
        with np.errstate(invalid="ignore"):
            return np.where(known, corners, 0).sum(0, dtype=np.float32) / known.sum(0, dtype=np.float32)
