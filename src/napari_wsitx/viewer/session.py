"""One slide, open in the window: its layers, and the work that runs on it."""

from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Layer
from qtpy.QtCore import QTimer

from napari_wsitx.analysis.tissue import tissue_of
from napari_wsitx.frame import Bounds
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.guards import guard_against_slow_collection
from napari_wsitx.viewer.label_layer import LabelLayer
from napari_wsitx.viewer.label_tools import LabelTools
from napari_wsitx.viewer.layer_stack import LayerStack
from napari_wsitx.viewer.model_layers import MASK, ModelLayers
from napari_wsitx.viewer.navigation import Navigation
from napari_wsitx.viewer.overlays import Overlays
from napari_wsitx.viewer.overview_map import OverviewMap
from napari_wsitx.viewer.placement import Placement
from napari_wsitx.viewer.region_list import RegionList
from napari_wsitx.viewer.scope_layers import RegionLayer, TissueLayer
from napari_wsitx.viewer.slide_layer import other_channels, read_ahead
from napari_wsitx.viewer.tools.paint import PaintTool
from napari_wsitx.viewer.training import Training

if TYPE_CHECKING:
    from napari_wsitx.viewer.workspace import Workspace

_SETTLE_MS = 40
_REFRESH_MS = 300


class Session:
    def __init__(self, workspace: "Workspace", slide: Slide, slide_layer: Layer) -> None:
        self.workspace, self.slide, self.slide_layer = workspace, slide, slide_layer
        self.viewer = viewer = workspace.viewer
        self.project = project = workspace.project
        self.tasks = tasks = workspace.tasks
        self.compute, self._changed = workspace.compute, workspace.changed.emit
        self.store = project.labels(slide)
        self.placement = Placement(slide.mpp)
        self.view: Bounds = self.placement.view(viewer)
        """What is on the screen, in level-0 pixels. Tasks read it from their threads."""
        self.channel_layers = [viewer.add_image(data, **options) for data, options, _ in other_channels(slide_layer)]
        self.stack = LayerStack(viewer, slide_layer, self._on_stack_change)
        self.models = ModelLayers(self)
        self.training = Training(self)
        self.labels = LabelLayer(viewer, self.store, (str(project.folder), slide.key), tasks)
        self.tools = LabelTools(
            self.store,
            self.labels,
            lambda: self.view,
            self.labels_changed,
            tasks.failed.emit,
            workspace.tell,
        )
        self._paint_tool = PaintTool(viewer, self.placement, self.labels.layer, self.tools, tasks.failed.emit)
        self._version = self.store.journal.version()
        self._outlined = False

        self._settled = QTimer(singleShot=True, interval=_SETTLE_MS)
        self._settled.timeout.connect(self._follow_view)
        self._ticker = QTimer(interval=_REFRESH_MS)
        self._ticker.timeout.connect(self._tick)
        self._ticker.start()
        camera = viewer.scene.camera
        self._view_events = (
            camera.events.center,
            camera.events.zoom,
            viewer.canvas.events.size,
            viewer.dims.events.order,
        )
        for event in self._view_events:
            event.connect(self._on_view_change)
        self.overlays = Overlays(viewer, self.placement)
        self.navigation, self.regions, self.overview = Navigation(self), RegionList(self), OverviewMap(self)
        self.navigation.follow_notes()
        self.tissue, self.region = TissueLayer(self), RegionLayer(self)
        self.show_labels()
        tasks.start("Checking the labels", lambda progress: self.store.rows.verify(), uses_model=False)
        tasks.start("Finding the tissue", lambda progress: tissue_of(project, slide, progress), uses_model=False)
        tasks.start("Keeping the cache to its limit", lambda _: project.cache.trim([slide.key], ()), uses_model=False)

    def close(self) -> None:
        self._paint_tool.close()
        self.tissue.close()
        self._settled.stop()
        self._ticker.stop()
        self.overview.hide()
        self.overview.deleteLater()
        for event in self._view_events:
            event.disconnect(self._on_view_change)
        self.tasks.cancel_all(lasting_too=False)

    @property
    def layers(self) -> list[Layer]:
        own = [
            self.labels.layer,
            self.tissue.layer,
            self.region.layer,
            *self.channel_layers,
            *self.overlays.layers,
            *(each.layer for each in self.stack.all),
            self.slide_layer,
        ]
        return [layer for layer in own if layer in self.viewer.layers]

    @property
    def centre(self) -> np.ndarray:
        """Of the view."""
        return np.reshape(self.view, (2, 2)).mean(0)

    def show_labels(self, mode: str | None = None) -> None:
        """Bring the labels back if their layer was deleted or hidden, and take up a tool if one is named."""
        layer = self.labels.layer
        if layer not in self.viewer.layers:
            self.viewer.add_layer(layer)
        layer.visible = True
        self.labels.follow_view()
        if mode:
            self.viewer.layers.selection.active = layer
            layer.mode = mode

    def redraw_labels(self, bounds: Bounds | None = None) -> None:
        self._version = self.store.journal.version()
        self.labels.redraw(bounds)
        self.navigation.follow_notes()
        self._changed()

    def labels_changed(self, bounds: Bounds | None = None) -> None:
        self.redraw_labels(bounds)
        self.workspace.review.review.labels_changed()

    def classes_changed(self) -> None:
        self.labels.update_classes()
        self.models.follow_classes()
        if self.workspace.review.review.queue:  # its items name the classes
            self.workspace.tell("The classes changed, so the review has ended. Press Review to go on.")
        self.workspace.review.end()

    def on_layer_removed(self, layer: Layer) -> None:
        if group := self.stack.forget(layer):
            self.tasks.cancel(group)
        self._on_stack_change()

    def undoing(self) -> PaintTool | Navigation:
        """What Undo and Redo act on."""
        if self.navigation.is_measuring:
            return self.navigation
        if self.tissue.paint_tool and self.viewer.layers.selection.active is self.tissue.layer:
            return self.tissue.paint_tool
        return self._paint_tool

    def restyle_labels(self) -> None:
        """Labels become outlines over a model's layer and in review, where what lies under them matters."""
        outlined = self.stack.showing is not None or self.workspace.review.outline is not None
        if outlined != self._outlined:
            self._outlined = outlined
            self.labels.layer.contour, self.labels.layer.opacity = (2, 1) if outlined else (0, 0.5)

    def _on_stack_change(self) -> None:
        if not self.models.is_on(MASK):
            self.tools.instead_of_painting = None
        self.restyle_labels()
        self._changed()

    def _on_view_change(self, event: object) -> None:
        if self.viewer.dims.ndisplay == 2:
            self.view = self.placement.view(self.viewer)
            self.overview.follow_view()
            self._settled.start()

    def _follow_view(self) -> None:
        self.overlays.follow_zoom()
        if self.labels.layer in self.viewer.layers:
            self.labels.follow_view()
        view = self.view
        read_ahead(self.slide_layer, view, lambda: self.view is view and self.workspace.session is self)

    def _tick(self) -> None:
        guard_against_slow_collection(self.viewer, self.layers)
        self.labels.catch_up()
        for each in self.stack.all:
            each.refresh()
        if self.store.journal.version() != self._version:  # another window, or a script
            self.labels_changed()
