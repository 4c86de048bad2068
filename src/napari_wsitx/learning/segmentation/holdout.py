"""Which labels a segmenter is validated on: whole slides or images if there are enough, and else regions."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.frame import Window
from napari_wsitx.learning.segmentation import overlap
from napari_wsitx.learning.segmentation.scale import Scale
from napari_wsitx.learning.segmentation.scenes import Scene, SceneSet
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.transunet import IGNORED
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import Card
from napari_wsitx.project.trained import Segmenter

_WANTED_SHARE, _MOST_SHARE = 0.08, 0.3  # of each class's area
_MOST_OF_ITS_UNITS = 1 / 3
_MOST_PIXELS = 64 * 224**2  # to score at each check
_DIGEST_CELLS = 2048
_INPUT_MULTIPLE, _MAX_INPUT_SIZE = 32, 1024  # the network's pixels


class Holdout:
    """A unit is a scene's key, or `key/row/column` for a square of it, as large as a crop.

    After `earlier`, only those of its units stay whose labels are unchanged: the model has seen all the others, and
    a correction must be learnt.
    """

    def __init__(self, data: SceneSet, scale: Scale, earlier: Mapping[str, str] | None) -> None:
        self._data, self._scale = data, scale
        self._scenes = defaultdict(list)
        for number, scene in enumerate(data.scenes):
            self._scenes[scene.key].append(number)
        if earlier is None:
            options = [self._chosen(by_region) for by_region in (False, True)[: 2 - scale.whole_slide]]
            self.units = {unit: self._digest(unit) for unit in max(options, key=lambda option: option[1])[0]}
        else:
            self.units = {unit: digest for unit, digest in earlier.items() if self._digest(unit) == digest}

    def holds(self, number: int, points: np.ndarray) -> np.ndarray:
        """Whether each point of a scene is held out."""
        key = self._data.scenes[number].key
        units, spread = np.unique(self._cells(number, points), axis=0, return_inverse=True)
        return np.array([key in self.units or _unit(key, *cell) in self.units for cell in units.tolist()], bool)[spread]

    def hidden(self, number: int, window: Window, targets: np.ndarray) -> np.ndarray:
        """The targets of a window, without those in regions that are held out."""
        side, key = self._side(number), self._data.scenes[number].key
        blocks = Window.covering(window.bounds, side)
        top, left = round(blocks.y / side), round(blocks.x / side)
        held = np.zeros(blocks.shape, bool)
        for row, column in np.ndindex(blocks.shape):
            held[row, column] = _unit(key, top + row, left + column) in self.units
        return np.where(window.sampled(held, blocks), IGNORED, targets) if held.any() else targets

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Pixels and true classes of held-out windows, as many of each class as a quick check allows."""
        images, truths = [], []
        for scene, window in self._list_windows():
            try:
                images.append(scene.image().read_mirrored(window))
            except DamagedPixelsError:
                continue
            truths.append(truth_within(scene, window))
        return np.array(images), np.array(truths)

    def score_segmenter(self, segmenter: Segmenter, runtime: Runtime, progress: Progress) -> float | None:
        """Return the mean Dice of any `segmenter` on the held-out windows of slides, matching classes by name.

        It is None if those hold fewer than two classes, or if the segmenter's scale is too fine for a quick check.
        """
        classes, windows = self._data.classes, self._list_windows()
        # A class that the labels lack gets the index after theirs, so it is wrong everywhere.
        class_indices = np.array(
            [classes.index(name) if name in classes else len(classes) for name in segmenter.card.classes]
        )
        compute_probabilities = segmenter.probabilities(runtime)
        counts = np.zeros((len(classes) + 1,) * 2, np.int64)
        for window_index, (scene, window) in enumerate(windows):
            progress("Scoring on held-out labels", window_index, len(windows))
            input_window = _choose_input_window(segmenter.card, scene, window)
            if input_window.width > _MAX_INPUT_SIZE:
                return None
            try:
                pixels = scene.image().read_mirrored(input_window)
            except DamagedPixelsError:
                continue
            predicted = class_indices[compute_probabilities(pixels[None])[0].argmax(axis=0)]
            counts += overlap.confusion(
                truth_within(scene, window), window.sampled(predicted, input_window), len(counts)
            )
        return overlap.mean_dice(counts) if np.count_nonzero(counts.any(axis=1)) > 1 else None

    def _list_windows(self) -> list[tuple[Scene, Window]]:
        ranked: dict[tuple[int, int, int], int] = {}
        met: dict[int, int] = defaultdict(int)
        for number, cell, index in sorted(self._held_cells(), key=digest_of):
            met[index] += 1
            ranked[number, *cell] = min(ranked.get((number, *cell), met[index]), met[index])
        selected = sorted(ranked, key=ranked.__getitem__)[: _MOST_PIXELS // self._scale.crop**2]
        return [(self._data.scenes[number], self._window(number, row, column)) for number, row, column in selected]

    def _held_cells(self) -> set[tuple[int, tuple[int, int], int]]:
        found = set()
        for number, scene in enumerate(self._data.scenes):
            places = scene.places
            held = self.holds(number, places.points) & ~places.from_model
            cells = map(tuple, self._cells(number, places.points[held]).tolist())
            found |= {(number, cell, index) for cell, index in zip(cells, places.classes[held].tolist(), strict=True)}
        return found

    def _chosen(self, by_region: bool) -> tuple[list[str], int]:
        """Units, and how many classes they hold. They are taken in an order that does not change with the labels."""
        areas: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(self._data.classes))))
        for number, scene in enumerate(self._data.scenes):
            if by_region and len(self._scenes[scene.key]) > 1:
                continue
            places = scene.places
            cells, spread = np.unique(self._cells(number, places.points) * by_region, axis=0, return_inverse=True)
            sums = np.zeros((len(cells), 2, len(self._data.classes)))
            np.add.at(
                sums, (spread, places.from_model * 1, places.classes), places.areas / self._scale.steps[number] ** 2
            )
            for cell, own in zip(cells.tolist(), sums, strict=True):
                areas[_unit(scene.key, *cell) if by_region else scene.key] += own
        if not areas:
            return [], 0
        everything = np.array(list(areas.values())).sum(1)
        total, units_with = everything.sum(0), np.count_nonzero(everything, axis=0)
        chosen, taken, taken_units = [], np.zeros_like(total), np.zeros_like(units_with)
        for unit in sorted(areas, key=digest_of):
            own, counted = areas[unit].sum(0), areas[unit].any(0)
            is_needed = (areas[unit][0] > 0) & (taken < _WANTED_SHARE * total) & ((taken == 0) | (taken < _MOST_PIXELS))
            leaves_enough = (taken + own <= _MOST_SHARE * total) & (
                taken_units + counted <= _MOST_OF_ITS_UNITS * units_with
            )
            if is_needed.any() and leaves_enough.all():
                chosen.append(unit)
                taken, taken_units = taken + own, taken_units + counted
        # On one class alone, a model that gives that class everywhere would be the best.
        return (chosen, classes) if (classes := int(np.count_nonzero(taken))) > 1 else ([], 0)

    def _digest(self, unit: str) -> str:
        key, *cell = unit.split("/")
        parts = []
        for number in self._scenes.get(key, ()):
            scene = self._data.scenes[number]
            whole = scene.frame.window(max(max(scene.frame.width, scene.frame.height) / _DIGEST_CELLS, 1))
            indices = scene.targets(self._window(number, *map(int, cell)) if cell else whole)
            identities = np.array([*(self._data.class_values or self._data.mask_values), IGNORED], np.int16)
            parts.append(identities[indices].tobytes())
        return digest_of(b"".join(parts))

    def _side(self, number: int) -> float:
        return self._scale.crop * self._scale.steps[number]

    def _cells(self, number: int, points: np.ndarray) -> np.ndarray:
        return (points[:, ::-1] // self._side(number)).astype(int)

    def _window(self, number: int, row: int, column: int) -> Window:
        side, size = self._side(number), self._scale.crop
        return Window(column * side, row * side, size, size, self._scale.steps[number])


def truth_within(scene: Scene, window: Window) -> np.ndarray:
    """Nothing counts beyond the scene's edge."""
    y, x = (
        start + (np.arange(count) + 0.5) * window.step
        for start, count in ((window.y, window.height), (window.x, window.width))
    )
    rows, columns = (y >= 0) & (y < scene.frame.height), (x >= 0) & (x < scene.frame.width)
    return np.where(rows[:, None] & columns, scene.truth(window), IGNORED)


def _choose_input_window(card: Card, scene: Scene, window: Window) -> Window:
    """Return a window that covers `window` at the resolution of the model with this `card`."""
    grid = card.grid(scene.image())
    if card.whole_slide:
        return grid.tile(0, 0)
    step = grid.side / grid.size
    size = _INPUT_MULTIPLE * math.ceil(round(window.width * window.step / step) / _INPUT_MULTIPLE)
    return Window(window.x, window.y, size, size, step)


def _unit(key: str, row: int, column: int) -> str:
    return f"{key}/{row}/{column}"
