"""The table that says which class each value or colour of a mask is."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from napari_wsitx import limits
from napari_wsitx.classes import Color, TissueClass, hex_color, parse_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.outputs import write_csv
from napari_wsitx.tables import Row, has_fields, parse_number, read_table

_log = logging.getLogger(__name__)

ClassNames = Mapping[int | str | Color, str] | str | PathLike[str] | None
"""A CSV, or a mapping from values or colours to names."""

FILE_NAME = "classes.csv"
_REQUIRED_FIELDS = [["class"], ["color", "value", "red"]]
_CHANNEL_FIELDS = ("red", "green", "blue")


@dataclass(frozen=True)
class Entry:
    name: str
    value: int | None = None
    color: Color | None = None


def class_table(given: ClassNames, mask: Path) -> list[Entry] | None:
    """With none given, the mask's own `<name>.csv`, or `classes.csv` in its folder or the one above."""
    if isinstance(given, Mapping):
        return _checked([_entry_for(key, name) for key, name in given.items()], "The classes")
    if given:
        return read_class_table(Path(given))
    for file in _list_sibling_tables(mask):
        if file.name == FILE_NAME or has_fields(file, _REQUIRED_FIELDS):
            return read_class_table(file)
        # A table of another kind, such as exported areas, may share the mask's name.
        _log.warning(f"{file} is not used as a class table: it lacks a `class` column, or a `color` or `value` one.")
    return None


def has_class_table(mask: Path) -> bool:
    """Return whether a table with a class table's header lies beside `mask`. Its rows are not validated."""
    for file in _list_sibling_tables(mask):
        with suppress(WsitxError):
            if has_fields(file, _REQUIRED_FIELDS):
                return True
    return False


def read_class_table(file: Path) -> list[Entry]:
    rows = read_table(file, _REQUIRED_FIELDS, optional=_CHANNEL_FIELDS[1:]).rows
    limits.check(len(rows), limits.CLASSES, file, "classes", "Merge some.")
    return _checked([_parse_entry(row, file) for row in rows], str(file))


def write_class_table(path: Path, classes: Sequence[TissueClass]) -> None:
    write_csv(path, ["value", "class", "color"], ((each.value, each.name, hex_color(each.color)) for each in classes))


def _entry_for(key: int | str | Color, name: str) -> Entry:
    if isinstance(key, int):
        return Entry(name, value=key)
    if (color := parse_color(str(key))) is None:
        raise WsitxError(f"{key!r} is neither a whole value nor a colour. Write colours as '#RRGGBB'.")
    return Entry(name, color=color)


def _checked(entries: list[Entry], where: str) -> list[Entry]:
    if not entries:
        raise WsitxError(f"{where} names no class. Add a row for each.")
    names: dict[object, str] = {}
    for each in entries:
        key = hex_color(each.color) if each.color and each.value is None else each.value
        if names.setdefault(key, each.name) != each.name:
            raise WsitxError(f"{where} gives {key} to both {names[key]!r} and {each.name!r}. Keep one.")
    return entries


def _list_sibling_tables(mask: Path) -> list[Path]:
    candidates = (mask.with_suffix(".csv"), mask.parent / FILE_NAME, mask.parent.parent / FILE_NAME)
    return [file for file in candidates if file.is_file()]


def _parse_entry(row: Row, file: Path) -> Entry:
    location = f"Line {row.line} of {file}"
    name = " ".join(row.fields["class"].split())
    if not name:
        raise WsitxError(f"{location} has no class. Fill it in, or delete the line.")

    channels = " ".join(row.fields[field].removesuffix(".0") for field in _CHANNEL_FIELDS)
    color_text = row.fields["color"] or channels.strip()
    color = parse_color(color_text)
    if color_text and color is None:
        raise WsitxError(f"{location} has the colour {color_text!r}. Write it as #RRGGBB, or as three numbers.")

    value_text = row.fields["value"]
    if re.fullmatch(r"[1-9]\d*[.,]000", value_text):
        raise WsitxError(f"{location} has the ambiguous value {value_text!r}. Write a whole number with no separator.")
    number = parse_number(value_text)
    value = int(number) if number is not None and number.is_integer() else None
    # Beside a colour, a column such as `id` may hold text that is no mask value.
    if value is None and value_text and (color is None or "value" in row.cells):
        raise WsitxError(f"{location} has the value {value_text!r}. Write a whole number.")
    if value is None and color is None:
        raise WsitxError(f"{location} has neither a colour nor a whole number as its value. Fill one in.")
    return Entry(name, value, color)
