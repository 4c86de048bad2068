"""The brush, eraser, fill and polygon tools, driven by the canvas's Qt mouse events.

napari's layer supplies only the settings: mode, selected label and brush size. Its own tools never see a press, so
editing does not depend on which of its methods they call. Reading Qt's events also keeps every mouse move: vispy and
napari drop those that queue up while the window is busy, which would store a curve as a straight line.
"""

from collections.abc import Callable
from typing import Any, Protocol

from napari import Viewer
from napari.layers import Labels
from qtpy.QtCore import QCoreApplication, QEvent, QObject, Qt
from shapely import Geometry

from napari_wsitx.errors import WsitxError
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.placement import Placement
from napari_wsitx.viewer.tools.gestures import Gesture, Loop, Point, PolygonOutline, Stroke
from napari_wsitx.viewer.tools.preview import GesturePreview

_PAINT_MODES = ("paint", "erase", "fill", "polygon")
_LEFT_BUTTON = Qt.MouseButton.LeftButton
_RIGHT_BUTTON = Qt.MouseButton.RightButton


class PaintTarget(Protocol):
    """The storage behind a Labels layer. Geometry is in level-0 pixels, and the label value 0 erases."""

    def get_brush_diameter(self) -> float: ...

    def paint_area(self, area: Geometry, value: int) -> None: ...

    def fill_region(self, point: Point, value: int) -> None: ...

    def undo(self) -> None: ...

    def redo(self) -> None: ...


class PaintTool(QObject):
    """Edits `target` while `layer` is the active layer and is in one of the paint modes."""

    def __init__(
        self,
        viewer: Viewer,
        placement: Placement,
        layer: Labels,
        target: PaintTarget,
        report_error: Callable[[Exception], None],
    ) -> None:
        canvas = napari_internals.canvas_widget(viewer)
        super().__init__(canvas)
        self._viewer = viewer
        self._placement = placement
        self._layer = layer
        self._target = target
        self._report_error = report_error
        self._gesture: Gesture | None = None
        self._gesture_mode = ""
        self._cursor_point: Point = (0, 0)
        self._consumed_buttons: set[Qt.MouseButton] = set()
        self._preview = GesturePreview(viewer, placement)
        QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_CompressHighFrequencyEvents, False)
        canvas.installEventFilter(self)
        layer.bind_key("Enter", lambda layer: self._finish_gesture(), overwrite=True)
        layer.bind_key("Escape", lambda layer: self._set_gesture(None), overwrite=True)
        layer.bind_key("Control-Z", lambda layer: self.undo(), overwrite=True)
        layer.bind_key("Control-Shift-Z", lambda layer: self.redo(), overwrite=True)
        layer.events.mode.connect(self._on_mode_change)

    def close(self) -> None:
        """Store an unfinished stroke or polygon, and stop handling events."""
        self._layer.events.mode.disconnect(self._on_mode_change)
        if not isinstance(self._gesture, Loop):
            self._finish_gesture()
        self.parent().removeEventFilter(self)
        self._layer.keymap.clear()
        self._preview.hide()
        self._preview.deleteLater()
        self.deleteLater()

    def undo(self) -> None:
        """Undo the last step of an unfinished gesture, or else the target's last edit."""
        if isinstance(self._gesture, PolygonOutline):
            self._remove_last_vertex()
        elif self._gesture is not None:
            self._set_gesture(None)
        else:
            self._target.undo()

    def redo(self) -> None:
        """Redo the target's last undone edit."""
        self._target.redo()

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        event_type = event.type()
        if event_type in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick):
            return self._on_press(event)
        if event_type == QEvent.Type.MouseButtonRelease:
            return self._on_release(event)
        if event_type == QEvent.Type.MouseMove and self._gesture is not None:
            self._on_move(event)
        return False  # napari still needs the moves, for its brush cursor and status bar

    def _on_mode_change(self) -> None:
        """Choosing another tool stores a polygon and cancels a loop. Panning leaves both as they are."""
        if self._layer.mode in ("pan_zoom", self._gesture_mode) or self._is_dragging():
            return
        if isinstance(self._gesture, Loop):
            self._set_gesture(None)
        self._finish_gesture()

    def _on_press(self, event: Any) -> bool:
        if not self._is_active():
            return False
        self._consumed_buttons.add(event.button())
        if self._viewer.dims.ndisplay != 2:
            self._report_error(WsitxError("Painting needs the 2D view. Switch back from 3D."))
            return True
        self._cursor_point = self._get_slide_point(event)
        self._gesture_mode = self._layer.mode
        if isinstance(self._gesture, Stroke):
            # This closes a loop, or stores a stroke whose release event was lost.
            self._finish_gesture()
        elif self._layer.mode == "polygon":
            self._on_polygon_click(event)
        elif self._layer.mode == "fill":
            if event.button() == _LEFT_BUTTON:
                self._target.fill_region(self._cursor_point, self._layer.selected_label)
        elif self._layer.cursor != "circle_frozen":  # frozen while Alt resizes the brush
            self._start_stroke(event.button())
        return True

    def _on_move(self, event: Any) -> None:
        if self._is_dragging() and not event.buttons() & _LEFT_BUTTON:
            self._finish_gesture()  # another window received the release event
            return
        self._cursor_point = self._get_slide_point(event)
        if isinstance(self._gesture, Loop):
            if self._is_active() and self._gesture.add_point(self._cursor_point):
                self._finish_gesture()
        elif isinstance(self._gesture, Stroke):
            self._gesture.points.append(self._cursor_point)
        self._set_gesture(self._gesture)

    def _on_release(self, event: Any) -> bool:
        if event.button() not in self._consumed_buttons:
            return False
        self._consumed_buttons.remove(event.button())
        if self._gesture is not None and self._is_dragging() and event.button() == _LEFT_BUTTON:
            self._gesture.points.append(self._get_slide_point(event))
            self._finish_gesture()
        return True

    def _on_polygon_click(self, event: Any) -> None:
        if event.button() == _RIGHT_BUTTON:
            self._remove_last_vertex()
        elif event.button() != _LEFT_BUTTON:
            return
        elif event.type() == QEvent.Type.MouseButtonDblClick:
            self._finish_gesture()
        else:
            previous_points = self._gesture.points if self._gesture else []
            self._set_gesture(PolygonOutline([*previous_points, self._cursor_point], self._layer.selected_label))

    def _start_stroke(self, button: Qt.MouseButton) -> None:
        if button not in (_LEFT_BUTTON, _RIGHT_BUTTON):
            return
        stroke_type = Loop if button == _RIGHT_BUTTON else Stroke
        value = 0 if self._layer.mode == "erase" else self._layer.selected_label
        diameter = self._target.get_brush_diameter()
        screen_pixel_size = self._placement.screen_pixel(self._viewer)
        self._set_gesture(stroke_type([self._cursor_point], value, diameter, screen_pixel_size))

    def _finish_gesture(self) -> None:
        gesture = self._gesture
        if gesture is None:
            return
        self._set_gesture(None)
        # The class of a polygon may be chosen after its first vertices.
        value = self._layer.selected_label if isinstance(gesture, PolygonOutline) else gesture.value
        area = gesture.to_geometry()
        if not area.is_empty:
            self._target.paint_area(area, value)

    def _remove_last_vertex(self) -> None:
        if self._gesture is not None:
            self._gesture.points.pop()
            self._set_gesture(self._gesture if self._gesture.points else None)

    def _set_gesture(self, gesture: Gesture | None) -> None:
        self._gesture = gesture
        if gesture is None:
            self._preview.hide()
        else:
            self._preview.show_gesture(gesture, self._layer, self._cursor_point)

    def _is_active(self) -> bool:
        return self._viewer.layers.selection.active is self._layer and self._layer.mode in _PAINT_MODES

    def _is_dragging(self) -> bool:
        return isinstance(self._gesture, Stroke) and not isinstance(self._gesture, Loop)

    def _get_slide_point(self, event: Any) -> Point:
        position = event.position()
        x, y = self._placement.canvas_to_slide(self._viewer, position.x(), position.y()).tolist()
        return x, y
