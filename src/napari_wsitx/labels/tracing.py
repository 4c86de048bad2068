"""From rasters to their exact outlines."""

from collections.abc import Callable

import numpy as np
import shapely
from rasterio import features
from shapely import Geometry

from napari_wsitx.frame import Window
from napari_wsitx.progress import Progress, unwatched

_BLOCK = 2048


def outlines(cells: np.ndarray, window: Window) -> dict[int, Geometry]:
    """The area of each non-zero value."""
    found = trace(window, lambda rows, columns: cells[rows, columns])
    return {value: shapely.MultiPolygon(regions) for value, regions in found.items()}


def trace(
    window: Window,
    read: Callable[[slice, slice], np.ndarray | None],
    progress: Progress = unwatched,
    block: int = _BLOCK,
) -> dict[int, list[shapely.Polygon]]:
    """The connected regions of each non-zero value, of a raster that is read in blocks of rows and columns.

    `read` may return None for an empty block. The result does not depend on the blocks' size.
    """
    finished: dict[int, list[shapely.Polygon]] = {}
    at_seams: dict[int, list[shapely.Polygon]] = {}
    blocks = list(window.blocks(block))
    for number, (rows, columns) in enumerate(blocks):
        progress("Tracing outlines", number, len(blocks))
        if (cells := read(rows, columns)) is None:
            continue
        for value, region in _regions(cells, columns.start, rows.start):
            reaches_a_seam = any(edge % block == 0 for edge in region.bounds)
            (at_seams if reaches_a_seam else finished).setdefault(value, []).append(region)
    for value, regions in at_seams.items():
        progress("Joining outlines", 0, 0)
        # In whole cells the union is exact, and simplifying drops only the vertices that seams left.
        whole = shapely.simplify(
            shapely.get_parts(shapely.disjoint_subset_union_all(regions)), 0, preserve_topology=False
        )
        finished.setdefault(value, []).extend(whole)
    return {
        value: shapely.transform(finished[value], lambda points: points * window.step + (window.x, window.y)).tolist()
        for value in sorted(finished)
    }


def _regions(cells: np.ndarray, left: int, top: int) -> list[tuple[int, shapely.Polygon]]:
    low, high = int(cells.min()), int(cells.max())
    if low == high:
        return [(low, shapely.box(left, top, left + cells.shape[1], top + cells.shape[0]))] if low else []
    # A row or column like the one before it adds no corner, and most are.
    xs, ys = (
        np.flatnonzero(np.r_[True, changes, True])
        for changes in ((cells[:, 1:] != cells[:, :-1]).any(axis=0), (cells[1:] != cells[:-1]).any(axis=1))
    )
    distinct = cells[ys[:-1]][:, xs[:-1]].astype(np.int32)
    regions = []
    for shape, value in features.shapes(distinct, mask=distinct != 0):
        corners = (np.array(ring, int) for ring in shape["coordinates"])
        shell, *holes = (np.column_stack([xs[ring[:, 0]] + left, ys[ring[:, 1]] + top]) for ring in corners)
        regions.append((int(value), shapely.Polygon(shell, holes)))
    return regions
