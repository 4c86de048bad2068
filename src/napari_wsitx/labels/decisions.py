"""What reviewers have decided on one slide. Each decision belongs to an edit, and is undone with it."""

import getpass
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import shapely
from shapely import Geometry

from napari_wsitx.classes import TissueClass
from napari_wsitx.database import Database
from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.labels.class_list import ClassList

Action = Literal["keep", "relabel", "exclude"]


@dataclass(frozen=True)
class Decision:
    action: Action
    given: str | None
    """None is unlabelled."""
    chosen: str | None
    suggested: str | None = None
    source: str = ""
    """The model, or the second reader's file, that raised the doubt."""


def reviewer() -> str:
    return os.environ.get("WSITX_REVIEWER") or getpass.getuser()


class Decisions:
    def __init__(self, database: Database, slide_key: str) -> None:
        self._database = database
        self._slide = slide_key

    def record(self, edit: int, area: Geometry, decision: Decision) -> None:
        classes = ClassList(self._database)
        values = [name and classes.add(name).value for name in (decision.given, decision.chosen)]
        # A second reader may suggest a class that the project lacks, and rejecting it must not create it.
        suggested = known.value if (known := classes.find(decision.suggested or "")) else decision.suggested
        self._database.write(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?)",
            (edit, *values, suggested, reviewer(), decision.source, area.wkb),
        )

    def made_in(self, edit: int) -> bool:
        return bool(self._database.run("SELECT 1 FROM decisions WHERE edit = ?", (edit,)))

    def settled(self, name: str | None, source: str | None = None) -> Geometry:
        """Where a decision has left the class `name`, or no label: any, or one about a doubt from `source`."""
        return self._where(name, ("keep", "relabel", "exclude"), source)

    def confirmed(self, name: str) -> Geometry:
        return self._where(name, ("keep", "relabel"))

    def excluded(self, name: str) -> Geometry:
        """Where the class `name` stays in the labels, but trains nothing."""
        return self._where(name, ("exclude",))

    def exclusions(self) -> list[tuple[int, str]]:
        """Each one's edit and class."""
        return [(edit, name) for edit, name, _ in self._in_effect(("exclude",), None, "NULL") if name]

    def follow_merge(self, edit: int, old: TissueClass, new: TissueClass) -> None:
        """While that edit is in effect, earlier decisions about `old` hold for `new`."""
        self._database.write("INSERT INTO merges VALUES (?, ?, ?)", (edit, old.value, new.value))

    def _where(self, name: str | None, actions: tuple[Action, ...], source: str | None = None) -> Geometry:
        areas = [area for _, own, area in self._in_effect(actions, source, "geometry") if own == name]
        return polygonal(shapely.union_all(shapely.from_wkb(areas)))

    def _in_effect(
        self, actions: tuple[Action, ...], source: str | None, column: str
    ) -> Iterator[tuple[int, str | None, bytes]]:
        """Each decision's edit, the class that it left as that is called now, and `column`."""
        done = "JOIN edits ON id = edit WHERE slide = ? AND state = 'done'"
        merges = self._database.run(f"SELECT edit, old, new FROM merges {done} ORDER BY edit", (self._slide,))
        names = dict(self._database.run("SELECT value, name FROM classes"))
        for edit, action, value, stored in self._database.run(
            f"SELECT edit, action, chosen, {column} FROM decisions {done} AND source = coalesce(?, source) ORDER BY 1",
            (self._slide, source),
        ):
            for merged_at, old, new in merges:
                value = new if merged_at > edit and value == old else value
            if action in actions:
                yield edit, names.get(value), stored
