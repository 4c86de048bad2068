"""Undo and redo for a table whose rows are steps, each with an `id` and a `state`."""

from napari_wsitx.database import Database


class UndoStack:
    """The rows of `table` whose `column` holds `owner`. Both names go into SQL, so they are never a user's text."""

    def __init__(self, database: Database, table: str, column: str, owner: str) -> None:
        self._database = database
        self._table = table
        self._in_state = f"{column} = ? AND state = ?"
        self._owner = owner

    def abandon_undone(self) -> None:
        """Call before adding a step, after which nothing can be redone."""
        self._database.write(
            f"UPDATE {self._table} SET state = 'abandoned' WHERE {self._in_state}", (self._owner, "undone")
        )

    def undo(self) -> None:
        self._turn("max", "done", "undone")

    def redo(self) -> None:
        self._turn("min", "undone", "done")

    def _turn(self, which: str, state: str, new_state: str) -> None:
        self._database.write(
            f"UPDATE {self._table} SET state = ? "
            f"WHERE id = (SELECT {which}(id) FROM {self._table} WHERE {self._in_state})",
            (new_state, self._owner, state),
        )
