"""Keeps an editable Labels layer's pixels equal to what is stored."""

from collections.abc import Callable

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QTimer

from napari_wsitx.errors import WsitxError


class PixelGuard:
    """The only writer of `layer.data`. A change by a script or another plugin is reverted, and reported."""

    def __init__(self, layer: Labels, report_error: Callable[[Exception], None]) -> None:
        self._layer = layer
        self._report_error = report_error
        self.stored_pixels: np.ndarray = layer.data.copy()
        # The check is deferred because napari emits these events in the middle of a write.
        self._check_timer = QTimer(singleShot=True, interval=0)
        self._check_timer.timeout.connect(self._revert_external_change)
        for event in (layer.events.data, layer.events.set_data, layer.events.paint, layer.events.labels_update):
            event.connect(self._schedule_check)

    def set_pixels(self, pixels: np.ndarray) -> None:
        """Replace the layer's array, which may change its shape."""
        self._revert_external_change()
        self.stored_pixels = pixels
        self._layer.data = pixels.copy()

    def update_pixels(self, slices: tuple[slice, slice], pixels: np.ndarray) -> None:
        """Write `pixels` to the rows and columns in `slices`."""
        self._revert_external_change()
        self.stored_pixels[slices] = pixels
        self._layer.data[slices] = pixels
        self._layer.refresh(extent=False)

    def _schedule_check(self) -> None:
        self._check_timer.start()

    def _revert_external_change(self) -> None:
        data = self._layer.data
        if isinstance(data, np.ndarray) and np.array_equal(data, self.stored_pixels):
            return
        self._layer.data = self.stored_pixels.copy()
        self._report_error(
            WsitxError(
                f"A script or another plugin changed the pixels of the layer {self._layer.name!r}. That change cannot "
                "be stored, so it was reverted. Use the Label tab's tools, Import, or the project's Python interface."
            )
        )
