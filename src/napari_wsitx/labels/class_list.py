"""A project's classes."""

import itertools
import json

from napari_wsitx import limits
from napari_wsitx.classes import Color, TissueClass, default_color
from napari_wsitx.database import Database
from napari_wsitx.errors import WsitxError


class ClassList:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, *, retired_too: bool = False) -> list[TissueClass]:
        query = "SELECT value, name, color FROM classes WHERE retired <= ? ORDER BY value"
        rows = self._database.run(query, (retired_too,))
        return [TissueClass(value, name, tuple(json.loads(color))) for value, name, color in rows]

    def find(self, name: str) -> TissueClass | None:
        return next((each for each in self.all() if each.name == name), None)

    def require(self, name: str) -> TissueClass:
        if (found := self.find(name)) is None:
            raise WsitxError(f"There is no class named {name!r}.")
        return found

    def add(self, name: str, color: Color | None = None) -> TissueClass:
        """The class of this name, which is created if it is new."""
        name = validate_class_name(name)
        with self._database.transaction():
            if existing := self.find(name):
                return existing
            if self._database.run("UPDATE classes SET retired = 0 WHERE name = ? RETURNING value", (name,)):
                return self.require(name)
            others = self.all()
            if self._database.run("SELECT count(*) FROM classes")[0][0] >= limits.CLASSES:
                raise WsitxError(f"A project holds at most {limits.CLASSES} classes. Use a new project.")
            color = color or default_color(len(others), [each.color for each in others])
            value = self._database.write("INSERT INTO classes (name, color) VALUES (?, ?)", (name, json.dumps(color)))
            return TissueClass(value, name, color)

    def add_unnamed(self) -> TissueClass:
        """A class to be named later: the first "Class N" that labels nothing."""
        rows = self._database.run(
            "SELECT name FROM classes WHERE value IN (SELECT class FROM annotations WHERE live = 1)"
        )
        names = {name for (name,) in rows}
        return self.add(next(name for number in itertools.count(1) if (name := f"Class {number}") not in names))

    def rename(self, old: str, new: str) -> None:
        new = validate_class_name(new)
        with self._database.transaction():
            if new != old and self.find(new):
                raise WsitxError(f"There is already a class named {new!r}. Choose another name, or merge the two.")
            self._database.write(
                "UPDATE classes SET name = name || ' (' || value || ')' WHERE name = ? AND retired", (new,)
            )
            self._update(old, "name", new)

    def recolor(self, name: str, color: Color) -> None:
        self._update(name, "color", json.dumps(color))

    def retire(self, name: str) -> None:
        """Take a class that labels nothing any more off the list."""
        self._update(name, "retired", True)

    def _update(self, name: str, column: str, value: object) -> None:
        self._database.write(f"UPDATE classes SET {column} = ? WHERE value = ?", (value, self.require(name).value))


def validate_class_name(name: str) -> str:
    """Return `name` as it is stored, without surrounding whitespace."""
    if not isinstance(name, str) or not name.strip():
        raise WsitxError(f"A class needs a name, and {name!r} is none.")
    if len(name := name.strip()) > limits.NAME_LENGTH:
        raise WsitxError(f"The class name {name[:30]!r}... is past the limit of {limits.NAME_LENGTH} characters.")
    return name
