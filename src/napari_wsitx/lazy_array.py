"""An array whose cells are produced on demand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_wsitx.frame import Window


class LazyArray:
    """The array on `window`, with as much of numpy's interface as dask and napari use."""

    def __init__(
        self,
        window: Window,
        read: Callable[[Window], np.ndarray],
        dtype: DTypeLike,
        channels: tuple[int, ...] = (),
    ) -> None:
        self._window = window
        self._read = read
        self.dtype = np.dtype(dtype)
        self.shape = (*window.shape, *channels)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = (*np.index_exp[key], slice(None), slice(None))[: self.ndim]
        spans, within = zip(*map(_span, key[:2], self.shape), strict=True)
        part = self._window.part(*spans)
        cells = self._read(part) if min(part.shape) else np.empty(part.shape + self.shape[2:], self.dtype)
        return cells[(*within, *key[2:])]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)


def _span(index: int | slice, length: int) -> tuple[slice, int | slice]:
    """The contiguous run that holds what `index` selects, and the index into that run."""
    chosen = range(length)[index]
    if isinstance(chosen, int):
        return slice(chosen, chosen + 1), 0
    if not chosen:
        return slice(0, 0), slice(None)
    low, high = sorted((chosen[0], chosen[-1]))
    return slice(low, high + 1), slice(None, None, chosen.step)
