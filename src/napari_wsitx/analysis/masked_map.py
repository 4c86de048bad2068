"""Maps restricted to the tissue mask and the slide's bounds."""

import numpy as np

from napari_wsitx.analysis.maps import Map, display_pyramid
from napari_wsitx.frame import Frame, Window
from napari_wsitx.lazy_array import LazyArray
from napari_wsitx.slides.tissue import TissueMask

_TOLERANCE = 1e-6


class MaskedMap:
    """A view of `source` that is empty on glass. It stores no pixels, and follows `source` as that fills in.

    A map with one value for each tile takes the resolution of the tissue mask, as a tile is only partly tissue.
    """

    def __init__(self, source: Map, tissue: TissueMask, frame: Frame) -> None:
        self._source, self._tissue, self._frame = source, tissue, frame
        self.spec, self.dtype = source.spec, source.dtype
        self.extent = choose_masked_window(source.extent, tissue) if self.spec.cells == 1 else source.extent
        self.windows = display_pyramid(self.extent)
        self.levels = [LazyArray(window, self._read_for_display, self.dtype) for window in self.windows]

    @property
    def version(self) -> int:
        return self._source.version

    def read(self, window: Window) -> np.ndarray | None:
        """Return the values on `window`, or None where nothing is computed.

        Unlike in `levels`, pixels across the slide's edge keep their values, so that outlines can be clipped exactly.
        """
        _, _, source_window = self._locate(window)
        values = self._source.read(source_window)
        return None if values is None else self._resample(values, source_window, window)

    def _read_for_display(self, window: Window) -> np.ndarray:
        level_index, slices, source_window = self._locate(window)
        values = self._resample(self._source.levels[level_index][slices], source_window, window)
        return clear_beyond_slide(values, window, self._frame)

    def _locate(self, window: Window) -> tuple[int, tuple[slice, slice], Window]:
        """Return the index of the source's coarsest level that is fine enough, and its part under `window`."""
        finer_count = sum(level.step < window.step + _TOLERANCE for level in self._source.windows)
        level_index = max(finer_count - 1, 0)
        level = self._source.windows[level_index]
        slices = level.slices(window.bounds)
        return level_index, slices, level.part(*slices)

    def _resample(self, values: np.ndarray, source_window: Window, window: Window) -> np.ndarray:
        if not values.size:  # the padding of a display level
            return np.full(window.shape, _get_empty_value(values))
        y = window.y - source_window.y + (np.arange(window.height) + 0.5) * window.step
        x = window.x - source_window.x + (np.arange(window.width) + 0.5) * window.step
        rows = (y // source_window.step).astype(int)
        columns = (x // source_window.step).astype(int)
        resampled = values.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
        if not self.spec.tissue_only:  # such a source has applied the mask itself
            np.copyto(resampled, _get_empty_value(resampled), where=~self._tissue.on(window))
        return resampled


def choose_masked_window(tile_window: Window, tissue: TissueMask) -> Window:
    """Return the finer of a tile grid's raster and the tissue mask's."""
    return tile_window if tile_window.step < tissue.window.step else tissue.window


def mask_tiles(tile_mask: np.ndarray, tile_window: Window, tissue: TissueMask) -> tuple[np.ndarray, Window]:
    """Return the tissue within the tiles of the boolean `tile_mask`, and the window that it is on."""
    window = choose_masked_window(tile_window, tissue)
    return window.sampled(tile_mask, tile_window) & tissue.on(window), window


def clear_beyond_slide(values: np.ndarray, window: Window, frame: Frame) -> np.ndarray:
    """Empty, in place, the pixels of `values` on `window` that do not lie wholly on the slide, and return `values`."""
    row_count = max(int((frame.height - window.y) / window.step + _TOLERANCE), 0)
    column_count = max(int((frame.width - window.x) / window.step + _TOLERANCE), 0)
    values[row_count:] = values[:, column_count:] = _get_empty_value(values)
    return values


def _get_empty_value(values: np.ndarray) -> np.generic:
    return values.dtype.type(np.nan if values.dtype.kind == "f" else 0)
