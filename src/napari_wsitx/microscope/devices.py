"""A microscope's stage and camera, through pymmcore-plus."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds


class Microscope:
    """It moves only when `move_to` is called, only in x and y, and only within `limits`."""

    def __init__(self, core: Any, limits: Bounds | None = None) -> None:
        """`core` is a `CMMCorePlus` with its devices loaded. `limits` are the least x and y, then the greatest."""
        self.limits = limits
        self._core = core
        self._lock = threading.Lock()
        if not core.getXYStageDevice():
            raise WsitxError("This configuration has no XY stage. Add one in Micro-Manager's hardware wizard.")

    @classmethod
    def from_configuration(cls, file: str | Path, limits: Bounds | None = None) -> "Microscope":
        try:
            from pymmcore_plus import CMMCorePlus
        except ModuleNotFoundError as error:
            raise WsitxError('A microscope needs another package: pip install "napari-wsitx[microscope]"') from error
        core = CMMCorePlus()
        try:
            core.loadSystemConfiguration(file)
        except (OSError, RuntimeError, ValueError) as error:
            raise WsitxError(
                f"Cannot load {file}: {error}. Check that Micro-Manager itself loads it, and is closed."
            ) from error
        return cls(core, limits)

    @property
    def stage_name(self) -> str:
        return str(self._core.getXYStageDevice())

    @property
    def mpp(self) -> float | None:
        """Of the camera, with the present objective, if the configuration knows it."""
        return self._core.getPixelSizeUm() or None

    def position(self) -> tuple[float, float]:
        with self._using("stage"):
            x, y = self._core.getXYPosition()
        return x, y

    def check_reachable(self, x: float, y: float) -> None:
        if self.limits is None:
            raise WsitxError(
                "Set the stage's travel limits first. Without them, it could drive an objective into the holder."
            )
        left, top, right, bottom = self.limits
        if not (left <= x <= right and top <= y <= bottom):
            raise WsitxError(
                f"x {x:.0f}, y {y:.0f} lies outside the travel limits, so the stage stays. Check the calibration."
            )

    def move_to(self, x: float, y: float) -> None:
        self.check_reachable(x, y)
        with self._using("stage"):
            self._core.setXYPosition(float(x), float(y))
            self._core.waitForDevice(self.stage_name)

    def snap(self) -> np.ndarray:
        """(y, x, 3) uint8 from a colour camera, and (y, x) from another."""
        with self._using("camera"):
            pixels = np.array(self._core.snap())
            full = 2 ** (self._core.getImageBitDepth() or 8) - 1 if pixels.dtype != np.uint8 else 255
        return (pixels * np.float32(255 / full)).round().clip(0, 255).astype(np.uint8)

    def close(self) -> None:
        with self._using("microscope"):
            self._core.unloadAllDevices()

    @contextmanager
    def _using(self, device: str) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, RuntimeError, ValueError) as error:
            raise WsitxError(f"The {device} did not answer ({error}). Check that it is on and connected.") from error
