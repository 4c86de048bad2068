"""A slide's labels, as users edit them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Protocol

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.database import Database
from napari_wsitx.digests import digest_of
from napari_wsitx.frame import Bounds, Frame
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.labels import formats
from napari_wsitx.labels.annotation import (
    DRAWN,
    IMPORTED,
    PRECISION,
    Annotation,
    checked_area,
    geometries,
    joined,
    polygonal,
)
from napari_wsitx.labels.class_list import ClassList, validate_class_name
from napari_wsitx.labels.decisions import Decision, Decisions
from napari_wsitx.labels.exchange.class_table import ClassNames
from napari_wsitx.labels.exchange.document import Document, ReadPixels, Source
from napari_wsitx.labels.journal import Journal
from napari_wsitx.labels.merge import merge_import
from napari_wsitx.labels.notes import note_on
from napari_wsitx.labels.rows import IS_LABEL_ON_SLIDE, Rows, laid_out
from napari_wsitx.progress import Progress, unwatched

_SLIVER = PRECISION**2  # areas below it are rounding error

Change = tuple[list[Annotation], list[Annotation]]
"""Annotations removed, and annotations added."""


class Owner(Protocol):
    """What exports ask of the project."""

    def title_by_key(self, key: str) -> str: ...

    def check_is_no_slide(self, target: Path) -> None: ...


class LabelStore:
    """Geometry is in level-0 pixels. Each edit is one undoable step, on disk when its method returns."""

    def __init__(self, database: Database, slide_key: str, frame: Frame, owner: Owner) -> None:
        self.frame = frame
        self._owner = owner
        self.classes = ClassList(database)
        self.rows = Rows(database, slide_key)
        self.journal = Journal(database, slide_key)
        self.decisions = Decisions(database, slide_key)
        self._database = database
        self._slide = slide_key

    def annotations(self, bounds: Bounds | None = None) -> list[Annotation]:
        """The stored pieces: all, or those whose boxes reach `bounds`."""
        return self.rows.present(bounds)

    def objects(self) -> list[Annotation]:
        """The annotations as they are exported, with touching strokes joined."""
        return joined(self.rows.assembled(self.annotations()))

    def paint(self, geometry: Geometry, name: str, *, keep_existing: bool = False) -> None:
        """Give an area the class `name`, in place of other classes. A new class is created only if area is stored."""
        self.paint_all({name: geometry}, keep_existing=keep_existing)

    def paint_all(self, areas: Mapping[str, Geometry], *, keep_existing: bool = False, origin: str = DRAWN) -> None:
        """Paint several classes, whose areas do not overlap, in one step."""
        with self._database.transaction():
            change = self._painted({name: self._on_slide(area) for name, area in areas.items()}, keep_existing, origin)
            self._commit("paint" if origin == DRAWN else "accept", change)

    def erase(self, geometry: Geometry, name: str | None = None) -> None:
        """Unlabel an area, or only the class `name` in it. Other objects go if they lie wholly inside, but no notes."""
        with self._database.transaction():
            self._commit("erase", self._erased(checked_area(geometry), name))

    def notes(self) -> list[Annotation]:
        return self.rows.notes()

    def add_note(self, area: Geometry, text: str) -> None:
        with self._database.transaction():
            self._commit("note", ([], [note_on(self._on_slide(area), text)]))

    def remove_note(self, note: Annotation) -> None:
        with self._database.transaction():
            self._commit("delete note", ([each for each in self.notes() if each.row == note.row], []))

    def undo(self) -> str | None:
        """Take back the last edit. Returns what it was, or None if there is none."""
        return self.journal.undo()

    def redo(self) -> str | None:
        return self.journal.redo()

    def decide(self, area: Geometry, decision: Decision) -> None:
        """Record a reviewer's decision about `area`, and carry it out, in one step."""
        with self._database.transaction():
            is_new_class = decision.chosen is not None and self.classes.find(decision.chosen) is None
            if is_new_class and self._on_slide(area).is_empty:
                return
            change: Change = [], []
            if decision.action == "relabel":
                change = (
                    self._painted({decision.chosen: area}, False, DRAWN)
                    if decision.chosen
                    else self._erased(area, decision.given)
                )
            self.decisions.record(self._record(decision.action, change[0], laid_out(change[1])), area, decision)

    def training_labels(self) -> list[Annotation]:
        """The labels, less what reviewers have excluded from training."""
        labels = [each for each in self.annotations() if each.is_label]
        for name in {name for _, name in self.decisions.exclusions()}:
            area = self.decisions.excluded(name)
            shapely.prepare(area)
            # An imported object of another class may lie underneath, and must not show through.
            labels = [
                replace(each, geometry=polygonal(each.geometry - area))
                if (each.name == name or each.origin == IMPORTED) and area.intersects(each.geometry)
                else each
                for each in labels
            ]
        return [each for each in labels if not each.geometry.is_empty]

    def reclassify(self, old: str, new: str | None) -> None:
        """Give all that has the class `old` the class `new`, or with None remove it, in one step."""
        with self._database.transaction():
            removed = [each for each in self.annotations() if each.name == old]
            if not removed:
                self.classes.require(old)
                return
            into = new and self.classes.add(new)
            added = [replace(each, tissue_class=into) for each in self.rows.assembled(removed)] if into else []
            edit = self._record("merge" if new else "delete", removed, laid_out(added))
            if into:
                self.decisions.follow_merge(edit, self.classes.require(old), into)

    def class_names(self) -> list[str]:
        """The classes that occur on this slide."""
        rows = self._database.run(
            "SELECT name FROM classes WHERE EXISTS "
            "(SELECT 1 FROM annotations WHERE slide = ? AND live = 1 AND class = value) ORDER BY value",
            (self._slide,),
        )
        return [name for (name,) in rows]

    def list_label_classes(self) -> list[str]:
        """Return the names of the classes that have an area on this slide, as opposed to only points or lines."""
        rows = self._database.run(
            "SELECT c.name FROM classes c, slides s WHERE s.key = ? AND EXISTS (SELECT 1 FROM annotations a "
            f"WHERE a.slide = s.key AND a.live = 1 AND a.class = c.value AND {IS_LABEL_ON_SLIDE}) ORDER BY c.value",
            (self._slide,),
        )
        return [name for (name,) in rows]

    def digest(self) -> str:
        """Return a digest of what would train: labels, the names of their classes, and exclusions.

        Notes, points, lines, unclassified objects, objects off the slide and undone edits do not affect it.
        """
        state = self.journal.list_label_edits(), self.list_label_classes(), self.decisions.exclusions()
        return digest_of(state)

    def load(
        self,
        path: str | PathLike[str],
        format: str | None = None,
        *,
        classes: ClassNames = None,
        progress: Progress = unwatched,
    ) -> int:
        """Import a file's annotations beside those already here, and return how many were new or changed.

        `classes` names a mask's values or colours: a CSV, or a mapping such as {"#FF0000": "tumor"}.
        """
        incoming = formats.read(Source(Path(path), self.frame, classes, progress), format)
        stage = f"Storing {Path(path).name}"

        def planned() -> tuple[list[Annotation], list[tuple[Annotation, int | None]], int]:
            pieces = self.annotations()
            removed, added = merge_import(pieces, joined(self.rows.assembled(pieces)), incoming)
            return removed, laid_out(added), len(added)

        # The slow part runs outside the transaction, and again within it only if an edit came in between.
        progress(stage, 0, 0)
        version, plan = self.journal.version(), planned()
        progress(stage, 0, 0)
        with self._database.transaction():
            removed, rows, count = plan if self.journal.version() == version else planned()
            if count:
                self._record("import", removed, rows)
        return count

    def export(
        self,
        path: str | PathLike[str],
        format: str | None = None,
        *,
        overwrite: bool = False,
        pixels: ReadPixels | None = None,
        progress: Progress = unwatched,
    ) -> None:
        """Write the labels in `format`, or the one that the name implies.

        `pixels=slide.read` adds the slide to an OME-Zarr.
        An earlier export is replaced; any other file only with `overwrite`.
        """
        self._owner.check_is_no_slide(Path(path))
        check_outside_inputs([Path(path)], self._list_slide_paths())
        chosen = formats.for_writing(Path(path), format)
        annotations = self.objects() if chosen.holds_objects else self.annotations()
        document = Document(annotations, self.frame, pixels, self._owner.title_by_key(self._slide), progress)
        formats.write(Path(path), document, chosen, overwrite=overwrite)

    def _list_slide_paths(self) -> list[Path]:
        """Return where the slide was last opened, and where it is if it was copied along with the project."""
        [paths] = self._database.run("SELECT path, relative_path FROM slides WHERE key = ?", (self._slide,))
        return [self._database.path.parent / path for path in paths if path]

    def _on_slide(self, geometry: Geometry) -> Geometry:
        return polygonal(checked_area(geometry) & shapely.box(*self.frame.bounds))

    def _reached(self, area: Geometry) -> list[Annotation]:
        if area.is_empty:
            return []
        shapely.prepare(area)
        near = self.rows.along(area)
        return list(itertools.compress(near, shapely.intersects(area, geometries(near))))

    def _erased(self, area: Geometry, name: str | None) -> Change:
        reached = [each for each in self._reached(area) if name in (None, each.name)]
        removed, added = _cut([each for each in reached if each.is_label], area)
        covered = [each for each in reached if not each.is_label and area.covers(each.geometry)]
        notes = {each.row for each in self.notes()} if covered else set()
        return removed + [each for each in covered if each.row not in notes], added

    def _painted(self, areas: Mapping[str, Geometry], keep_existing: bool, origin: str) -> Change:
        labels = [
            each for each in self._reached(shapely.disjoint_subset_union_all(list(areas.values()))) if each.is_label
        ]
        strokes, current = [], labels
        for input_name, area in areas.items():
            name = validate_class_name(input_name)
            if not keep_existing:
                removed, added = _cut([each for each in current if each.name != name], area)
                gone = set(map(id, removed))
                current = [each for each in current if id(each) not in gone] + added
            # Strokes of one origin are joined on export; anything else would end up labelled twice.
            kept = [each for each in labels if keep_existing or (each.name == name and each.origin != origin)]
            stroke = area - shapely.disjoint_subset_union_all(geometries(kept)) if kept else area
            parts = [part for part in shapely.get_parts(stroke) if part.area > _SLIVER]
            if parts:
                tissue_class = self.classes.add(name)
                strokes += [Annotation(part, tissue_class, origin, depth=part.area) for part in parts]
        surviving = {each.row for each in current}
        removed = [each for each in labels if each.row not in surviving]
        return removed, [each for each in current if each.row is None] + strokes

    def _commit(self, action: str, change: Change) -> None:
        if any(change):
            self._record(action, change[0], laid_out(change[1]))

    def _record(self, action: str, removed: Sequence[Annotation], rows: Sequence[tuple[Annotation, int | None]]) -> int:
        return self.journal.commit(action, [each.row or 0 for each in removed], self.rows.insert(rows))


def _cut(labels: Sequence[Annotation], area: Geometry) -> Change:
    """Take `area` out of the labels. Those that it only touches stay as they are."""
    shapely.prepare(area)
    shapes = geometries(labels)
    rests = np.full(len(labels), shapely.Polygon())
    partly = ~shapely.contains_properly(area, shapes)
    rests[partly] = shapely.difference(shapes[partly], area)
    removed, added = [], []
    for each, rest, before, after in zip(labels, rests, shapely.area(shapes), shapely.area(rests), strict=True):
        if before - after > _SLIVER or not after:
            removed.append(each)
            if after > _SLIVER:
                added.append(replace(each, geometry=rest, row=None))
    return removed, added
