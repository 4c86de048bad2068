"""Applying a slide model to bags, and scoring it."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

from napari_wsitx.analysis.columns import class_header
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning import plots, report
from napari_wsitx.learning.metrics import brier
from napari_wsitx.learning.mil.bags import Bag, list_bags
from napari_wsitx.learning.mil.reader import BagReader
from napari_wsitx.learning.mil.scores import bag_scores, groups_of
from napari_wsitx.learning.sources import Reading, Slides
from napari_wsitx.outputs import check_replaceable, has_header, staged, write_csv
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.slide_list import SlideRecord, slide_code
from napari_wsitx.project.trained import SlideModel
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_WORST_SHOWN = 20


def write_predictions(model: SlideModel, data: Project | Path, out: Path, reading: Reading) -> None:
    check_replaceable(out, has_header("path", "prediction", "p_"), inputs=[data])
    bags, classes = list_bags(data, labelled=False), model.card.classes
    logits_by_bag, names, _ = _applied(model, data, bags, reading)
    rows = []
    for bag, name in zip(bags, names, strict=True):
        if bag in logits_by_bag:
            probabilities = softmax(logits_by_bag[bag])
            rows.append([name, classes[probabilities.argmax()], *probabilities.tolist()])
        else:  # an empty bag keeps its row
            rows.append([name, "", *[""] * len(classes)])
    with staged(out) as partial:
        write_csv(partial, ["path", *class_header(classes)], rows)


def evaluate_slide_model(
    model: SlideModel, data: Project | Path, slides: Slides, reading: Reading, seed: int
) -> tuple[dict[str, Any], list[report.Section]]:
    bags, classes, trained_on = list_bags(data, labelled=True), model.card.classes, model.card.trained_on
    if slides is not None and isinstance(data, Project):
        bags = _select_bags(bags, data.chosen_slides(slides, reading.mpp))
    indices = {name.casefold(): index for index, name in enumerate(classes)}
    if unknown := sorted({str(bag.label) for bag in bags if str(bag.label).casefold() not in indices}):
        raise WsitxError(f"The model has no class {some(unknown)}. Its classes are {some(classes)}: name them alike.")
    logits_by_bag, names, keys = _applied(model, data, bags, reading)
    names = [name for bag, name in zip(bags, names, strict=True) if bag in logits_by_bag]
    bags = [bag for bag in bags if bag in logits_by_bag]
    logits = np.array([logits_by_bag[bag] for bag in bags])
    if trained_on.slides.keys() & keys or trained_on.digest == digest_of([(bag.name, bag.label) for bag in bags]):
        _log.warning("The model was trained on some of these, so these scores flatter it. Its card has fair ones.")
    labels = np.array([indices[str(bag.label).casefold()] for bag in bags])
    probabilities, found = softmax(logits, 1), logits.argmax(1)
    metrics = {
        "bags": len(bags),
        **bag_scores(logits, labels, groups_of(bags), seed),
        "brier": brier(probabilities, labels),
    }
    own = probabilities[np.arange(len(bags)), labels]
    worst = [(names[n], classes[labels[n]], classes[found[n]], own[n]) for n in own.argsort()[:_WORST_SHOWN].tolist()]
    sections = [
        report.Section(
            "Confusion matrix",
            figure=plots.confusion(confusion_matrix(labels, found, labels=range(len(classes))), classes),
        ),
        report.Section("Worst cases", table=[("bag", "label", "prediction", "probability of the label"), *worst]),
    ]
    if "auroc" in metrics:
        sections += [
            report.Section(
                f"Finding {classes[n]}", figure=plots.detection(labels == n, {"probability": probabilities[:, n]})
            )
            for n in model.network.sought
            if n in labels
        ]
    return metrics, sections


def _select_bags(bags: Sequence[Bag], slides: Sequence[Slide]) -> list[Bag]:
    bags_by_key = {bag.source.key: bag for bag in bags if isinstance(bag.source, SlideRecord)}
    if unlabelled := [slide.path.name for slide in slides if slide.key not in bags_by_key]:
        raise WsitxError(f"These slides have no slide label: {some(unlabelled)}. Set it with `wsitx labels slides`.")
    return [bags_by_key[slide.key] for slide in slides]


def _applied(
    model: SlideModel, data: Project | Path, bags: Sequence[Bag], reading: Reading
) -> tuple[dict[Bag, np.ndarray], list[str], Collection[str]]:
    """Return the logits of each bag that has tiles, every bag's name in outputs, and the keys of the slides."""
    home = data if isinstance(data, Project) else as_project(reading.project)
    reader = BagReader(home, bags, reading, model)
    scored_bags, network, logits_by_bag = reader.drop_empty(bags), model.network, {}
    for index, (bag, rows) in enumerate(zip(scored_bags, reader.each(scored_bags), strict=True)):
        reading.progress("Scoring bags", index, len(scored_bags))
        logits_by_bag[bag] = np.array(network.pooled(network.scan(network.whitening.apply_to(rows))))
    names = [bag.name for bag in bags]
    if home.uses_codes:  # files of features are named after their slides too
        names = [slide_code(reader.keys[bag]) if bag in reader.keys else f"input {n}" for n, bag in enumerate(bags, 1)]
    return logits_by_bag, names, reader.keys.values()
