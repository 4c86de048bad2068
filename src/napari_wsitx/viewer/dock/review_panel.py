"""Going through doubted labels, places worth labelling, and a second reader's differences."""

from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QMenu, QPushButton

from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.dialogs import ask_annotation_file
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.review.gallery import Gallery
from napari_wsitx.viewer.review.thumbnails import Thumbnails
from napari_wsitx.viewer.review.widgets import LISTS, DecisionButtons, ItemDetail, ItemList
from napari_wsitx.viewer.workspace import Workspace

_ALL = "all"
_HINT = "Review leads you from place to place. Nothing changes until you decide."


class ReviewPanel(Panel):
    began = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        canvas, self._thumbnails = workspace.review, Thumbnails()
        self._showing = False
        self.which = self.choice("What to go through.")
        self.which.offer(LISTS, None)
        self.scope = self.choice("Where to look.")
        self._together: tuple[str, ...] = ()
        self.start = self.button("Review", "Asks a classifier about each place that it has not seen.", self._find)
        self.compare = self.button(
            "Second reader…", "Compare another reader's annotations with these labels.", self._ask_second_reader
        )
        self.tiles = QPushButton("Tile set", toolTip="Review image files in a gallery, with no slide.")
        menu = QMenu(self)
        self.tile_folder = menu.addAction(
            "Folder of class folders…",
            self.guarded(lambda: self._open_gallery(QFileDialog.getExistingDirectory(self, "Review tiles"))),
        )
        self.tile_table = menu.addAction(
            "CSV with path and label…",
            self.guarded(
                lambda: self._open_gallery(
                    QFileDialog.getOpenFileName(self, "Review tiles", "", "CSV (*.csv *.tsv)")[0]
                )
            ),
        )
        self.tiles.setMenu(menu)
        self.gallery: Gallery | None = None
        self.hint, self.agreement = Text(), Text()
        self.items = ItemList(self._thumbnails, 44, canvas.select)
        self.items.setFixedHeight(100)
        self.buttons = DecisionButtons(canvas.decide, canvas.move)
        self.detail = ItemDetail(self._thumbnails, 44)
        self.done = self.button("Done", "End this review. Its decisions stay.", canvas.end)
        self.add_row(self.which, self.scope)
        self.add_row(self.start, self.compare, self.tiles, self.done)
        for widget in (self.hint, self.agreement, self.buttons, self.detail, self.items):
            self.add_row(widget)

    def refresh(self) -> None:
        canvas = self.workspace.review
        queue, has_slide = canvas.review.queue, self.workspace.session is not None
        self._offer_scopes()
        self.start.setEnabled(has_slide and not self.workspace.importer.busy)
        self.hint.setText("" if queue else _HINT if has_slide else "Open a slide, or review a tile set.")
        self.done.setVisible(queue is not None)
        for other in (self.compare, self.tiles):
            other.setVisible(queue is None)
        self.compare.setEnabled(has_slide)
        self.agreement.setText(
            "\n".join(
                f"{name}: Dice {each.dice:.2f}, kappa {each.kappa:.2f}" for name, each in canvas.agreement.items()
            )
        )
        self.items.setVisible(bool(queue and queue.items))
        for widget in (self.items, self.buttons, self.detail):
            widget.show_queue(queue)
        was_showing, self._showing = self._showing, canvas.outline is not None
        if self._showing and not was_showing:
            self.began.emit()

    def _offer_scopes(self) -> None:
        """Slides that were opened together are one study, which the whole project need not be."""
        session, keys = self.workspace.session, tuple(self.workspace.opened_together)
        together = keys if session and session.slide.key in keys else ()
        options = [
            *[(f"on these {len(keys)} slides", together)] * bool(together),
            ("on this slide", ()),
            ("in the project", _ALL),
        ]
        is_as_chosen = together == self._together or self.scope.value == _ALL
        self.scope.offer(options, self.scope.value if is_as_chosen else None)
        self._together = together

    def _find(self) -> None:
        keys = [each.key for each in self.workspace.project.slides()] if self.scope.value == _ALL else self.scope.value
        self.workspace.review.find(self.session, self.which.value, keys)

    def _ask_second_reader(self) -> None:
        if file := ask_annotation_file(self, "A second reader's annotations"):
            self.workspace.review.compare(self.session, file)

    def _open_gallery(self, name: str) -> None:
        if name:
            self.gallery = Gallery(self.workspace, Path(name))
            self.gallery.show()
