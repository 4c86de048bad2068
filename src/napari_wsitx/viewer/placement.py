"""Between the slide's frame and napari's world, where whole numbers are pixel centres and y comes first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari import Viewer
from numpy.typing import ArrayLike

from napari_wsitx.frame import Bounds, Window


@dataclass(frozen=True)
class Placement:
    mpp: float | None

    @property
    def pixel(self) -> float:
        return self.mpp or 1.0

    def of(self, window: Window) -> dict[str, Any]:
        """The arguments that lay a layer on `window`. One layer without units would turn them off for all."""
        return {
            "scale": (window.step * self.pixel,) * 2,
            "translate": tuple((edge + (window.step - 1) / 2) * self.pixel for edge in (window.y, window.x)),
            "units": ("um" if self.mpp else "px",) * 2,
        }

    def to_slide(self, positions: ArrayLike) -> np.ndarray:
        """World positions -> the slide's (x, y)."""
        return np.asarray(positions)[..., :-3:-1] / self.pixel + 0.5

    def canvas_to_slide(self, viewer: Viewer, x: float, y: float) -> np.ndarray:
        """Return the slide's (x, y) at the canvas widget's position (x, y)."""
        return self.to_slide(viewer.canvas_to_world((y, x), viewer.cursor.viewbox))

    def slide_to_canvas(self, viewer: Viewer, points: np.ndarray) -> np.ndarray:
        """Return the canvas widget's positions (n, 2) of the slide's `points` (n, 2)."""
        origin = self.canvas_to_slide(viewer, 0, 0)
        axes = np.array([self.canvas_to_slide(viewer, 1, 0), self.canvas_to_slide(viewer, 0, 1)]) - origin
        return (points - origin) @ np.linalg.inv(axes)

    def view(self, viewer: Viewer) -> Bounds:
        camera = viewer.scene.camera
        centre = np.array(camera.center[1:]) / self.pixel + 0.5
        reach = np.array(viewer.canvas.size) / 2 * self.screen_pixel(viewer)
        order = 1 if _transposed(viewer) else -1
        (left, top), (right, bottom) = (centre - reach)[::order].tolist(), (centre + reach)[::order].tolist()
        return left, top, right, bottom

    def on_screen(self, viewer: Viewer, bounds: Bounds, step: float) -> tuple[slice, slice]:
        """The rows and columns that `bounds` takes up in a screenshot whose pixels are `step` wide."""
        left, top, right, bottom = self.view(viewer)
        spans = Window(left, top, round((right - left) / step), round((bottom - top) / step), step).slices(bounds)
        rows, columns = (slice(span.start + 1, span.stop - 1) for span in spans)
        return (columns, rows) if _transposed(viewer) else (rows, columns)

    def screen_pixel(self, viewer: Viewer) -> float:
        """In level-0 pixels."""
        return 1 / (viewer.scene.camera.zoom * self.pixel)

    def centre_on(self, viewer: Viewer, x: float, y: float) -> None:
        viewer.scene.camera.center = (0, *((np.array([x, y])[:: 1 if _transposed(viewer) else -1] - 0.5) * self.pixel))

    def look_at(self, viewer: Viewer, bounds: Bounds) -> None:
        corners = np.reshape(bounds, (2, 2))[:, :: 1 if _transposed(viewer) else -1]
        camera = viewer.scene.camera
        self.centre_on(viewer, *np.reshape(bounds, (2, 2)).mean(0))
        camera.zoom = float(min(np.array(viewer.canvas.size) / ((corners[1] - corners[0]) * self.pixel)))


def _transposed(viewer: Viewer) -> bool:
    return viewer.dims.displayed[-2] > viewer.dims.displayed[-1]
