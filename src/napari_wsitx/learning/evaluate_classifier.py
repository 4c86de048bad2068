"""Scoring a classifier on labelled data, and on tissue that it should not know."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning import plots, report
from napari_wsitx.learning.data import list_items
from napari_wsitx.learning.metrics import brier, calibration_error
from napari_wsitx.learning.predict import classify_files
from napari_wsitx.learning.slide_source import SlideSource
from napari_wsitx.learning.sources import Reading, Slides, resolve
from napari_wsitx.models.heads.head import Prediction
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import Classifier

_log = logging.getLogger(__name__)
_CONFIDENCES = ("aleatoric", "epistemic")


def evaluate_classifier(
    classifier: Classifier, data: Project | StrPath, slides: Slides, ood: StrPath | None, reading: Reading
) -> tuple[dict[str, Any], list[report.Section]]:
    classes = classifier.card.classes
    foreign_files = [] if ood is None else [item.file for item in list_items(Path(ood))]
    prediction, names = _predict(classifier, data, slides, foreign_files, reading)
    indices = {name.casefold(): index for index, name in enumerate(classes)} | {
        name: n for n, name in enumerate(classes)
    }
    labels = np.array(
        [indices.get(name, indices.get(name.casefold(), -1)) for name in names] + [-1] * len(foreign_files)
    )
    unknown = sorted({name for name, label in zip(names, labels, strict=False) if label < 0})
    if (labels < 0).all():
        raise WsitxError(
            f"The data's classes ({some(unknown)}) are not the model's ({some(classes)}). Name them alike."
        )
    if unknown:
        _log.warning(f"The model has no class {some(unknown)}. Those tiles count as foreign, and not in the accuracy.")
    return _assess(prediction, labels, classes)


def _predict(
    model: Classifier, data: Project | StrPath, slides: Slides, foreign: list[Path], reading: Reading
) -> tuple[Prediction, list[str]]:
    """Predictions for the labelled tiles and then the foreign ones, and the labels of the first."""
    if not isinstance(source := resolve(data), Project):
        items, trained_on = reading.labelled_items(source)[0], model.card.trained_on
        if (source.resolve().name, len(items)) == (trained_on.source, sum(trained_on.counts.values())):
            _log.warning(f"The model seems to have been trained on {source}, so these scores flatter it.")
        return classify_files(model, [item.file for item in items] + foreign, reading), [
            str(item.label) for item in items
        ]
    chosen = source.chosen_slides(slides, reading.mpp)
    if seen := [slide.path.name for slide in chosen if slide.key in model.card.trained_on.slides]:
        _log.warning(
            f"The model was trained on {some(seen)}, so these scores flatter it. Name other slides with --slide."
        )
    encoder = model.encoder(reading.runtime, reading.progress)
    tiles = SlideSource(source, chosen, [model.card.grid(slide) for slide in chosen], encoder).tiles(
        reading.progress, training=False
    )
    tiles = tiles.to_score_on()
    parts = [model.network.predict(tiles.features), *([classify_files(model, foreign, reading)] if foreign else [])]
    return Prediction.joined(parts), [tiles.classes[label] for label in tiles.labels]


def _assess(
    everything: Prediction, all_labels: np.ndarray, classes: list[str]
) -> tuple[dict[str, Any], list[report.Section]]:
    known = all_labels >= 0
    prediction, labels, foreign = everything[known], all_labels[known], everything[~known]
    right = prediction.classes == labels
    present = np.unique(labels)
    metrics: dict[str, Any] = {
        "tiles": len(labels),
        "accuracy": right.mean(),
        "balanced_accuracy": np.mean([right[labels == label].mean() for label in present]),
        "brier": brier(prediction.probabilities, labels),
        "ece": calibration_error(prediction.aleatoric, right),
        "unfamiliar": prediction.unfamiliar.mean(),
    }
    per_class = [
        (
            classes[label],
            int(own.sum()),
            right[own].mean(),
            prediction.aleatoric[own].mean(),
            prediction.epistemic[own].mean(),
            prediction.unfamiliar[own].mean(),
        )
        for label, own in ((label, labels == label) for label in present)
    ]
    groups = {"right": prediction[right], "wrong": prediction[~right], "foreign": foreign}
    sections = [
        report.Section(
            "Reliability",
            "On the diagonal, a confidence of 0.8 is right 8 times in 10.",
            figure=plots.reliability(prediction.aleatoric, right),
        ),
        report.Section(
            "Confusion matrix",
            figure=plots.confusion(confusion_matrix(labels, prediction.classes, labels=range(len(classes))), classes),
        ),
        report.Section(
            "Confidence per class", table=[("class", "tiles", "recall", *_CONFIDENCES, "unfamiliar"), *per_class]
        ),
        report.Section(
            "Confidence histograms",
            figure=plots.histograms({name: _confidences(each) for name, each in groups.items()}),
        ),
    ]
    for prefix, title, target, scored in (
        ("error_", "wrong answers", ~right, prediction),
        ("", "foreign tissue", ~known, everything),
    ):
        if 0 < target.sum() < len(target):
            doubts = {name: -confidence for name, confidence in _confidences(scored).items()}
            for name, doubt in doubts.items():
                metrics[f"{prefix}auroc_{name}"] = roc_auc_score(target, doubt)
                metrics[f"{prefix}average_precision_{name}"] = average_precision_score(target, doubt)
            sections.append(
                report.Section(f"Finding {title} by low confidence", figure=plots.detection(target, doubts))
            )
    if not known.all():
        metrics |= {
            "auroc": metrics["auroc_epistemic"],
            "foreign_tiles": len(foreign.classes),
            "foreign_unfamiliar": foreign.unfamiliar.mean(),
        }
    return {key: value if isinstance(value, int) else float(value) for key, value in metrics.items()}, sections


def _confidences(prediction: Prediction) -> dict[str, np.ndarray]:
    return {name: getattr(prediction, name) for name in _CONFIDENCES}
