"""A window for reviewing a folder or table of tiles."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QListView, QPushButton, QVBoxLayout, QWidget

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.review.item import ListName
from napari_wsitx.learning.review.queue import Ledger
from napari_wsitx.progress import Progress
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.dock.controls import Choice
from napari_wsitx.viewer.dock.status import Status
from napari_wsitx.viewer.review import steps
from napari_wsitx.viewer.review.controller import Find, Review
from napari_wsitx.viewer.review.thumbnails import Thumbnails
from napari_wsitx.viewer.review.widgets import LISTS, DecisionButtons, ItemDetail, ItemList
from napari_wsitx.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_wsitx.learning.review.on_files import FileReview

_TILE = 128


class Gallery(QWidget):
    def __init__(self, workspace: Workspace, data: Path) -> None:
        super().__init__(napari_internals.main_window(workspace.viewer), Qt.WindowType.Window)
        self.setWindowTitle(f"Review {data.name}")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace, self._project, self._data = workspace, workspace.project, data
        self._files: FileReview | None = None
        self.review = review = Review(workspace.tasks)
        self._thumbnails = Thumbnails()
        self.items = ItemList(self._thumbnails, _TILE, lambda item: review.move(lambda queue: queue.select(item)))
        self.items.setViewMode(QListView.ViewMode.IconMode)
        self.items.setResizeMode(QListView.ResizeMode.Adjust)
        self.items.setMovement(QListView.Movement.Static)
        self.items.setGridSize(QSize(_TILE + 14, _TILE + 50))
        self.detail = ItemDetail(self._thumbnails, 60)
        self.buttons = DecisionButtons(review.decide, review.move)
        self.which = Choice("Which tiles to go through.")
        self.which.offer(LISTS, None)
        self.which.activated.connect(lambda: self._find(self.which.value))
        self.export = QPushButton("Export corrected…", toolTip="A CSV of the tiles with your corrections.")
        self.export.clicked.connect(self._ask_export)
        self.status = Status(workspace)

        side = QWidget()
        side.setFixedWidth(340)
        column = QVBoxLayout(side)
        for widget in (self.which, self.buttons, self.detail):
            column.addWidget(widget)
        column.addStretch()
        column.addWidget(self.export)
        column.addWidget(self.status)
        row = QHBoxLayout(self)
        row.addWidget(self.items, 1)
        row.addWidget(side)
        self.resize(1120, 660)

        for run, keyed in ((review.decide, steps.DECISIONS | steps.PICKS | steps.HISTORY), (review.move, steps.MOVES)):
            for key, step in keyed.items():
                shortcut = QShortcut(QKeySequence(key.replace("Control", "Ctrl").replace("-", "+")), self)
                shortcut.setAutoRepeat(False)
                shortcut.activated.connect(partial(run, step))
        review.changed.connect(self._refresh)
        review.said.connect(workspace.tell)
        self._find("doubtful")

    def closeEvent(self, event: Any) -> None:
        self.review.end()

    def _find(self, which: ListName) -> None:
        compute = self._workspace.compute

        def prepare(progress: Progress) -> tuple[Ledger, Find]:
            from napari_wsitx.learning.review.on_files import FileReview

            self._files = files = self._files or FileReview(
                self._project, self._data, compute.runtime(), compute.seed, progress
            )
            return files, partial(files.find, which)

        self.review.begin(prepare, lambda: None)

    def _refresh(self) -> None:
        for widget in (self.items, self.detail, self.buttons):
            widget.show_queue(self.review.queue)
        self.export.setEnabled(self._files is not None)

    def _ask_export(self) -> None:
        name, _ = QFileDialog.getSaveFileName(
            self, "Export corrected labels", f"{self._data.stem}-corrected.csv", "CSV (*.csv)"
        )
        if name and self._files:
            try:
                excluded = self._files.export(name, overwrite=True)  # the dialog has asked
                self._workspace.tell(
                    f"Exported to {name}, without {excluded} excluded tiles." if excluded else f"Exported to {name}."
                )
            except WsitxError as error:
                self._workspace.report(error)
