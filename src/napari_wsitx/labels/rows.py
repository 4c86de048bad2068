"""One slide's annotations as rows of the database."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.database import Database
from napari_wsitx.frame import Bounds
from napari_wsitx.labels.annotation import IMPORTED, Annotation, geometries, union
from napari_wsitx.labels.class_list import ClassList
from napari_wsitx.labels.pieces import SHARD_VERTICES, shards

_AT_ONCE = 2000  # rows for each query, as a write waits for the one in progress
_LAYER = 1e6  # between slides, on the index's third axis
_GRID = 12  # boxes along each side of a long stroke
_NEAR = (
    "FROM annotation_bounds b CROSS JOIN annotations a ON a.id = b.id "
    "WHERE x1 >= ? AND y1 >= ? AND x0 <= ? AND y0 <= ? AND z0 <= ?5 AND z1 >= ?5 AND live = 1"
)
IS_LABEL_ON_SLIDE = (
    "a.class IS NOT NULL AND a.depth > 0 AND EXISTS (SELECT 1 FROM annotation_bounds b "
    "WHERE b.id = a.id AND b.x1 > 0 AND b.y1 > 0 AND b.x0 < s.width AND b.y0 < s.height)"
)
"""An SQL condition on the annotation `a` and its slide `s`. Points and lines have a `depth` of 0."""


class Rows:
    def __init__(self, database: Database, slide_key: str) -> None:
        self._database = database
        self._slide = slide_key
        self._layer = _LAYER * database.run("SELECT number FROM slides WHERE key = ?", (slide_key,))[0][0]

    def present(self, bounds: Bounds | None = None) -> list[Annotation]:
        """Oldest first: all, or those whose boxes reach `bounds`."""
        if bounds:
            return self._read(self._ids_near([bounds]))
        self.verify()
        query = "SELECT json_group_array(id) FROM annotations WHERE slide = ? AND live = 1"
        return self._read(sorted(json.loads(self._database.run(query, (self._slide,))[0][0])))

    def verify(self) -> None:
        """Raise `DamagedProjectError` if any of the slide's rows is damaged or missing."""
        self._database.verify_annotations(self._slide)

    def notes(self) -> list[Annotation]:
        rows = self._database.run(
            "SELECT id FROM annotations INDEXED BY notes "
            """WHERE slide = ? AND class IS NULL AND instr(details, '"note":"yes"') AND live = 1""",
            (self._slide,),
        )
        return self._read([row for (row,) in rows])

    def along(self, area: Geometry) -> list[Annotation]:
        """Those whose boxes come near `area`, which may take up little of its own box."""
        if not self.is_crowded(area.bounds, 100):
            return self.present(area.bounds)
        xs, ys = np.linspace(area.bounds[:2], area.bounds[2:], _GRID + 1).T
        boxes = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
        reached = shapely.intersection(boxes[shapely.intersects(area, boxes)], area)
        return self._read(self._ids_near(shapely.bounds(reached).tolist()))

    def is_crowded(self, bounds: Bounds, most: int) -> bool:
        """Whether more reaches `bounds` than `most` ordinary objects, in number or in vertices."""
        [(count, size)] = self._database.run(
            f"SELECT count(*), total(size) FROM (SELECT length(geometry) AS size {_NEAR} LIMIT {most + 1})",
            (*map(float, bounds), self._layer + 1),
        )
        return count > most or size > 2000 * most

    def assembled(self, pieces: Sequence[Annotation]) -> list[Annotation]:
        """With shards put together. An object whose shards are all untouched is as it came in."""
        by_whole: dict[int, list[Annotation]] = {}
        for each in pieces:
            if each.whole:
                by_whole.setdefault(each.whole, []).append(each)
        objects = [each for each in pieces if not each.whole]
        for whole in self._read(list(by_whole)):
            assert whole.row
            own = by_whole[whole.row]
            [(count,)] = self._database.run("SELECT shards FROM annotations WHERE id = ?", (whole.row,))
            untouched = [each.row for each in own] == list(range(whole.row + 1, whole.row + count + 1))
            objects.append(whole if untouched else replace(whole, geometry=union(own)))
        return sorted(objects, key=lambda each: each.row or 0)

    def insert(self, laid_out: Sequence[tuple[Annotation, int | None]]) -> list[int]:
        """Add what `laid_out` returned, and its new classes, within a transaction. Returns the live rows' ids."""
        [(last,)] = self._database.run("SELECT coalesce(max(id), 0) FROM annotations")
        classes = ClassList(self._database)
        named = {each.name: each.tissue_class for each, _ in laid_out}
        values = {name: own and classes.add(own.name, own.color).value for name, own in named.items()}
        shapes = geometries(each for each, _ in laid_out)
        rows, boxes, whole, last_shard = [], [], 0, 0
        for row, (each, count), stored, (left, top, right, bottom) in zip(
            itertools.count(last + 1), laid_out, shapely.to_wkb(shapes), shapely.bounds(shapes).tolist()
        ):
            if count:
                whole, last_shard = row, row + count
            else:
                boxes.append((row, left, right, top, bottom, self._layer, self._layer + _LAYER / 2))
            rows.append(
                (
                    *(row, self._slide, not count, each.uid, values[each.name]),
                    *(each.origin, each.depth, each.imported_as, whole if whole < row <= last_shard else each.whole),
                    *(count, each.details_json, stored),
                )
            )
        self._database.write_many("INSERT INTO annotations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._database.insert_bounds(self._slide, boxes)
        return [box[0] for box in boxes]

    def _ids_near(self, boxes: Sequence[Bounds]) -> list[int]:
        query = f"SELECT json_group_array(a.id) {_NEAR}"
        found = (self._database.run(query, (*map(float, box), self._layer + 1))[0][0] for box in boxes)
        return sorted({row for ids in found for row in json.loads(ids)})

    def _read(self, ids: Sequence[int]) -> list[Annotation]:
        """Rows never change, so separate queries agree."""
        classes = {each.value: each for each in ClassList(self._database).all(retired_too=True)} if ids else {}
        annotations = []
        for start in range(0, len(ids), _AT_ONCE):
            rows = self._database.run(
                "SELECT class, origin, uid, details, depth, imported_as, id, whole, geometry FROM annotations "
                "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
                (json.dumps(ids[start : start + _AT_ONCE]),),
            )
            try:
                shapes = shapely.from_wkb([row[8] for row in rows])
            except (shapely.errors.ShapelyError, TypeError, ValueError) as error:
                raise self._database.create_damage_error(error) from error
            annotations += [
                Annotation(shape, classes.get(row[0]), *row[1:8]) for row, shape in zip(rows, shapes, strict=True)
            ]
        return annotations


def laid_out(annotations: Sequence[Annotation]) -> list[tuple[Annotation, int | None]]:
    """The rows to store, each with the number of shards that follow it. It is slow, and needs no transaction."""
    intricate = shapely.get_num_coordinates(geometries(annotations)) > 5 * SHARD_VERTICES
    rows: list[tuple[Annotation, int | None]] = []
    for each, is_intricate in zip(annotations, intricate.tolist(), strict=True):
        is_stroke = each.origin != IMPORTED
        if not (is_stroke or (is_intricate and each.is_label)):
            rows.append((each, None))
            continue
        pieces = shards(each.geometry) if is_intricate else [each.geometry]
        if is_stroke:  # each row then belongs to one exported object
            pieces = shapely.get_parts(pieces).tolist()
        elif not each.whole:
            rows.append((each, len(pieces)))
        rows += [(replace(each, geometry=piece, details_json="{}"), None) for piece in pieces]
    return rows
