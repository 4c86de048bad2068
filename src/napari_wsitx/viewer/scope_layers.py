"""The layers on which users say where models should look: the tissue mask, and a region."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from napari.layers import Labels, Shapes
from scipy import ndimage

from napari_wsitx.analysis.tissue import tissue_of
from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.labels.pieces import without_holes
from napari_wsitx.labels.tracing import outlines
from napari_wsitx.slides.tissue import TissueMask, mask_window
from napari_wsitx.viewer.colors import show_classes
from napari_wsitx.viewer.pixel_guard import PixelGuard
from napari_wsitx.viewer.tools.gestures import Point
from napari_wsitx.viewer.tools.paint import PaintTool

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

_TISSUE = TissueClass(1, "tissue", (86, 180, 233))
_BRUSH = 30  # screen pixels


class TissueLayer:
    """The tissue mask's layer, and its `PaintTarget`. Each stroke is stored as a correction of the mask."""

    def __init__(self, session: "Session") -> None:
        self._session, self._scope = session, session.project.scope(session.slide)
        self._window = mask_window(session.slide)
        self._pixel_guard: PixelGuard | None = None
        self.paint_tool: PaintTool | None = None
        self.layer: Labels | None = None

    @property
    def is_on(self) -> bool:
        return self.layer in self._session.viewer.layers or self in self._session.tasks.running

    def show(self) -> None:
        session = self._session
        session.tasks.start(
            "Finding the tissue",
            lambda progress: tissue_of(session.project, session.slide, progress),
            self._add_layer,
            key=self,
            uses_model=False,
        )

    def hide(self) -> None:
        self._session.tasks.cancel(self)
        if self.layer in self._session.viewer.layers:
            self._session.viewer.layers.remove(self.layer)

    def close(self) -> None:
        """Stop handling the canvas's events."""
        paint_tool, self.paint_tool = self.paint_tool, None
        if paint_tool is not None:
            paint_tool.close()

    def get_brush_diameter(self) -> float:
        """Return the brush's diameter in level-0 pixels."""
        assert self.layer
        return self.layer.brush_size * self._window.step

    def paint_area(self, area: shapely.Geometry, value: int) -> None:
        """Mark `area` as tissue, or as glass if `value` is 0."""
        if value:
            self._apply_edit(lambda: self._scope.correct_tissue(add=area))
        else:
            self._apply_edit(lambda: self._scope.correct_tissue(remove=area))

    def fill_region(self, point: Point, value: int) -> None:
        """Mark the connected tissue or glass at `point` as tissue, or as glass if `value` is 0."""
        assert self._pixel_guard
        pixels = self._pixel_guard.stored_pixels
        column, row = (int(coordinate // self._window.step) for coordinate in point)
        is_on_slide = 0 <= row < self._window.height and 0 <= column < self._window.width
        if not is_on_slide or bool(pixels[row, column]) == bool(value):
            return
        components, _ = ndimage.label(pixels == pixels[row, column])
        region_mask = components == components[row, column]
        self.paint_area(outlines(region_mask.view(np.uint8), self._window)[1], value)

    def undo(self) -> None:
        self._apply_edit(self._scope.undo)

    def redo(self) -> None:
        self._apply_edit(self._scope.redo)

    def _add_layer(self, mask: TissueMask) -> None:
        self.close()
        session = self._session
        layer = Labels(mask.cells.astype(np.uint8), name="tissue", opacity=0.4, **session.placement.of(mask.window))
        show_classes(layer, [_TISSUE])
        self.layer = layer
        self._pixel_guard = PixelGuard(layer, session.workspace.report)
        self.paint_tool = PaintTool(session.viewer, session.placement, layer, self, session.workspace.report)
        session.viewer.add_layer(layer)
        layer.brush_size = max(round(_BRUSH * session.placement.screen_pixel(session.viewer) / mask.window.step), 1)
        layer.mode = "paint"
        session.workspace.tell("Paint to add tissue, and erase to take some out. Each stroke is stored.")

    def _apply_edit(self, edit: Callable[[], None]) -> None:
        session = self._session
        try:
            edit()
        except WsitxError as error:
            session.workspace.report(error)
        assert self._pixel_guard
        self._pixel_guard.update_pixels(np.s_[:, :], tissue_of(session.project, session.slide).cells)
        session.models.run_again()


class RegionLayer:
    """Its shapes together are the region. Deleting the layer only hides it."""

    def __init__(self, session: "Session") -> None:
        self._session, self._scope = session, session.project.scope(session.slide)
        self.layer: Shapes | None = None
        if (region := self._scope.region) is not None:
            self._put(region)

    @property
    def is_on(self) -> bool:
        return self.layer in self._session.viewer.layers or self._scope.region is not None

    def draw(self) -> None:
        layer = self._put(shapely.Polygon())
        self._session.viewer.layers.selection.active = layer
        layer.mode = "add_polygon_lasso"
        self._session.workspace.tell("Drag around the part that models should keep to.")

    def clear(self) -> None:
        self._store(None)
        if self.layer in self._session.viewer.layers:
            self._session.viewer.layers.remove(self.layer)

    def _put(self, region: shapely.Geometry) -> Shapes:
        session = self._session
        rings = [shapely.get_coordinates(part.exterior)[:-1, ::-1] - 0.5 for part in without_holes(region) if part.area]
        self.layer = layer = Shapes(
            rings or None,
            ndim=2,
            shape_type="polygon",
            name="region",
            edge_color="#0072B2",
            face_color="transparent",
            edge_width=3 * session.placement.screen_pixel(session.viewer),
            **session.placement.of(session.slide.frame.window()),
        )
        layer.events.data.connect(self._on_data)
        session.viewer.add_layer(layer)
        return layer

    def _on_data(self, event: Any) -> None:
        if event.action in ("added", "changed", "removed"):
            assert self.layer
            areas = map(_area, self.layer.data, self.layer.shape_type)
            self._store(shapely.union_all(list(areas)) or None)

    def _store(self, region: shapely.Geometry | None) -> None:
        try:
            self._scope.region = region
        except WsitxError as error:
            self._session.workspace.report(error)
        self._session.workspace.later(self._session.models.run_again)


def _area(vertices: np.ndarray, kind: str) -> shapely.Geometry:
    points = vertices[:, ::-1] + 0.5
    if kind == "ellipse":  # given by the corners of its box
        axes = np.array([points[1] - points[0], points[3] - points[0]]) / 2
        return shapely.transform(shapely.Point(0, 0).buffer(1), lambda circle: circle @ axes + points.mean(axis=0))
    return polygonal(shapely.Polygon(points)) if len(points) > 2 else shapely.Polygon()
