"""A slide as dask arrays."""

import uuid
from collections.abc import Callable, Sequence

import numpy as np

from napari_wsitx.frame import Bounds, Window
from napari_wsitx.lazy_array import LazyArray
from napari_wsitx.rasters.level import Recent

COARSEST = 512
_CHUNK = 512
_CHUNKS = Recent(150_000_000)  # a few screens, so that a pan reads only what is new
_REACH = 0.6  # of the view, at each side


class Pyramid:
    """`pixel` has the channels and type of what `read` returns."""

    def __init__(self, windows: Sequence[Window], read: Callable[[Window], np.ndarray], pixel: np.ndarray) -> None:
        import dask.array  # slow to import, and commands do not need it

        self._windows, self._kept = windows, (kept := _CHUNKS.remembering(read))
        self.levels: list[dask.array.Array] = [
            dask.array.from_array(
                # A copy, so that a caller who writes into a result cannot spoil the kept chunk.
                LazyArray(window, lambda part: kept(part).copy(), pixel.dtype, channels=pixel.shape),
                chunks=(_CHUNK, _CHUNK, -1),
                name=f"slide-{uuid.uuid4().hex}",
                meta=np.empty((0, 0, 0), pixel.dtype),
                asarray=False,
                fancy=False,
                inline_array=True,
            )
            for window in windows
        ]
        self._pixel_bytes = pixel.nbytes

    def read_around(self, level: int, view: Bounds, is_wanted: Callable[[], bool]) -> None:
        """Keep the chunks that a pan from `view` would reach, nearest first."""
        window, (low, high) = self._windows[level], np.reshape(view, (2, 2))
        rows, columns = window.slices((*low - _REACH * (high - low), *high + _REACH * (high - low)))
        chunks = [
            window.part(slice(top, top + _CHUNK), slice(left, left + _CHUNK))
            for top in range(rows.start // _CHUNK * _CHUNK, rows.stop, _CHUNK)
            for left in range(columns.start // _CHUNK * _CHUNK, columns.stop, _CHUNK)
        ]
        chunks.sort(key=lambda chunk: np.hypot(*(np.reshape(chunk.bounds, (2, 2)) - (low, high)).sum(0)))
        for chunk in chunks[: int(0.7 * _CHUNKS.most_bytes / (_CHUNK**2 * self._pixel_bytes))]:
            if is_wanted():
                self._kept(chunk)
