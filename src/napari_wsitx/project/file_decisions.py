"""What reviewers have decided about a set of image files. The files themselves are never changed."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from napari_wsitx.database import Database
from napari_wsitx.labels.decisions import Decision, reviewer
from napari_wsitx.project.undo_stack import UndoStack


class FileDecisions:
    def __init__(self, database: Database, data: Path) -> None:
        self._database = database
        self._data = str(data.resolve())
        self._steps = UndoStack(database, "file_decisions", "data", self._data)

    def record(self, name: str, decision: Decision) -> None:
        """`name` is the file's path as the data set gives it."""
        values = decision.action, decision.given, decision.chosen, decision.suggested, reviewer(), decision.source
        with self._database.transaction():
            self._steps.abandon_undone()
            self._database.write(
                "INSERT INTO file_decisions VALUES (NULL, ?, ?, ?, 'done', ?, ?, ?, ?, ?, ?)",
                (self._data, name, datetime.now(UTC).isoformat(timespec="seconds"), *values),
            )

    def record_all(self, decisions: Mapping[str, Decision]) -> None:
        with self._database.transaction():
            for name, decision in decisions.items():
                self.record(name, decision)

    def in_effect(self) -> dict[str, Decision]:
        """The last decision about each file."""
        rows = self._database.run(
            "SELECT name, action, given, chosen, suggested, source FROM file_decisions "
            "WHERE data = ? AND state = 'done' ORDER BY id",
            (self._data,),
        )
        return {name: Decision(*values) for name, *values in rows}

    def undo(self) -> str | None:
        """Returns what it took back."""
        query = "SELECT action, name FROM file_decisions WHERE data = ? AND state = 'done' ORDER BY id DESC LIMIT 1"
        last = self._database.run(query, (self._data,))
        self._steps.undo()
        return " ".join(last[0]) if last else None

    def redo(self) -> None:
        self._steps.redo()
