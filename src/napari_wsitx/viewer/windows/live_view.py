"""A camera's feed, with attention on it."""

import time
from functools import partial

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_wsitx.analysis.views import ATTENTION_LIMITS
from napari_wsitx.microscope.devices import Microscope
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.pixmaps import pixmap_of, with_glow

_WIDTH = 500
_PAUSE = 0.06  # seconds, which leaves the window time to draw


class LiveView:
    def __init__(self, panel: Panel) -> None:
        self._workspace = panel.workspace
        self._microscope: Microscope | None = None
        self.frames = 0
        self.camera = panel.checkbox("Camera", "Show what the camera sees.", lambda on: self._restart())
        self.attention = panel.checkbox("with attention", "On the middle of each frame.", lambda on: self._restart())
        self.picture = QLabel()

    def refresh(self, microscope: Microscope | None) -> None:
        self._microscope = microscope
        self.camera.setEnabled(microscope is not None)
        self.camera.setChecked(self in self._workspace.tasks.running)

    def stop(self) -> None:
        self._workspace.tasks.cancel(self)

    def _restart(self) -> None:
        microscope, tasks, attends = self._microscope, self._workspace.tasks, self.attention.isChecked()
        if not (microscope and self.camera.isChecked()):
            return self.stop()

        def work(progress: Progress) -> None:
            while True:
                progress("Camera", 0, 0)
                frame = microscope.snap()
                picture = self._with_attention(frame, microscope.mpp, progress) if attends else frame
                tasks.on_window_thread(partial(self._show, np.dstack([picture] * 3) if picture.ndim == 2 else picture))
                time.sleep(_PAUSE)

        tasks.start("Camera", work, key=self, uses_model=attends, lasting=True)

    def _with_attention(self, frame: np.ndarray, mpp: float | None, progress: Progress) -> np.ndarray:
        from napari_wsitx.microscope.live import LARGEST, attention_on
        from napari_wsitx.models.encoder import load_encoder

        encoder = load_encoder(self._workspace.compute.runtime(), LARGEST, progress)
        attention, (left, top, side) = attention_on(frame, mpp, encoder)
        low, high = ATTENTION_LIMITS
        by = max(frame.shape[1] // _WIDTH, 1)
        small = frame[::by, ::by].copy()
        square = small[top // by : (top + side) // by, left // by : (left + side) // by]
        square[:] = with_glow(square, (attention / attention.mean() - low) / (high - low))
        return small

    def _show(self, picture: np.ndarray) -> None:
        self.frames += 1
        self.picture.setPixmap(pixmap_of(picture).scaledToWidth(_WIDTH, Qt.TransformationMode.SmoothTransformation))
