"""A stage, and a camera that looks at a slide lying mirrored and askew on it."""

import numpy as np
from pymmcore_plus.experimental.unicore import SimpleCameraDevice, UniMMCore, XYStageDevice

from napari_wsitx.frame import Window

ANGLE = np.radians(3)
MATRIX = 0.5 * np.array([[-np.cos(ANGLE), np.sin(ANGLE)], [np.sin(ANGLE), np.cos(ANGLE)]])
SHIFT = np.array([21_000, -4_000])
FIELD = 480


def on_stage(points):
    return np.asarray(points) @ MATRIX + SHIFT


class Stage(XYStageDevice):
    def __init__(self):
        super().__init__()
        self.visited = [tuple(on_stage((500, 500)))]

    def set_position_um(self, x, y):
        self.visited.append((x, y))

    def get_position_um(self):
        return self.visited[-1]

    home = stop = set_origin_x = set_origin_y = lambda self: None


class Camera(SimpleCameraDevice):
    def __init__(self, slide, stage):
        super().__init__()
        self._slide, self._stage = slide, stage

    def get_exposure(self):
        return 1.0

    def set_exposure(self, exposure):
        pass

    def sensor_shape(self):
        return FIELD, FIELD, 3

    def dtype(self):
        return np.uint8

    def snap(self, buffer):
        x, y = np.round((self._stage.visited[-1] - SHIFT) @ np.linalg.inv(MATRIX)) - FIELD / 2
        buffer[:] = self._slide.read(Window(x, y, FIELD, FIELD))
        return {}


def core_for(slide):
    core, stage = UniMMCore(), Stage()
    for name, device in (("XY", stage), ("Camera", Camera(slide, stage))):
        core.loadPyDevice(name, device)
        core.initializeDevice(name)
    core.setXYStageDevice("XY")
    core.setCameraDevice("Camera")
    return core, stage
