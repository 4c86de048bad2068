"""Which class each tile of a slide trains as."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_wsitx.labels.annotation import FROM_MODEL, Annotation
from napari_wsitx.labels.raster import LabelIndex, render
from napari_wsitx.slides.grid import TileGrid

_CELLS = 16  # along a tile's side
_MIDDLE = slice(5, 11)
_NEARLY_ALL = 0.9
_TILES_AT_ONCE = 64


@dataclass(frozen=True)
class TileLabels:
    """Arrays on the tile grid."""

    values: np.ndarray
    """The class that reaches the tile's middle and is nearly all of its labelled area, or 0."""
    regions: np.ndarray
    """A number that connected tiles of one class share."""
    from_model: np.ndarray


def label_tiles(annotations: Sequence[Annotation], grid: TileGrid) -> TileLabels:
    main = np.zeros((grid.rows, grid.columns), np.uint16)
    in_middle, from_model = np.zeros((2, *main.shape), bool)
    for part, tiles in _rendered(annotations, grid):
        labelled = np.count_nonzero(tiles, axis=(2, 3))
        for value in np.flatnonzero(np.bincount(tiles.ravel()))[int(labelled.min() < _CELLS**2) :]:
            own = tiles == value
            nearly_all = (labelled > 0) & (own.sum((2, 3)) >= _NEARLY_ALL * labelled)
            main[part][nearly_all] = value
            in_middle[part] |= nearly_all & own[..., _MIDDLE, _MIDDLE].any((2, 3))
    for part, tiles in _rendered([each for each in annotations if each.origin.startswith(FROM_MODEL)], grid):
        from_model[part] = tiles[..., _MIDDLE, _MIDDLE].any((2, 3))
    regions = np.zeros(main.shape, np.int32)
    for value in np.unique(main[main > 0]):
        numbered, _ = ndimage.label(main == value, np.ones((3, 3)))
        regions = np.where(numbered, numbered + regions.max(), regions)
    return TileLabels(main * in_middle, regions, from_model)


def _rendered(annotations: Sequence[Annotation], grid: TileGrid) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The labelled parts of the grid, each with its (rows, columns, cells, cells) class values."""
    index, whole = LabelIndex(annotations), grid.window(_CELLS)
    for top in range(0, grid.rows, _TILES_AT_ONCE):
        for left in range(0, grid.columns, _TILES_AT_ONCE):
            part = slice(top, top + _TILES_AT_ONCE), slice(left, left + _TILES_AT_ONCE)
            window = whole.part(*(slice(span.start * _CELLS, span.stop * _CELLS) for span in part))
            if near := index.near(window):
                # Touching is enough, or a thin scribble would pass between the cells' centres.
                cells = render(near, window, all_touched=True)
                yield part, cells.reshape(window.height // _CELLS, _CELLS, -1, _CELLS).swapaxes(1, 2)
