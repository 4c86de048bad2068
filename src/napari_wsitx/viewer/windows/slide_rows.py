"""The rows of the project's table. Their facts are read in the background, as rows come into view."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QFont

from napari_wsitx.analysis.slide_facts import SlideFacts, facts_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.project.cards import Card
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_labels import SlideLabel
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.viewer.cohort import score_in_words
from napari_wsitx.viewer.pixmaps import pixmap_of
from napari_wsitx.viewer.workspace import Workspace

COLUMNS = {
    "Slide": "Double-click a row to open it.",
    "Label": "The whole slide's class. Type to set it.",
    "Patient": "Cross-validation keeps a patient's slides together.",
    "Analysed": "The share of its tissue that has been encoded.",
    "Labelled": "The area of its drawn and imported labels.",
    "To review": "Doubted labels that are open. Empty until you review the slide.",
    "Score": "The slide model's class, and its probability.",
    "Held out": "The same from a model that has not seen this slide. Where it differs from the label, look again.",
}
_EDITABLE = {1: "label", 2: "patient"}
_READ_ONLY = [column for column in range(len(COLUMNS)) if column not in _EDITABLE]
_Role = Qt.ItemDataRole
SORT_ROLE = _Role.UserRole
_reader = ThreadPoolExecutor(1, "wsitx-table")


class SlideRows(QAbstractTableModel):
    _read = Signal(object, object)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self.records: list[SlideRecord] = []
        self.labels: Mapping[str, SlideLabel] = {}
        self._rests_on: tuple[Project, Card | None] = workspace.project, None
        self._facts: dict[str, SlideFacts] = {}
        self._fresh: set[str] = set()
        self._reading: set[str] = set()
        self._read.connect(self._keep)
        workspace.slide_worked_on.connect(self.read_again)

    def refresh(self) -> None:
        project, model = self._workspace.project, self._workspace.cohort.model
        rests_on, records = (project, model[1] if model else None), project.slides()
        if (rests_on, records) != (self._rests_on, self.records):
            self.beginResetModel()
            self._rests_on, self.records, self._facts = rests_on, records, {}
            self._fresh.clear()
            self.endResetModel()
        if (labels := project.slide_labels.all()) != self.labels:
            self.labels = labels
            self._repaint(columns=_EDITABLE)

    def read_again(self, key: str | None = None) -> None:
        self._fresh = self._fresh - {key} if key else set()
        self._repaint()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.records)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Horizontal:
            return dict(zip((_Role.DisplayRole, _Role.ToolTipRole), list(COLUMNS.items())[section], strict=True)).get(
                role
            )
        return None

    def flags(self, index: QModelIndex) -> Any:
        return (
            super().flags(index) | Qt.ItemFlag.ItemIsEditable if index.column() in _EDITABLE else super().flags(index)
        )

    def setData(self, index: QModelIndex, value: Any, role: int = _Role.EditRole) -> bool:
        try:
            self._rests_on[0].slide_labels.set(self.records[index.row()], **{_EDITABLE[index.column()]: str(value)})
        except WsitxError as error:
            self._workspace.report(error)
            return False
        self.refresh()  # now, before the next cell's editor opens
        self._workspace.changed.emit()
        return True

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        record, session = self.records[index.row()], self._workspace.session
        if role in (_Role.DisplayRole, _Role.EditRole, SORT_ROLE):
            return self._cells(record)[index.column()][role == SORT_ROLE]
        facts = self._facts.get(record.key)
        if role == _Role.DecorationRole and not index.column() and facts and facts.thumbnail is not None:
            return pixmap_of(facts.thumbnail)
        if role == _Role.FontRole and session and session.slide.key == record.key:
            (font := QFont()).setBold(True)
            return font
        return None

    def _cells(self, record: SlideRecord) -> list[tuple[str, str | float]]:
        """Each one's text, and what it sorts by."""
        if record.key not in self._fresh and record.key not in self._reading:
            self._fresh.add(record.key)
            self._reading.add(record.key)
            _reader.submit(self._load, record, self._rests_on)
        own, card = self.labels.get(record.key, SlideLabel()), self._rests_on[1]
        texts = [(text, text.casefold()) for text in (record.path.name, own.label, own.patient)]
        if (facts := self._facts.get(record.key)) is None:
            return [*texts, *[("…", -1.0)] * (len(COLUMNS) - len(texts))]
        results, mpp = self._workspace.results.get(record.key), record.frame.mpp
        analysed, area = 1.0 if results else float(facts.analysed), facts.labelled_area * (mpp or 1) ** 2 / 1e6
        score = (card.classes, facts.score) if card and facts.score else results.score if results else None
        held_out = (
            (card.classes, card.held_out_scores[record.key]) if card and record.key in card.held_out_scores else None
        )
        return [
            *texts,
            ("cannot be read", -1.0) if facts.problem else (f"{int(100 * analysed)}%", analysed),
            (f"{area:,.{2 if area >= 0.1 else 4}f} {'mm²' if mpp else 'Mpx'}" if area else "", area),
            ("", -1.0) if facts.open_items is None else (str(facts.open_items), float(facts.open_items)),
            *((score_in_words(*each), float(each[1][-1])) if each else ("", -1.0) for each in (score, held_out)),
        ]

    def _load(self, record: SlideRecord, rests_on: tuple[Project, Card | None]) -> None:
        with suppress(RuntimeError):  # the window has closed
            try:
                facts = facts_of(rests_on[0], record, rests_on[1])
            except WsitxError as error:
                facts = SlideFacts(0, None, problem=str(error))
            self._read.emit(record.key, facts if rests_on == self._rests_on else None)

    def _keep(self, key: str, facts: SlideFacts | None) -> None:
        self._reading.discard(key)
        if facts:
            self._facts[key] = facts
        self._repaint(key)

    def _repaint(self, key: str | None = None, columns: Collection[int] = _READ_ONLY) -> None:
        """Qt empties an open editor whose cell is said to have changed, so those cells are left out by default."""
        if rows := [row for row, each in enumerate(self.records) if key in (None, each.key)]:
            for column in columns:
                self.dataChanged.emit(self.index(rows[0], column), self.index(rows[-1], column))
