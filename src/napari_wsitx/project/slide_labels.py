"""One label for each whole slide, and whose slide it is."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PureWindowsPath

from napari_wsitx import limits, tables
from napari_wsitx.database import Database
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.project.slide_list import SlideList, SlideRecord
from napari_wsitx.project.undo_stack import UndoStack
from napari_wsitx.rasters.opening import is_image
from napari_wsitx.slides.opening import open_slide
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_STUDY = ""  # a project is one study
_SLIDE_FIELDS = ("path", "slide", "name")


@dataclass(frozen=True)
class SlideLabel:
    label: str = ""
    patient: str = ""


class _LabelsByKey(Mapping[str, SlideLabel]):
    """Lists each slide once, and also finds it by the key of any file that is linked to it."""

    def __init__(self, labels: dict[str, SlideLabel], linked_keys: dict[str, str]) -> None:
        self._labels = labels
        self._linked_keys = linked_keys

    def __getitem__(self, key: str) -> SlideLabel:
        return self._labels[self._linked_keys.get(key, key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def __repr__(self) -> str:
        return repr(self._labels)


class SlideLabels:
    """Every change is kept, so that each can be undone."""

    def __init__(self, database: Database, slides: SlideList) -> None:
        self._database, self._slides = database, slides
        self._steps = UndoStack(database, "slide_labels", "study", _STUDY)

    def all(self) -> Mapping[str, SlideLabel]:
        """By slide key, less the slides that were removed."""
        listed_keys = {record.key for record in self._slides.all()}
        labels = {key: label for key, label in self._read_labels().items() if key in listed_keys}
        return _LabelsByKey(labels, self._slides.get_linked_keys())

    def _read_labels(self) -> dict[str, SlideLabel]:
        found: dict[str, SlideLabel] = {}
        for (step,) in self._database.run("SELECT changes FROM slide_labels WHERE state = 'done' ORDER BY id"):
            for key, change in json.loads(step).items():
                found[key] = replace(found.get(key, SlideLabel()), **change)
        return found

    def set(
        self,
        slides: Slide | SlideRecord | Sequence[Slide | SlideRecord],
        label: str | None = None,
        patient: str | None = None,
    ) -> None:
        """As one step. An empty text clears, and None leaves as it is."""
        chosen = slides if isinstance(slides, Sequence) else [slides]
        keys = [(self._slides.remember(slide) if isinstance(slide, Slide) else slide).key for slide in chosen]
        for key in keys:
            self._slides.set(key, "removed", False)
        change = {name: text for name, text in (("label", label), ("patient", patient)) if text is not None}
        self._record(dict.fromkeys(keys, change))

    def load(self, table: str | PathLike[str]) -> int:
        """Take a CSV's labels for the project's slides as one step, and return how many slides it named.

        An empty cell, or a missing-value marker such as NA, changes nothing.
        """
        table = Path(table)
        rows = tables.read_table(table, required=[["label"], _SLIDE_FIELDS], optional=["patient"]).rows
        finder, changes, unknown = _Finder(self._slides, table), dict[str, dict[str, str]](), list[str]()
        for row in rows:
            names = [row.fields[field] for field in _SLIDE_FIELDS if row.fields[field]]
            record = finder.find(names, row.line)
            if record is None:
                unknown.append(names[0] if names else f"line {row.line}")
                continue
            change = changes.setdefault(record.key, {})
            for field in ("label", "patient"):
                text = row.fields[field]
                if text and change.setdefault(field, text) != text:
                    raise WsitxError(
                        f"Line {row.line} of {table} contradicts an earlier one about {names[0]}. Keep one of them."
                    )
        if not changes:
            raise WsitxError(f"{table} names no labelled slide of the project. Add the slides to it first.")
        if unknown:
            _log.warning(f"{table.name} also lists what the project does not have: {some(unknown)}.")
        self._record(changes)
        return len(changes)

    def undo(self) -> None:
        self._steps.undo()

    def redo(self) -> None:
        self._steps.redo()

    def _record(self, changes: Mapping[str, Mapping[str, str]]) -> None:
        if any(len(text) > limits.NAME_LENGTH for change in changes.values() for text in change.values()):
            raise WsitxError(f"A slide's label or patient is longer than {limits.NAME_LENGTH} characters. Shorten it.")
        with self._database.transaction():
            before, step = self._read_labels(), {}
            for key, change in changes.items():
                own = {name: " ".join(text.split()) for name, text in change.items()}
                if replace(was := before.get(key, SlideLabel()), **own) != was:
                    step[key] = own
            if step:
                self._steps.abandon_undone()
                self._database.write("INSERT INTO slide_labels VALUES (NULL, ?, ?, 'done')", (_STUDY, json.dumps(step)))


class _Finder:
    """A table may give a slide's path, its name with or without the suffix, or its code."""

    def __init__(self, slides: SlideList, table: Path) -> None:
        records = slides.all()
        self._slides = slides
        self._table = table
        self._by_path = {record.path.resolve(): record for record in records}
        self._by_key = {record.key: record for record in records}
        self._by_name = defaultdict(list)
        for record in records:
            path = record.path
            for name in {record.code, *map(str.casefold, (path.name, path.stem, path.stem.removesuffix(".ome")))}:
                self._by_name[name].append(record)

    def find(self, names: Sequence[str], line: int) -> SlideRecord | None:
        """Return the slide that one row identifies. `names` are its path, slide and name cells, in that order."""
        for name in names:
            path = (self._table.parent / name.replace("\\", "/")).resolve()
            if path in self._by_path:
                return self._by_path[path]
            if path.exists() and is_image(path):  # a copy, or a namesake from another folder
                with suppress(WsitxError):
                    return self._by_key.get(self._slides.find_key(open_slide(path)) or "")
                return None
        matches = {
            record.key: record
            for name in names
            for record in self._by_name.get(PureWindowsPath(name).name.casefold(), [])
        }
        if len(matches) > 1:
            raise WsitxError(
                f"Line {line} of {self._table} names {' and '.join(names)}, and the project has several slides that "
                "match. Give its path."
            )
        return next(iter(matches.values()), None)
