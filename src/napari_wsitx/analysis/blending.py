"""A segmenter's overlapping windows, blended into a mask with no seams.

Window (row, column) covers that tile of the grid and the overlap above it and to its left. So a tile lies under
its own window and the next ones down and to the right, and each window is run once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

import numpy as np
from cachetools import LRUCache
from PIL import Image

from napari_wsitx.frame import Window
from napari_wsitx.slides.grid import Cell, TileGrid
from napari_wsitx.slides.slide import Slide

_BYTES_KEPT = 400_000_000
_CONFIDENCE_STEPS = 128  # they compress well, and no reader needs finer ones
_TILES_AT_ONCE = 8
_LEAST_WEIGHT = 0.02  # its square must not vanish in 16 bits


class Blender:
    """`run` takes windows (n, side, side, 3) to probabilities (n, classes, side, side)."""

    def __init__(
        self, image: Slide, grid: TileGrid, run: Callable[[np.ndarray], np.ndarray], appetite: int = 1
    ) -> None:
        self.appetite = appetite
        self._image, self.grid, self._run = image, grid, run
        self._step = grid.side / grid.size
        self._kept: LRUCache[Cell, np.ndarray] = LRUCache(_BYTES_KEPT, getsizeof=lambda array: array.nbytes)
        self._uses: Counter[Cell] = Counter()
        # The two windows' weights add up to 1 across an overlap, and each fades smoothly to 0 at its edge.
        rising = np.sin(np.pi / 2 * (np.arange(grid.overlap) + 0.5) / max(grid.overlap, 1)) ** 2
        rising = rising.clip(_LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
        weights = np.concatenate([rising, np.ones(grid.size - grid.overlap), rising[::-1]]).astype(np.float32)
        self._weights = weights[:, None] * weights * np.iinfo(np.uint16).max  # windows are kept in fixed point

    def read(self, cell: Cell, pixels: dict[Cell, np.ndarray]) -> None:
        """Add the windows that a tile still needs to `pixels`, so that reading can go on beside inference."""
        for window in self._over(cell):
            if window not in pixels and window not in self._kept:
                pixels[window] = self._pixels(window)

    def results(self, cells: Sequence[Cell], pixels: Mapping[Cell, np.ndarray]) -> np.ndarray:
        """For each tile: its pixels' class indices, and then those classes' probabilities."""
        return np.array([_likeliest(each) for each in self._probabilities(cells, pixels)], np.float16).reshape(
            len(cells), -1
        )

    def mask(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Class indices and confidence at the cells of any window, with edges as smooth as those cells allow."""
        rows, columns = self.grid.window().slices(window.bounds)
        size, blended = self.grid.size, list[np.ndarray]()
        cells = list(product(range(rows.start, rows.stop), range(columns.start, columns.stop)))
        for start in range(0, len(cells), _TILES_AT_ONCE):
            blended += [
                each.astype(np.float16) for each in self._probabilities(cells[start : start + _TILES_AT_ONCE], {})
            ]
        box = np.divide(window.bounds, self._step) - np.multiply((columns.start, rows.start) * 2, size)

        def plane(index: int) -> np.ndarray:
            tiles = np.array([each[index] for each in blended], np.float32).reshape(
                rows.stop - rows.start, -1, size, size
            )
            cells = tiles.swapaxes(1, 2).reshape(len(tiles) * size, -1)
            beyond = (np.ceil(box[:1:-1]).astype(int) - cells.shape).clip(0)
            padded = Image.fromarray(np.pad(cells, [(0, each) for each in beyond], "edge"))
            return np.asarray(padded.resize(window.shape[::-1], Image.Resampling.BILINEAR, tuple(box.clip(0))))

        return _likeliest(map(plane, range(len(blended[0]))))

    def _probabilities(self, cells: Sequence[Cell], pixels: Mapping[Cell, np.ndarray]) -> list[np.ndarray]:
        needed = sorted({window for cell in cells for window in self._over(cell)})
        weighted = {each: self._kept[each] for each in needed if each in self._kept}
        if missing := [each for each in needed if each not in weighted]:
            found = self._run(np.stack([pixels[each] if each in pixels else self._pixels(each) for each in missing]))
            for window, probabilities in zip(missing, found, strict=True):
                weighted[window] = self._kept[window] = (probabilities * self._weights).astype(np.uint16)
        self._uses.update(window for cell in cells for window in self._over(cell))
        for window in needed:
            if self._uses[window] >= self._tiles_under(window):  # so that a row of windows across a slide fits
                self._kept.pop(window, None)
                del self._uses[window]
        return [self._blended(cell, weighted) for cell in cells]

    def _tiles_under(self, window: Cell) -> int:
        counts = zip(window, (self.grid.rows, self.grid.columns), strict=True)
        return math.prod((index < count) + (index > 0 and self.grid.overlap > 0) for index, count in counts)

    def _over(self, cell: Cell) -> list[Cell]:
        """A window that would begin beyond the image is left out."""
        grid, spans = self.grid, []
        for own, length in zip(cell, (self._image.height, self._image.width), strict=True):
            next_start = (own + 1) * grid.size - grid.overlap
            spans.append(range(own, own + 1 + bool(grid.overlap and next_start < math.ceil(length / self._step))))
        return [(row, column) for row in spans[0] for column in spans[1]]

    def _pixels(self, window: Cell) -> np.ndarray:
        return self._image.read_mirrored(self.grid.tile(*window))

    def _blended(self, cell: Cell, weighted: Mapping[Cell, np.ndarray]) -> np.ndarray:
        size, overlap = self.grid.size, self.grid.overlap
        own, *others = self._over(cell)
        total = weighted[own][:, overlap:, overlap:].astype(np.float32)
        for other in others:
            beyond = [theirs > ours for theirs, ours in zip(other, cell, strict=True)]
            target = (slice(size - overlap, None) if each else slice(None) for each in beyond)
            source = (slice(overlap) if each else slice(overlap, None) for each in beyond)
            total[:, *target] += weighted[other][:, *source]
        return total / total.sum(0)


def _likeliest(planes: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One class at a time, as all of them at an image's full size may not fit in memory."""
    for index, plane in enumerate(planes):
        if index == 0:
            classes, confidence = np.zeros(plane.shape, np.uint8), plane
        else:
            classes = np.maximum(classes, (plane > confidence) * np.uint8(index))
            confidence = np.maximum(confidence, plane)
    return classes, (confidence * _CONFIDENCE_STEPS).round() / _CONFIDENCE_STEPS
