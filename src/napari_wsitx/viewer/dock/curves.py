"""A segmenter's loss and held-out Dice, as it trains."""

from collections.abc import Sequence

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_wsitx.project.cards import Check

_LOSS, _DICE = QColor(230, 159, 0), QColor(0, 158, 115)


class Curves(QWidget):
    def __init__(self) -> None:
        super().__init__(
            visible=False, toolTip="From 0 to 1, over the training time. The ring marks the model that is kept."
        )
        self.setFixedHeight(86)
        self.history: Sequence[Check] = ()
        self._kept_step: float | None = None

    def show_history(self, history: Sequence[Check], kept_step: float | None) -> None:
        self.history, self._kept_step = history, kept_step
        self.setVisible(bool(history))
        self.update()

    def paintEvent(self, event: object) -> None:
        if not self.history:
            return
        painter, line = QPainter(self), self.fontMetrics().height()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        plot = QRectF(self.rect()).adjusted(4, line + 4, -5, -2)
        painter.setPen(QColor(128, 128, 128))
        painter.drawRect(plot)

        def point(check: Check, value: float) -> QPointF:
            return QPointF(plot.left() + check.used * plot.width(), plot.bottom() - min(value, 1) * plot.height())

        losses = [(each, each.loss) for each in self.history]
        scores = [(each, each.dice) for each in self.history if each.dice is not None]
        missing = "no held-out Dice" + " yet" * (self.history[-1].used < 1)
        for name, values, color, side in (
            ("loss", losses, _LOSS, Qt.AlignmentFlag.AlignLeft),
            ("held-out Dice", scores, _DICE, Qt.AlignmentFlag.AlignRight),
        ):
            painter.setPen(QPen(color, 2))
            painter.drawPolyline(points := QPolygonF([point(*pair) for pair in values]))
            painter.drawPoints(points)
            painter.drawText(
                QRectF(plot.left(), 0, plot.width(), line),
                side,
                f"{name} {values[-1][1]:.3f}" if values else missing,
            )
        for check, score in scores:
            radius = 4.0 if check.step == self._kept_step else 1.0
            painter.drawEllipse(point(check, score), radius, radius)
        painter.end()
