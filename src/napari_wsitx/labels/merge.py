"""Fitting imported annotations in among those that a slide has."""

import logging
import re
import uuid
from collections.abc import Sequence
from dataclasses import replace

import shapely
from shapely import Geometry

from napari_wsitx.labels.annotation import IMPORTED, PRECISION, Annotation, digests, digests_of, geometries
from napari_wsitx.labels.properties import class_name, properties_of

_log = logging.getLogger(__name__)
_NOTES = ("name", "measurements", "description")
# Other ids, such as 1, 2, 3, recur in unrelated files.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def merge_import(
    pieces: Sequence[Annotation], objects: Sequence[Annotation], incoming: Sequence[Annotation]
) -> tuple[list[Annotation], list[Annotation]]:
    """Which of the stored `pieces`, which make up `objects`, to remove, and what to add.

    What is there already is skipped. An object that comes back changed replaces its earlier self,
    unless that was edited here too: then both stay.
    """
    known = {*digests(objects), *(each.imported_as for each in objects if each.imported_as)}
    by_uid, taken = {each.uid: each for each in objects}, {each.uid for each in objects}
    stored = _Stored(pieces)
    removed, added, updated, conflicts = list[Annotation](), list[Annotation](), 0, 0
    for each in incoming:
        earlier = by_uid.get(each.uid) if by_uid and _UUID.fullmatch(each.uid) else None
        if each.imported_as in known and not (earlier and _has_new_notes(each, earlier)):
            continue
        if not earlier and each.tolerance and stored.has_nearly(each):
            continue
        if earlier and _is_nearly(each, earlier):
            continue
        by_uid.pop(each.uid, None)
        if earlier and (earlier.origin != IMPORTED or each.imported_as == earlier.digest or _is_untouched(earlier)):
            removed += stored.pieces_of(earlier)
            updated += 1
        elif each.uid in taken:
            each, conflicts = replace(each, uid=str(uuid.uuid4())), conflicts + bool(earlier)
        taken.add(each.uid)
        added.append(each)
    if updated:
        _log.warning(f"{updated} objects came back changed, and replaced their earlier selves. Undo takes that back.")
    if conflicts:
        _log.warning(f"{conflicts} objects were changed both here and in the file. Both versions are kept.")
    return removed, added


def _is_untouched(earlier: Annotation) -> bool:
    """Its class may have been renamed since."""
    name = class_name(properties_of(earlier).get("classification")) or None
    return earlier.imported_as in digests_of(geometries([earlier] * 2), [name, earlier.name])


def _has_new_notes(arrival: Annotation, earlier: Annotation) -> bool:
    """The same outline, now named or measured."""
    return _notes_differ(arrival, earlier) and arrival.imported_as == earlier.digest


def _notes_differ(arrival: Annotation, earlier: Annotation) -> bool:
    if arrival.details_json == earlier.details_json:
        return False
    new, old = properties_of(arrival), properties_of(earlier)
    return any(new.get(key) and new[key] != old.get(key) for key in _NOTES)


def _is_nearly(arrival: Annotation, earlier: Annotation) -> bool:
    """Any export may round an outline, and drop the hairlines that cutting it has left."""
    has_news = _has_new_notes if arrival.tolerance else _notes_differ
    if arrival.name != earlier.name or has_news(arrival, earlier):
        return False
    first, second, tolerance = arrival.geometry, earlier.geometry, arrival.tolerance or PRECISION
    return _within(first, second, tolerance) and _within(second, first, tolerance)


def _within(shape: Geometry, other: Geometry, tolerance: float) -> bool:
    if (rest := shape - other).is_empty:
        return True
    beyond = rest - other.buffer(tolerance, quad_segs=4)
    return beyond.is_empty or (shape.area > 0 and beyond.area < PRECISION**2)


class _Stored:
    def __init__(self, pieces: Sequence[Annotation]) -> None:
        self._pieces = pieces
        self._tree = shapely.STRtree(geometries(pieces))

    def pieces_of(self, whole: Annotation) -> list[Annotation]:
        near = self._near(whole)
        if whole.origin == IMPORTED:
            return [each for each in near if whole.row in (each.row, each.whole)]
        return [
            each
            for each in near
            if each.origin == whole.origin and whole.geometry.intersects(each.geometry.representative_point())
        ]

    def has_nearly(self, arrival: Annotation) -> bool:
        """Whether its class covers it already, but for what its format does to an outline."""
        near = self._near(arrival)
        return bool(near) and _within(arrival.geometry, shapely.union_all(geometries(near)), arrival.tolerance)

    def _near(self, other: Annotation) -> list[Annotation]:
        hits = (self._pieces[index] for index in self._tree.query(other.geometry))
        return [each for each in hits if each.name == other.name]
