"""Random crops with their targets, for training a segmenter."""

import math

import numpy as np

from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.frame import Window
from napari_wsitx.learning.segmentation.holdout import Holdout
from napari_wsitx.learning.segmentation.scale import Scale
from napari_wsitx.learning.segmentation.scenes import Places, SceneSet
from napari_wsitx.models.transunet import IGNORED

_ZOOM = 0.2  # the log of the most, either way
_OFF_CENTRE = 0.35  # of a crop


class Crops:
    """They are larger than the network's input, so that they can be turned."""

    def __init__(self, data: SceneSet, scale: Scale, holdout: Holdout) -> None:
        self._data, self._scale, self._holdout = data, scale, holdout
        self._side = math.ceil(scale.crop * 2**0.5)
        places = Places.joined([scene.places for scene in data.scenes])
        self._points = places.points
        self._scenes = np.repeat(range(len(data.scenes)), [len(scene.places.points) for scene in data.scenes])
        held = np.concatenate([holdout.holds(n, scene.places.points) for n, scene in enumerate(data.scenes)])
        steps = np.array(scale.steps)[self._scenes]
        weights = places.weights / steps * ~held
        totals = np.bincount(places.classes, weights)
        # Halfway between equal shares and true ones. Equal shares would show a rare class's few images over and over.
        areas = np.sqrt(np.bincount(places.classes, places.areas / steps**2 * ~held))
        shares = areas / areas.sum() + (totals > 0) / np.count_nonzero(totals)
        self._cumulative = np.cumsum(weights * (shares / totals.clip(1e-9))[places.classes])

    def batch(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows = self._cumulative.searchsorted(rng.uniform(0, self._cumulative[-1], size))
        images, targets = zip(*(self._crop(row, rng) for row in rows), strict=True)
        return np.stack(images), np.stack(targets)

    def _crop(self, row: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        number = int(self._scenes[row])
        scene, step = self._data.scenes[number], self._scale.steps[number] * math.exp(rng.uniform(-_ZOOM, _ZOOM))
        reach, size = self._scale.crop * step, np.array([scene.frame.width, scene.frame.height])
        centre = self._points[row] + rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * reach
        if self._scale.whole_slide:
            centre = (centre + 3 * size / 2) / 4
        x, y = (centre.clip(0, size) - self._side * step / 2).tolist()
        window = Window(x, y, self._side, self._side, step)
        targets = window.mirrored(
            lambda part: self._holdout.hidden(number, part, scene.targets(part)), scene.frame.bounds
        )
        try:
            return scene.image().read_mirrored(window), targets
        except DamagedPixelsError:
            return scene.image().picture(window), np.full_like(targets, IGNORED)
