"""Small widgets that several panels use."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QComboBox, QLabel

from napari_wsitx.classes import Color


class Choice(QComboBox):
    def __init__(self, tip: str) -> None:
        super().__init__(toolTip=tip)
        self._options: Sequence[tuple[str, Any]] = ()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    @property
    def value(self) -> Any:
        return self._options[self.currentIndex()][1] if self.currentIndex() >= 0 else None

    def offer(self, options: Sequence[tuple[str, Any]], chosen: Any) -> None:
        """Each option is its text and its value. With `chosen` not among them, the first is."""
        if list(options) != list(self._options):
            self._options = list(options)
            self.clear()
            self.addItems([text for text, _ in options])
        values = [value for _, value in options]
        self.setCurrentIndex(values.index(chosen) if chosen in values else min(0, len(values) - 1))

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # scrolling the dock must not switch slides or models


class Text(QLabel):
    """Shows users' names as they are, never as markup, and takes no room while empty."""

    def __init__(self, text: str = "") -> None:
        super().__init__(wordWrap=True)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setMinimumWidth(1)
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(text)
        if self.parent() or not text:
            self.setVisible(bool(text))


def swatch(color: Color) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(*color))
    return QIcon(pixmap)
