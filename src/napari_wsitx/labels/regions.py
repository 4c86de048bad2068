"""Connected areas of one class, as the fill tool and review need them."""

from collections.abc import Iterable

import shapely
from shapely import Geometry

from napari_wsitx.frame import Bounds
from napari_wsitx.labels.annotation import Annotation, polygonal, union
from napari_wsitx.labels.store import LabelStore


def class_at(store: LabelStore, point: shapely.Point) -> str | None:
    covering = [each for each in _labels(store, point.bounds) if each.geometry.intersects(point)]
    return min(reversed(covering), key=lambda each: each.depth).name if covering else None


def area_of(store: LabelStore, name: str | None, bounds: Bounds) -> Geometry:
    """The part of `bounds` that shows as the class `name`, or as unlabelled."""
    labels = _labels(store, bounds)
    box = shapely.box(*bounds)
    if name is None:
        return polygonal(box - union(labels))
    return polygonal(box & _showing([each for each in labels if each.name == name], labels))


def whole_region(store: LabelStore, name: str, seed: Geometry) -> Geometry:
    """All of the class `name` that is connected to `seed`, however far it reaches."""
    near: dict[int | None, Annotation] = {}
    found: dict[int | None, Annotation] = {}
    frontier = [seed]
    while frontier:
        shapely.prepare(area := frontier.pop())
        for each in _labels(store, area.bounds):
            near[each.row] = each
            if each.name == name and each.row not in found and area.intersects(each.geometry):
                found[each.row] = each
                frontier.append(each.geometry)
    return parts_touching(_showing(list(found.values()), list(near.values())), seed)


def class_areas(annotations: Iterable[Annotation]) -> dict[str, Geometry]:
    """Where each class shows."""
    labels = [each for each in annotations if each.is_label]
    names = dict.fromkeys(str(each.name) for each in labels)
    return {name: _showing([each for each in labels if each.name == name], labels) for name in names}


def parts_touching(area: Geometry, seed: Geometry) -> Geometry:
    parts = shapely.get_parts(area)
    return shapely.MultiPolygon(list(parts[shapely.intersects(parts, seed)]))


def _labels(store: LabelStore, bounds: Bounds | None) -> list[Annotation]:
    return [each for each in store.annotations(bounds) if each.is_label]


def _showing(chosen: list[Annotation], labels: list[Annotation]) -> Geometry:
    """The area of `chosen` that no other class lies on top of."""
    tree = shapely.STRtree([each.geometry for each in labels])
    visible = []
    for each in chosen:
        others = (labels[index] for index in tree.query(each.geometry))
        above = [o for o in others if o.name != each.name and (o.depth, each.row) < (each.depth, o.row)]
        visible.append(each.geometry - union(above) if above else each.geometry)
    return polygonal(shapely.union_all(visible))
