"""The project's slides in a table, and the model that learns from their labels."""

from collections import Counter
from pathlib import Path

from qtpy.QtCore import QModelIndex, QSize, QSortFilterProxyModel, Qt, QTimer
from qtpy.QtWidgets import QAbstractItemView, QFileDialog, QHeaderView, QInputDialog, QTableView

from napari_wsitx.analysis.slide_facts import THUMBNAIL_SIDE
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.models.mil.pooling import POOLINGS
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.viewer.cohort import SCORING, TRAINING
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.windows.side_window import SideWindow
from napari_wsitx.viewer.windows.slide_rows import SORT_ROLE, SlideRows
from napari_wsitx.viewer.workspace import Workspace

_REFRESH_MS = 3000


class SlideTable(SideWindow):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Slides", workspace)
        self.model, cohort = SlideRows(workspace), workspace.cohort
        self._sorted = QSortFilterProxyModel(self, sortRole=SORT_ROLE, dynamicSortFilter=False)
        self._sorted.setSourceModel(self.model)
        self.view = view = QTableView(iconSize=QSize(THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        view.setModel(self._sorted)
        view.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        view.setSortingEnabled(True)
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.verticalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(THUMBNAIL_SIDE + 4)
        view.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        view.doubleClicked.connect(self._open)
        self.label = self.button("Label selected…", "Give the selected slides one label.", self._label_selected)
        self.load = self.button(
            "Load labels…", "A CSV with `slide` or `path`, `label`, and optionally `patient`.", self._ask_table
        )
        self.undo = self.button(
            "Undo", "Take back the last change of slide labels.", lambda: workspace.project.slide_labels.undo()
        )
        self.redo = self.button("Redo", "Make that change again.", lambda: workspace.project.slide_labels.redo())
        self.relink = self.button(
            "Relink…", "Attach the selected slide's labels to another copy of its file.", self._relink_selected
        )
        self.remove = self.button(
            "Remove",
            "Leave the selected slides out of the project. Opening one again brings its labels back.",
            self._remove_selected,
        )
        self.pooling = self.choice("How tiles make a slide's score. Certainty pooling suits little evidence.")
        self.pooling.offer([(f"{name} pooling", name) for name in POOLINGS], None)
        self.train = self.button(
            "Train slide model", "It encodes all labelled slides first.", lambda: cohort.train(self.pooling.value)
        )
        self.score = self.button("Score all", "Score the slides that have no score yet.", cohort.score_all)
        self.other = self.button("Use another…", "A slide model from a folder.", self._ask_model)
        self.summary = Text()
        self.add_row(view)
        self.add_row(self.label, self.load, self.undo, self.redo, self.relink, self.remove)
        self.add_row(self.train, self.pooling, self.score, self.other)
        self.add_row(self.summary)
        self.add_row(self.message)
        self.resize(1040, 620)
        timer = QTimer(self, interval=_REFRESH_MS)
        timer.timeout.connect(self._follow_work)
        timer.start()

    def showEvent(self, event: object) -> None:
        self.model.read_again()

    def refresh(self) -> None:
        self.model.refresh()
        model, running = self.workspace.cohort.model, self.workspace.tasks.running
        labels = {key: own.label for key, own in self.model.labels.items() if own.label}
        counts = Counter(labels.values())
        self.train.setEnabled(len(counts) > 1 and TRAINING not in running)
        self.score.setEnabled(model is not None and SCORING not in running)
        words = [", ".join(f"{count} {name}" for name, count in sorted(counts.items())) + "."] if counts else []
        if len(counts) < 2:
            words.append("To train, label slides of at least two classes.")
        if model and "held_out_auroc" in (scores := model[1].scores):
            value, low, high = (scores[f"held_out_auroc{end}"] for end in ("", "_low", "_high"))
            words.append(f"Cross-validated AUROC {value:.2f} (95%: {low:.2f} to {high:.2f}).")
        if model and model[1].trained_on.slides and model[1].trained_on.slides != labels:
            words.append("The labels have changed since: train again.")
        words += [f"{running[key].stage}…" for key in (TRAINING, SCORING) if key in running]
        self.summary.setText(" ".join(words))

    def _follow_work(self) -> None:
        if self.isVisible():
            self.refresh()
            if session := self.workspace.session:
                self.model.read_again(None if TRAINING in self.workspace.tasks.running else session.slide.key)

    def _open(self, index: QModelIndex) -> None:
        if not index.flags() & Qt.ItemFlag.ItemIsEditable:
            self.workspace.opener.open([self.model.records[self._sorted.mapToSource(index).row()]])

    def _get_selected_records(self) -> list[SlideRecord]:
        indices = self.view.selectionModel().selectedRows()
        if not indices:
            raise WsitxError("Select some rows first.")
        return [self.model.records[self._sorted.mapToSource(index).row()] for index in indices]

    def _relink_selected(self) -> None:
        record, *other_records = self._get_selected_records()
        if other_records:
            raise WsitxError("Select one row to relink.")
        file_name, _ = QFileDialog.getOpenFileName(self, f"Choose the file of {record.path.name}")
        if file_name:
            project = self.workspace.project
            self.workspace.tasks.start(
                f"Relinking {record.path.name}",
                lambda progress: project.relink_slide(record, file_name),
                lambda slide: self.workspace.opener.open([slide]),
                uses_model=False,
                lasting=True,
            )

    def _remove_selected(self) -> None:
        records = self._get_selected_records()
        self.workspace.remove_slides(records)
        names = some([record.path.name for record in records])
        self.workspace.tell(f"Removed {names}. Opening a slide again brings its labels back.")

    def _label_selected(self) -> None:
        chosen = self._get_selected_records()
        known = sorted({own.label for own in self.model.labels.values()})
        text, accepted = QInputDialog.getItem(self, "Label", f"The label of {len(chosen)} slides:", known)
        if accepted:
            self.workspace.project.slide_labels.set(chosen, text)

    def _ask_table(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Load slide labels", "", "CSV (*.csv *.tsv *.txt)")[0]:
            count = self.workspace.project.slide_labels.load(name)
            self.workspace.tell(f"Labelled {count} slides. Undo takes that back.", add=True)

    def _ask_model(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a slide model's folder"):
            self.workspace.cohort.use(Path(folder))
