"""The one loop that runs models over slides: read, infer, store.

The window and the commands differ only in the order of blocks, and in who watches.
"""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from napari_wsitx.errors import DamagedPixelsError, WsitxError
from napari_wsitx.frame import Bounds
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cache import BlockIndex, TileCache
from napari_wsitx.slides.grid import Cell, TileGrid
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_MOST_UNREAD, _MOST_UNREAD_SHARE = 20, 0.1  # past both, the file is lost rather than flawed
_MOST_READERS = 8

Focus = Callable[[], Bounds | None]
"""Where the user is looking now."""


@dataclass(frozen=True)
class Block:
    """The results for some tiles of one block."""

    index: BlockIndex
    present: np.ndarray
    """(block, block): which tiles."""
    values: np.ndarray
    """A row for each of those, in reading order."""

    @property
    def cells(self) -> np.ndarray:
        """Their (row, column) in the grid."""
        return np.argwhere(self.present) + np.multiply(self.index, len(self.present))

    def picture(self, squares: np.ndarray, empty: float) -> np.ndarray:
        """The tiles' `squares` (n, side, side), each in its place."""
        tiles = np.full((*self.present.shape, *squares.shape[1:]), empty, squares.dtype)
        tiles[self.present] = squares
        return tiles.swapaxes(1, 2).reshape(len(tiles) * squares.shape[1], -1)


Pixels = dict[Cell, np.ndarray]


class TileModel(Protocol):
    @property
    def appetite(self) -> int:
        """How many tiles at once keep its device busy."""

    def read(self, cell: Cell, pixels: Pixels) -> None:
        """Add what a tile needs to `pixels`. It runs on reading threads, beside `results`."""

    def results(self, cells: Sequence[Cell], pixels: Pixels) -> np.ndarray:
        """A row for each tile."""


@dataclass(frozen=True)
class EachTile:
    """A model that looks at each tile alone."""

    slide: Slide
    grid: TileGrid
    infer: Callable[[np.ndarray], np.ndarray]
    appetite: int

    def read(self, cell: Cell, pixels: Pixels) -> None:
        pixels[cell] = self.slide.read(self.grid.tile(*cell))

    def results(self, cells: Sequence[Cell], pixels: Pixels) -> np.ndarray:
        return self.infer(np.stack([pixels[cell] for cell in cells]))


class _Read(NamedTuple):
    block: BlockIndex
    present: np.ndarray
    pixels: Pixels


class TileJob:
    def __init__(self, slide: Slide, cache: TileCache, model: TileModel, stage: str) -> None:
        self.slide = slide
        self.cache = cache
        self.grid = cache.grid
        self.unread = np.zeros((self.grid.rows, self.grid.columns), bool)
        """Tiles that are damaged in the file. They get no results."""
        self._model = model
        self._stage = stage

    def run(self, wanted: np.ndarray, progress: Progress = unwatched, focus: Focus = lambda: None) -> Iterator[Block]:
        """Yield results for the `wanted` tiles of the grid: stored ones first, then new ones as they are stored.

        A block that was partly stored comes twice, the second time complete.
        """
        cache, masks = self.cache, _by_block(wanted, self.cache.block)
        pending = {(row, column) for row, column in np.argwhere(masks.any((2, 3))).tolist()}
        total, done = int(wanted.sum()), 0
        for block in stored_blocks(cache, wanted, focus):
            if (block.present == masks[block.index]).all():
                pending.remove(block.index)
                done += len(block.values)
            progress(self._stage, done, total)
            yield block

        progress(self._stage, done, total)
        for blocks in self._computed(nearest_first(cache, pending, focus), masks):
            for block in blocks:
                done += len(block.values)
                if len(block.values):
                    yield block
            progress(self._stage, done, total)

    def gather(self, wanted: np.ndarray, width: int, progress: Progress = unwatched) -> np.ndarray:
        """The first `width` values of each wanted tile, in reading order; NaN for those unread."""
        positions = np.flatnonzero(wanted)
        rows = np.full((len(positions), width), np.nan, self.cache.dtype)
        for block in self.run(wanted, progress):
            rows[positions.searchsorted(block.cells @ (wanted.shape[1], 1))] = block.values[:, :width]
        return rows

    def _computed(self, order: Iterator[BlockIndex], masks: np.ndarray) -> Iterator[list[Block]]:
        """While the caller has one helping of blocks, the model works on the next, and the one after is read."""
        appetite = self._model.appetite
        threads = min(math.ceil(appetite / self.cache.block**2), os.cpu_count() or 1, _MOST_READERS)
        with ThreadPoolExecutor(threads, "wsitx-read") as readers, ThreadPoolExecutor(1, "wsitx-infer") as model:

            def start_next() -> Future[list[Block]] | None:
                reads, tiles = [], 0
                while tiles < appetite and (index := next(order, None)) is not None:
                    reads.append(readers.submit(self._read, index, masks))
                    tiles += masks[index].sum()
                return model.submit(lambda: self._complete([each.result() for each in reads])) if reads else None

            current = start_next()
            while current:
                upcoming = start_next()
                try:
                    yield current.result()
                except BaseException:
                    model.shutdown(cancel_futures=True)
                    raise
                current = upcoming

    def _read(self, index: BlockIndex, masks: np.ndarray) -> _Read:
        top, left = np.multiply(index, self.cache.block).tolist()
        present, pixels = masks[index].copy(), Pixels()
        for row, column in np.argwhere(present).tolist():
            try:
                self._model.read((top + row, left + column), pixels)
            except DamagedPixelsError as error:
                if not self.unread.any():
                    _log.warning(f"{error} Such tiles are marked unread.")
                self.unread[top + row, left + column], present[row, column] = True, False
                if self.unread.sum() > max(_MOST_UNREAD, _MOST_UNREAD_SHARE * masks.sum()):
                    raise
        return _Read(index, present, pixels)

    def _complete(self, reads: Sequence[_Read]) -> list[Block]:
        stored = [self.cache.read(each.block) for each in reads]  # only now, as another job may just have added to them
        missing = [each.present & np.isnan(values[..., 0]) for each, values in zip(reads, stored, strict=True)]
        cells = [Block(each.block, own, values).cells for each, own, values in zip(reads, missing, stored, strict=True)]
        if wanted := [(row, column) for row, column in np.concatenate(cells).tolist()]:
            results = self._model.results(wanted, {cell: own for each in reads for cell, own in each.pixels.items()})
            if not np.isfinite(results).all():
                raise WsitxError(f"The model overflowed on {self.slide.path.name}. Use --precision float32.")
            for each, own, values in zip(reads, missing, stored, strict=True):
                if count := own.sum():
                    values[own], results = results[:count], results[count:]
                    self.cache.write(each.block, values)
        return [
            Block(each.block, each.present, values[each.present]) for each, values in zip(reads, stored, strict=True)
        ]


def stored_blocks(cache: TileCache, wanted: np.ndarray, focus: Focus = lambda: None) -> Iterator[Block]:
    masks = _by_block(wanted, cache.block)
    for index in nearest_first(cache, (index for index in cache.stored_blocks() if masks[index].any()), focus):
        if (block := stored_block(cache, index, masks[index])).present.any():
            yield block


def stored_block(cache: TileCache, index: BlockIndex, wanted: np.ndarray | bool = True) -> Block:
    values = cache.read(index)
    present = wanted & ~np.isnan(values[..., 0])
    return Block(index, present, values[present])


def nearest_first(cache: TileCache, indices: Iterable[BlockIndex], focus: Focus) -> Iterator[BlockIndex]:
    """From the middle of the view outward, starting afresh when the view moves. With no view, in reading order."""
    remaining = sorted(indices, reverse=True)
    side, sorted_for = cache.block * cache.grid.side, None
    while remaining:
        if (view := focus()) and view != sorted_for:
            corners, sorted_for = np.reshape(view, (2, 2)), view
            offsets = np.abs((np.array(remaining)[:, ::-1] + 0.5) * side - corners.mean(0))
            outside = (offsets > (corners[1] - corners[0] + side) / 2).any(1)
            remaining = [remaining[n] for n in np.lexsort((np.hypot(*offsets.T), outside))[::-1]]
        yield remaining.pop()


def _by_block(tiles: np.ndarray, side: int) -> np.ndarray:
    """(rows, columns) -> (block row, block column, side, side)."""
    padded = np.pad(tiles, [(0, -length % side) for length in tiles.shape])
    return padded.reshape(len(padded) // side, side, -1, side).swapaxes(1, 2)
