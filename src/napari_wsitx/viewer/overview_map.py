"""A small picture of the whole slide in the corner of the canvas, which shows and moves the view."""

from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPixmap
from qtpy.QtWidgets import QWidget

from napari_wsitx.frame import Window
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.pixmaps import pixmap_of

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

_SIDE, _MARGIN = 170, 8


class OverviewMap(QWidget):
    def __init__(self, session: "Session") -> None:
        super().__init__(canvas := napari_internals.canvas_widget(session.viewer))
        self._session, slide = session, session.slide
        self._step = max(slide.width, slide.height) / _SIDE
        self._window = Window.covering(slide.frame.bounds, self._step)
        self._picture: QPixmap | None = None
        self.setFixedSize(self._window.width, self._window.height)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        canvas.installEventFilter(self)
        coarsest = slide.level_windows[-1]
        session.tasks.start(
            "Drawing the overview",
            lambda progress: self._window.sampled(slide.picture(coarsest), coarsest),
            self._keep,
            uses_model=False,
        )

    def follow_view(self) -> None:
        """It hides while all of the slide is in view anyway."""
        (left, top, right, bottom), slide = self._session.view, self._session.slide
        is_cut = right - left < 0.9 * slide.width or bottom - top < 0.9 * slide.height
        self.move(self.parent().width() - self.width() - _MARGIN, _MARGIN)
        self.setVisible(is_cut and self._picture is not None)
        self.update()

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.follow_view()
        return False

    def paintEvent(self, event: object) -> None:
        left, top, right, bottom = np.divide(self._session.view, self._step).tolist()
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._picture)
            painter.setPen(QColor("grey"))
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
            painter.setPen(QPen(QColor("#003CFF"), 2))
            painter.drawRect(QRectF(left, top, max(right - left, 3), max(bottom - top, 3)))

    def mousePressEvent(self, event: Any) -> None:
        x, y = np.clip((event.position().x(), event.position().y()), 0, (self.width(), self.height())) * self._step
        self._session.placement.centre_on(self._session.viewer, x, y)

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)

    def mouseReleaseEvent(self, event: Any) -> None:
        event.accept()  # or the canvas below would take it for the end of a stroke

    def _keep(self, pixels: np.ndarray) -> None:
        self._picture = pixmap_of(pixels)
        self.follow_view()
