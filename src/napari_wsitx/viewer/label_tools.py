"""Applies the paint tools' geometry to a slide's label store.

The store gets each tool's footprint, not a difference of pixels, which would miss detail too fine for the zoom.
"""

from collections.abc import Callable

import shapely
from shapely import Geometry

from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds
from napari_wsitx.labels.regions import area_of, class_at, parts_touching, whole_region
from napari_wsitx.labels.store import LabelStore
from napari_wsitx.viewer.label_layer import LabelLayer
from napari_wsitx.viewer.tools.gestures import Point


class LabelTools:
    """The `PaintTarget` of the labels layer."""

    def __init__(
        self,
        store: LabelStore,
        label_layer: LabelLayer,
        get_view: Callable[[], Bounds],
        on_edited: Callable[[Bounds | None], None],
        report_error: Callable[[Exception], None],
        show_message: Callable[[str], None],
    ) -> None:
        self.instead_of_painting: Callable[[Geometry], None] | None = None
        self._store = store
        self._label_layer = label_layer
        self._layer = label_layer.layer
        self._get_view = get_view
        self._on_edited = on_edited
        self._report_error = report_error
        self._show_message = show_message

    def get_brush_diameter(self) -> float:
        """Return the brush's diameter in level-0 pixels."""
        self._label_layer.follow_view()  # straight after a zoom, the layer still has its previous scale
        return self._layer.brush_size * self._label_layer.window.step

    def paint_area(self, area: Geometry, value: int) -> None:
        """Give `area` the class of the label `value`, or erase it if `value` is 0."""
        if not (area & shapely.box(*self._store.frame.bounds)).area and value:
            return
        self._show_message("")
        self._apply_edit(lambda: self._store_area(area, value), area.bounds)

    def fill_region(self, point: Point, value: int) -> None:
        """Fill the labeled region at `point` however far it extends, or unlabeled space as far as it is in view."""
        seed = shapely.Point(point)
        if not shapely.box(*self._store.frame.bounds).contains(seed):
            return
        current_name = class_at(self._store, seed)
        is_new_class = value != 0 and self._get_class_name(value) is None
        if current_name == self._get_class_name(value) and not is_new_class:
            return
        if not self._layer.contiguous:
            area = area_of(self._store, current_name, self._get_view())
        elif current_name is None:
            area = parts_touching(area_of(self._store, None, self._get_view()), seed)
        else:
            area = whole_region(self._store, current_name, seed)
        if not area.is_empty:
            self.paint_area(area, value)

    def undo(self) -> None:
        """Undo the last edit and name it, as it may be out of view, or a whole import."""

        def undo_edit() -> None:
            action = self._store.undo()
            if action:
                self._show_message(f"Took back: {action}. Redo brings it back.")
            else:
                self._show_message("There is nothing to undo on this slide.")

        self._apply_edit(undo_edit, None)

    def redo(self) -> None:
        """Redo the last undone edit and name it."""

        def redo_edit() -> None:
            action = self._store.redo()
            self._show_message(f"Brought back: {action}." if action else "There is nothing to redo on this slide.")

        self._apply_edit(redo_edit, None)

    def _store_area(self, area: Geometry, value: int) -> None:
        preserve_labels = self._layer.preserve_labels
        if not value:
            self._store.erase(area, self._get_class_name(self._layer.selected_label) if preserve_labels else None)
        elif self.instead_of_painting:
            self.instead_of_painting(area)
        else:
            class_name = self._get_class_name(value) or self._add_unnamed_class()
            self._store.paint(area, class_name, keep_existing=preserve_labels)

    def _apply_edit(self, edit: Callable[[], None], bounds: Bounds | None) -> None:
        try:
            edit()
        except WsitxError as error:
            self._report_error(error)
        finally:
            self._on_edited(self._label_layer.pad_bounds(bounds) if bounds else None)

    def _get_class_name(self, value: int) -> str | None:
        classes = self._store.classes.all()
        return next((tissue_class.name for tissue_class in classes if tissue_class.value == value), None)

    def _add_unnamed_class(self) -> str:
        """Create a class for a label value that has none, and return its placeholder name."""
        tissue_class = self._store.classes.add_unnamed()
        self._layer.selected_label = tissue_class.value
        return tissue_class.name
