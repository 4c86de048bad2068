"""The edits that made one slide's annotations."""

import json
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import shapely

from napari_wsitx.database import Database
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.rows import IS_LABEL_ON_SLIDE

_CHANGED_LABEL_ROWS = (
    f"FROM changes CROSS JOIN annotations a ON a.id = annotation WHERE edit = e.id AND {IS_LABEL_ON_SLIDE}"
)
# An import replaces the rows of an object that comes back with a new name or measurement. Such rows cancel out.
_CHANGES_LABELS = f"""
CASE WHEN e.action = 'import' AND EXISTS (SELECT 1 FROM changes WHERE edit = e.id AND NOT added)
THEN EXISTS (SELECT 1 {_CHANGED_LABEL_ROWS} GROUP BY a.class, a.origin, a.geometry HAVING sum(2 * added - 1) != 0)
ELSE EXISTS (SELECT 1 {_CHANGED_LABEL_ROWS}) END
"""


class Journal:
    """Undo reaches this object's own edits and those from before it was opened, not another window's."""

    def __init__(self, database: Database, slide_key: str) -> None:
        self._database = database
        self._slide = slide_key
        self._editor = uuid.uuid4().hex
        [(inherited,)] = database.run("SELECT coalesce(max(id), 0) FROM edits")
        self._own = "slide = ? AND (editor = ? OR id <= ?)"
        self._own_parameters = (slide_key, self._editor, inherited)
        self._changes_labels: dict[int, bool] = {}
        """By edit id. Finding that an import holds no labels reads all of its rows, and edits are immutable."""

    def version(self) -> int:
        """Rises with every edit, undo and redo, in any window."""
        return self._database.run("SELECT version FROM slides WHERE key = ?", (self._slide,))[0][0]

    def edits_in_effect(self) -> list[int]:
        rows = self._database.run("SELECT id FROM edits WHERE slide = ? AND state = 'done' ORDER BY id", (self._slide,))
        return [edit for (edit,) in rows]

    def list_label_edits(self) -> list[int]:
        """Return the ids of the edits in effect that added, changed or removed a classified area on the slide."""
        edit_ids = self.edits_in_effect()
        if uncached_ids := [edit_id for edit_id in edit_ids if edit_id not in self._changes_labels]:
            rows = self._database.run(
                f"SELECT e.id, {_CHANGES_LABELS} FROM edits e JOIN slides s ON s.key = e.slide "
                "WHERE e.id IN (SELECT value FROM json_each(?))",
                (json.dumps(uncached_ids),),
            )
            self._changes_labels.update(rows)
        return [edit_id for edit_id in edit_ids if self._changes_labels[edit_id]]

    def last_own_edit(self) -> int:
        """The id of the edit that `undo` would take back, or 0. Ids rise across all slides."""
        query = f"SELECT coalesce(max(id), 0) FROM edits WHERE state = 'done' AND {self._own}"
        return self._database.run(query, self._own_parameters)[0][0]

    def places_of(self, edits: Iterable[int]) -> list[shapely.Geometry]:
        """Boxes around what these edits changed or decided."""
        places = []
        for edit in edits:
            [bounds] = self._database.run(
                "SELECT min(x0), min(y0), max(x1), max(y1) "
                "FROM changes JOIN annotation_bounds ON id = annotation WHERE edit = ?",
                (edit,),
            )
            places += [shapely.box(*bounds)] if bounds[0] is not None else []
            decided = self._database.run("SELECT geometry FROM decisions WHERE edit = ?", (edit,))
            places += [shapely.from_wkb(area).envelope for (area,) in decided]
        return places

    def has_history(self) -> bool:
        return bool(self._database.run("SELECT 1 FROM edits WHERE slide = ? LIMIT 1", (self._slide,)))

    def commit(self, action: str, removed: Sequence[int], added: Sequence[int]) -> int:
        """Record one undoable edit of these rows, and return its id."""
        write = self._database.write
        with self._database.transaction():
            write(
                f"UPDATE edits SET state = 'abandoned' WHERE state = 'undone' AND {self._own}",
                self._own_parameters,
            )
            edit = write(
                "INSERT INTO edits (slide, editor, action, time, state) VALUES (?, ?, ?, ?, 'done')",
                (self._slide, self._editor, action, datetime.now(UTC).isoformat(timespec="seconds")),
            )
            changes = [*((edit, row, 0) for row in removed), *((edit, row, 1) for row in added)]
            self._database.write_many("INSERT INTO changes VALUES (?, ?, ?)", changes)
            write(
                "UPDATE annotations SET live = 0 "
                "WHERE id IN (SELECT annotation FROM changes WHERE edit = ? AND NOT added)",
                (edit,),
            )
            self._count()
        return edit

    def undo(self) -> str | None:
        return self._turn("done", "undone", "DESC")

    def redo(self) -> str | None:
        return self._turn("undone", "done", "ASC")

    def _count(self) -> None:
        self._database.write("UPDATE slides SET version = version + 1, removed = 0 WHERE key = ?", (self._slide,))

    def _turn(self, state: str, new_state: str, order: str) -> str | None:
        """Move the next edit in `state` to `new_state`, and return its action."""
        database, applying = self._database, new_state == "done"
        with database.transaction():
            found = database.run(
                f"SELECT id, action FROM edits WHERE state = ? AND {self._own} ORDER BY id {order} LIMIT 1",
                (state, *self._own_parameters),
            )
            if not found:
                return None
            [(edit, action)] = found
            if database.run(
                "SELECT 1 FROM changes JOIN annotations a ON a.id = annotation WHERE edit = ? AND live = (added = ?)",
                (edit, applying),
            ):
                raise WsitxError(
                    f"Another window or command has since changed the labels of this step ({action}). "
                    "Undo there first, or paint over the place."
                )
            database.write(
                "UPDATE annotations SET live = 1 - live WHERE id IN (SELECT annotation FROM changes WHERE edit = ?)",
                (edit,),
            )
            database.write("UPDATE edits SET state = ? WHERE id = ?", (new_state, edit))
            database.write(
                "UPDATE classes SET retired = 0 WHERE retired AND value IN "
                "(SELECT class FROM changes JOIN annotations a ON a.id = annotation WHERE edit = ? AND live)",
                (edit,),
            )
            self._count()
        return action
