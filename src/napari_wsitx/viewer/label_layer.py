"""The layer that users paint on: the store's labels, rendered for the present view.

napari cannot paint on a multiscale layer, so this is an ordinary one, with a cell for each screen pixel.
"""

from functools import partial

import numpy as np
import shapely
from napari import Viewer
from napari.layers import Labels
from scipy import ndimage

from napari_wsitx import limits
from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.labels.annotation import geometries
from napari_wsitx.labels.raster import outline_cells, render
from napari_wsitx.labels.store import LabelStore
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.colors import show_classes
from napari_wsitx.viewer.pixel_guard import PixelGuard
from napari_wsitx.viewer.placement import Placement
from napari_wsitx.viewer.tasks import Tasks

SOURCE = "wsitx_labels"
"""The metadata key under which the layer names its project folder and slide, for File > Save."""
_OTHER = TissueClass(limits.CLASSES + 1, "point, line or unclassified object", (0, 255, 255))
_SPARE = 0.15  # of the view at each side, so that a small pan needs no new picture
_MARKER_SIZE = 5  # in screen pixels
_DRAWN_AT_ONCE = 1000  # objects; more are drawn in the background


class LabelLayer:
    def __init__(self, viewer: Viewer, store: LabelStore, source: tuple[str, str], tasks: Tasks) -> None:
        self._tasks = tasks
        self._asked_meanwhile: list[Bounds] = []
        self._viewer = viewer
        self._store = store
        self.placement = Placement(store.frame.mpp)
        self._classes: list[TissueClass] | None = None
        self.window = Window(0, 0, 1, 1)
        self.layer = Labels(
            np.zeros((1, 1), np.uint16),
            name="labels",
            opacity=0.5,
            metadata={SOURCE: source},
            **self.placement.of(self.window),
        )
        self._pixel_guard = PixelGuard(self.layer, tasks.failed.emit)
        self.update_classes()

    def follow_view(self) -> None:
        if self._viewer.dims.ndisplay != 2:
            return
        step, view = (
            self.placement.screen_pixel(self._viewer),
            shapely.box(*self.placement.view(self._viewer)),
        )
        slide = shapely.box(*self._store.frame.bounds)
        seen = view & slide
        if not seen.area or (np.isclose(step, self.window.step) and shapely.box(*self.window.bounds).covers(seen)):
            return
        wanted = shapely.affinity.scale(view, 1 + 2 * _SPARE, 1 + 2 * _SPARE) & slide
        old, new = self.window, Window.covering(wanted.bounds, step)
        self.window, placed = new, self.placement.of(new)
        with napari_internals.without_refresh(self.layer):  # each setter would draw the old data again
            self.layer.scale, self.layer.translate = placed["scale"], placed["translate"]
        if self._store.rows.is_crowded(new.bounds, _DRAWN_AT_ONCE):
            self._pixel_guard.set_pixels(new.sampled(self._pixel_guard.stored_pixels, old))
            self.redraw()
        else:
            self._pixel_guard.set_pixels(self._render(new))
        self.layer.brush_size = self.layer.brush_size  # recomputes the cursor for the new scale

    def redraw(self, bounds: Bounds | None = None) -> None:
        self.update_classes()
        part = self.window.slices(bounds or self.window.bounds)
        if not min((window := self.window.part(*part)).shape):
            return
        if is_drawing := self in self._tasks.running:  # that picture will be from before this
            self._asked_meanwhile.append(window.bounds)
        if not self._store.rows.is_crowded(window.bounds, _DRAWN_AT_ONCE):
            self._pixel_guard.update_pixels(part, self._render(window))
        elif not is_drawing:
            drawn = partial(self._drawn_in_background, self.window, part)
            self._tasks.start(
                "Drawing the labels", lambda progress: self._render(window), drawn, key=self, uses_model=False
            )

    def _drawn_in_background(self, window: Window, part: tuple[slice, slice], cells: np.ndarray) -> None:
        if window == self.window:
            self._pixel_guard.update_pixels(part, cells)
        self.catch_up()

    def catch_up(self) -> None:
        """Draw what changed while a picture was being drawn in the background."""
        if self not in self._tasks.running:
            asked, self._asked_meanwhile = self._asked_meanwhile, []
            for bounds in dict.fromkeys(asked):
                self.redraw(bounds)

    def update_classes(self) -> None:
        if (classes := self._store.classes.all()) != self._classes:
            self._classes = classes
            show_classes(self.layer, [*classes, _OTHER], otherwise="white")

    def pad_bounds(self, bounds: Bounds) -> Bounds:
        """Return `bounds` with room for the markers of points and lines, which are drawn several pixels wide."""
        return shapely.box(*bounds).buffer(_MARKER_SIZE * self.window.step).bounds

    def _render(self, window: Window) -> np.ndarray:
        try:
            annotations = self._store.annotations(window.bounds)
        except WsitxError as error:
            self._tasks.failed.emit(error)
            annotations = []
        cells = render(annotations, window)
        if len(others := geometries(each for each in annotations if not each.is_label)):
            is_point = shapely.get_dimensions(others) == 0
            marks = ndimage.maximum_filter(outline_cells(others[~is_point], window), 2)
            if is_point.any():
                marks |= ndimage.maximum_filter(outline_cells(others[is_point], window), _MARKER_SIZE)
            cells[marks] = _OTHER.value
        return cells
