"""How much of a slide each class takes up."""

from collections.abc import Sequence

import numpy as np
import shapely

from napari_wsitx.frame import Frame
from napari_wsitx.labels.annotation import Annotation, geometries
from napari_wsitx.labels.raster import LabelIndex


def geometries_within(annotations: Sequence[Annotation], frame: Frame) -> np.ndarray:
    shapes, slide = geometries(annotations), shapely.box(*frame.bounds)
    outside = ~shapely.covered_by(shapely.envelope(shapes), slide)
    shapes[outside] = shapely.intersection(shapes[outside], slide)
    return shapes


def area_by_class(annotations: Sequence[Annotation], frame: Frame | None) -> dict[str, float]:
    """In square pixels. Where objects overlap, the area counts once, for the class that shows."""
    labels = sorted(LabelIndex(annotations).labels, key=lambda each: -each.depth)
    shapes = geometries_within(labels, frame) if frame else geometries(labels)
    below, above = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    below, above = below[below < above], above[below < above]
    areas = shapely.area(shapes)
    covered, starts = np.unique(below, return_index=True)
    for index, on_top in zip(covered, np.split(above, starts[1:]), strict=False):
        areas[index] = (shapes[index] - shapely.disjoint_subset_union_all(shapes[on_top])).area
    totals: dict[str, float] = {}
    for each, area in zip(labels, areas.tolist(), strict=True):
        totals[str(each.name)] = totals.get(str(each.name), 0) + area
    return totals
