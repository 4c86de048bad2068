"""A transparent widget over the canvas that draws the unfinished gesture."""

import numpy as np
from napari import Viewer
from napari.layers import Labels
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.placement import Placement
from napari_wsitx.viewer.tools.gestures import Gesture, Loop, Point, PolygonOutline, Stroke

_ERASER_COLOR = QColor(255, 255, 255)
_FILL_OPACITY = 0.55
_VERTEX_RADIUS = 3.5


class GesturePreview(QWidget):
    """The preview is not drawn into the layer, so the layer only ever shows what is stored."""

    def __init__(self, viewer: Viewer, placement: Placement) -> None:
        super().__init__(napari_internals.canvas_widget(viewer))
        self._viewer = viewer
        self._placement = placement
        self._gesture: Gesture | None = None
        self._cursor_point: Point = (0, 0)
        self._color = _ERASER_COLOR
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.hide()

    def show_gesture(self, gesture: Gesture, layer: Labels, cursor_point: Point) -> None:
        """Draw `gesture` in the color that `layer` has for its value, until the widget is hidden."""
        self._gesture = gesture
        self._cursor_point = cursor_point
        if gesture.value:
            red, green, blue, _ = layer.colormap.map(gesture.value).tolist()
            self._color = QColor.fromRgbF(red, green, blue)
        else:
            self._color = _ERASER_COLOR
        self.setGeometry(self.parent().rect())
        self.show()
        self.update()

    def paintEvent(self, event: object) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if isinstance(self._gesture, Stroke):
                self._draw_stroke(painter, self._gesture)
            elif isinstance(self._gesture, PolygonOutline):
                self._draw_polygon(painter, self._gesture)

    def _draw_stroke(self, painter: QPainter, stroke: Stroke) -> None:
        screen_pixel_size = self._placement.screen_pixel(self._viewer)
        positions = self._to_canvas(stroke.points)
        pen = QPen(self._get_fill_color(), stroke.diameter / screen_pixel_size)
        pen.setCapStyle(Qt.PenCapStyle.RoundCap)
        pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
        painter.setPen(pen)
        if len(positions) == 1:
            painter.drawPoint(positions[0])
        else:
            painter.drawPolyline(QPolygonF(positions))
        if isinstance(stroke, Loop):
            radius = stroke.closing_distance / screen_pixel_size
            painter.setPen(QPen(QColor("black"), 1.5))
            painter.drawEllipse(positions[0], radius, radius)

    def _draw_polygon(self, painter: QPainter, outline: PolygonOutline) -> None:
        *vertices, cursor_position = self._to_canvas([*outline.points, self._cursor_point])
        painter.setPen(QPen(self._color, 2))
        painter.setBrush(self._get_fill_color())
        painter.drawPolygon(QPolygonF([*vertices, cursor_position]))
        painter.setPen(QColor("black"))
        painter.setBrush(QColor("white"))
        for vertex in vertices:
            painter.drawEllipse(vertex, _VERTEX_RADIUS, _VERTEX_RADIUS)

    def _get_fill_color(self) -> QColor:
        color = QColor(self._color)
        color.setAlphaF(_FILL_OPACITY)
        return color

    def _to_canvas(self, points: list[Point]) -> list[QPointF]:
        positions = self._placement.slide_to_canvas(self._viewer, np.array(points))
        return [QPointF(x, y) for x, y in positions.tolist()]
