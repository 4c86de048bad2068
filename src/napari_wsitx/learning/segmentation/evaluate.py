"""Scoring a segmenter against masks or a project's labels."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_wsitx.analysis.blending import Blender
from napari_wsitx.errors import DamagedPixelsError, WsitxError, some
from napari_wsitx.frame import Window
from napari_wsitx.learning import plots, report
from napari_wsitx.learning.segmentation import overlap
from napari_wsitx.learning.segmentation.holdout import truth_within
from napari_wsitx.learning.segmentation.scenes import Scene, SceneSet
from napari_wsitx.learning.sources import Reading
from napari_wsitx.models.transunet import IGNORED
from napari_wsitx.project.cards import Card
from napari_wsitx.project.trained import Segmenter

_log = logging.getLogger(__name__)
_PIECE_TILES = 3  # along the side of one case on a slide
_SHOWN, _PICTURE_SIDE = 3, 384


@dataclass(frozen=True)
class _Case:
    """An image, or a piece of a slide."""

    scene: Scene
    window: Window
    dice: float
    thumbnail_window: Window
    predicted_thumbnail: np.ndarray


def evaluate_segmenter(
    model: Segmenter, data: SceneSet, reading: Reading
) -> tuple[dict[str, Any], list[report.Section]]:
    card, run = model.card, model.probabilities(reading.runtime)
    rows, side = _rows_in(card, data), 0 if data.are_slides else card.side_on_images(reading.mpp)
    if data.label_digests.keys() & card.trained_on.slides.keys() or data.digest == card.trained_on.digest:
        _log.warning(f"The model was trained on labels of {data.source}, so these scores flatter it.")

    def blender_for(scene: Scene) -> Blender:
        image = scene.image()
        return Blender(image, card.grid(image) if data.are_slides else card.grid_of(scene.frame, side), run)

    case_counts: list[np.ndarray] = []
    ranked: list[_Case] = []  # only the worst and the best, which the report shows
    for number, scene in enumerate(data.scenes):
        blender = blender_for(scene)
        for window in _pieces(blender) if data.are_slides else [scene.frame.window()]:
            reading.progress("Segmenting", number, len(data.scenes))
            if ((truth := rows[truth_within(scene, window)]) != IGNORED).any():
                try:
                    predicted = blender.mask(window)[0]
                except DamagedPixelsError as error:
                    _log.warning(f"{error} That place is not scored.")
                    continue
                counts = overlap.confusion(truth, predicted, len(card.classes))
                case_counts.append(counts)
                small = Window.covering(window.bounds, max(window.shape) * window.step / _PICTURE_SIDE)
                ranked.append(_Case(scene, window, overlap.mean_dice(counts), small, small.sampled(predicted, window)))
                ranked.sort(key=lambda case: case.dice)
                del ranked[_SHOWN:-_SHOWN]
    if not case_counts:
        raise WsitxError(f"{data.source} has no labels to score on. Those accepted from a model do not count.")

    def pictured(title: str, chosen: list[_Case]) -> report.Section:
        panels = []
        for case in chosen:
            small = case.thumbnail_window
            place = f" at x {case.window.x:.0f}, y {case.window.y:.0f}" * data.are_slides
            truth, found = rows[truth_within(case.scene, small)], case.predicted_thumbnail
            caption = f"{case.scene.name}{place}: Dice {case.dice:.3f}"
            panels.append((caption, case.scene.image().picture(small), truth, found))
        return report.Section(title, figure=plots.masks(panels, card.classes, card.colors))

    metrics, table = _scores(np.array(case_counts), card.classes)
    return metrics, [
        report.Section(
            "Classes", "Pooled over all pixels, and as the mean of the cases that have the class.", table=table
        ),
        pictured("Worst cases", ranked[:_SHOWN]),
        pictured("Best cases", ranked[: -_SHOWN - 1 : -1]),
    ]


def _scores(counts: np.ndarray, classes: list[str]) -> tuple[dict[str, Any], list[tuple[object, ...]]]:
    pooled = counts.sum(0)
    present = np.flatnonzero(pooled.any(1))
    per_class = {
        "dice": overlap.dice(pooled)[present],
        "iou": overlap.iou(pooled)[present],
        "image_dice": np.array([overlap.dice(counts[counts[:, index].any(1)])[:, index].mean() for index in present]),
    }
    metrics: dict[str, Any] = {"cases": len(counts), "accuracy": float(pooled.trace() / pooled.sum())}
    metrics |= {name: float(values.mean()) for name, values in per_class.items()}
    for name, values in per_class.items():
        metrics |= {f"{name}_{classes[index]}": float(value) for index, value in zip(present, values, strict=True)}
    columns = [classes[index] for index in present], pooled.sum(1)[present].tolist(), *per_class.values()
    return metrics, [("class", "pixels", "Dice", "IoU", "Dice per case"), *zip(*columns, strict=True)]


def _rows_in(card: Card, data: SceneSet) -> np.ndarray:
    """From the data's class indices to the model's, by name or else by mask value. The last is for `IGNORED`."""
    known = {name.casefold(): row for row, name in enumerate(card.classes)}
    known = {str(value): row for row, value in enumerate(card.mask_values or ())} | known
    rows = [known.get(name.casefold(), IGNORED) for name in data.classes]
    if unknown := [name for name, row in zip(data.classes, rows, strict=True) if row == IGNORED]:
        if len(unknown) == len(rows):
            raise WsitxError(
                f"The data's classes ({some(unknown)}) are not the model's ({some(card.classes)}). Name them alike."
            )
        _log.warning(f"The model has no class {some(unknown)}. Those pixels are not scored.")
    return np.array([*rows, IGNORED])


def _pieces(blender: Blender) -> Iterator[Window]:
    whole = blender.grid.window(blender.grid.size)
    return (whole.part(*block) for block in whole.blocks(_PIECE_TILES * blender.grid.size))
