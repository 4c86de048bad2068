"""What pixels and labels have in common.

Coordinates are level-0 pixels, (x, y), with the origin at the top-left pixel's corner.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Bounds = tuple[float, float, float, float]
"""Left, top, right, bottom."""


class Window(NamedTuple):
    """A raster laid over the slide: `width` x `height` cells of `step` pixels, starting at (x, y)."""

    x: float
    y: float
    width: int
    height: int
    step: float = 1

    @classmethod
    def covering(cls, bounds: Bounds, step: float) -> "Window":
        """The smallest window over `bounds` whose cells lie on multiples of `step`."""
        left, top = (math.floor(edge / step) for edge in bounds[:2])
        right, bottom = (math.ceil(edge / step) for edge in bounds[2:])
        return cls(left * step, top * step, max(right - left, 1), max(bottom - top, 1), step)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def bounds(self) -> Bounds:
        return self.x, self.y, self.x + self.width * self.step, self.y + self.height * self.step

    def part(self, rows: slice, columns: slice) -> "Window":
        """The window of `array[rows, columns]`, for an array on this one."""
        top, bottom, _ = rows.indices(self.height)
        left, right, _ = columns.indices(self.width)
        x, y = self.x + left * self.step, self.y + top * self.step
        return Window(x, y, max(right - left, 0), max(bottom - top, 0), self.step)

    def blocks(self, side: int) -> Iterator[tuple[slice, slice]]:
        """The rows and columns of each square of `side` cells, in reading order."""
        for top in range(0, self.height, side):
            for left in range(0, self.width, side):
                yield slice(top, top + side), slice(left, left + side)

    def slices(self, bounds: Bounds) -> tuple[slice, slice]:
        """The rows and columns that `bounds` reaches."""

        def span(low: float, high: float, count: int) -> slice:
            first, last = math.floor(low / self.step), math.ceil(high / self.step)
            return slice(min(max(first, 0), count), min(max(last, 0), count))

        left, top, right, bottom = bounds
        return span(top - self.y, bottom - self.y, self.height), span(left - self.x, right - self.x, self.width)

    def sampled(self, cells: np.ndarray, source: "Window") -> np.ndarray:
        """An array on `source`, at the centres of this window's cells. It is zero where `source` does not reach."""
        rows, columns = (
            ((start - other + (np.arange(count) + 0.5) * self.step) // source.step).astype(int)
            for start, other, count in zip((self.y, self.x), (source.y, source.x), self.shape, strict=True)
        )
        inside = ((rows >= 0) & (rows < source.height))[:, None] & (columns >= 0) & (columns < source.width)
        return cells.take(rows, 0, mode="clip").take(columns, 1, mode="clip") * inside[..., *[None] * (cells.ndim - 2)]

    def mirrored(self, read: "Callable[[Window], np.ndarray]", bounds: Bounds) -> np.ndarray:
        """What `read` gives for the cells that lie wholly within `bounds`, and their mirror image for the others."""
        left, top, right, bottom = bounds
        indices = []
        for low, high, start, count in ((top, bottom, self.y, self.height), (left, right, self.x, self.width)):
            first = math.ceil((low - start) / self.step - 1e-6)
            inside = max(math.floor((high - start) / self.step + 1e-6) - first, 1)
            folded = (np.arange(count) - first) % (2 * inside)
            indices.append(first + np.minimum(folded, 2 * inside - 1 - folded))
        rows, columns = indices
        y, x = int(rows.min()), int(columns.min())
        width, height = int(columns.max()) - x + 1, int(rows.max()) - y + 1
        needed = Window(self.x + x * self.step, self.y + y * self.step, width, height, self.step)
        cells = read(needed)
        return cells if needed == self else cells.take(rows - y, 0).take(columns - x, 1)

    def pyramid(self, coarsest: int) -> list["Window"]:
        """This window and others 2, 4, ... times coarser, down to one of at most `coarsest` cells a side."""
        levels = [self]
        while max((last := levels[-1]).shape) > coarsest:
            levels.append(Window(self.x, self.y, (last.width + 1) // 2, (last.height + 1) // 2, last.step * 2))
        return levels


class Stage(NamedTuple):
    """Where a scan's centre is from the centre of the glass, and its pixels' size, in microns."""

    x: float
    y: float
    pixel_width: float
    pixel_height: float


@dataclass(frozen=True)
class Frame:
    """A slide's size, its resolution in microns per pixel, and the corner of its scanned area."""

    width: int
    height: int
    mpp: float | None = None
    origin: tuple[int, int] = (0, 0)
    stage: Stage | None = None

    @property
    def bounds(self) -> Bounds:
        return 0, 0, self.width, self.height

    def window(self, step: float = 1) -> Window:
        return Window.covering(self.bounds, step)
