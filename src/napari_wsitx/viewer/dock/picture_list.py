"""A gallery of places or image files."""

import html
from collections.abc import Callable, Sequence

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_wsitx.learning.review.item import Picture
from napari_wsitx.viewer.review.thumbnails import Thumbnails


class PictureList(QListWidget):
    def __init__(self, size: int, clicked: Callable[[int], None], rows_shown: int | None = None) -> None:
        super().__init__(iconSize=QSize(size, size), gridSize=QSize(size + 8, size + 22))
        self.setViewMode(QListWidget.ViewMode.IconMode)
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.setMovement(QListWidget.Movement.Static)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        if rows_shown:
            self.setFixedHeight(rows_shown * (size + 22) + 6)
        self._entries: Sequence[tuple[Picture, str]] = ()
        self._thumbnails = Thumbnails()
        self._thumbnails.ready.connect(self._show_pictures)
        self.itemClicked.connect(lambda item: clicked(self.row(item)))

    def offer(self, entries: Sequence[tuple[Picture, str]], chosen: int = -1) -> None:
        """Each picture with its caption."""
        if entries != self._entries:
            self._entries = entries
            self.clear()
            for picture, caption in entries:
                QListWidgetItem(caption, self).setToolTip(f"<p>{html.escape(picture.source_name)}</p>")
            self._show_pictures()
        if chosen >= 0:
            self.setCurrentRow(chosen)

    def _show_pictures(self) -> None:
        for row, (picture, _) in enumerate(self._entries):
            icon = QIcon(pixmap := self._thumbnails.get(picture, self.iconSize().width()))
            icon.addPixmap(pixmap, QIcon.Mode.Selected)  # Qt would tint it, which falsifies the stain
            self.item(row).setIcon(icon)
