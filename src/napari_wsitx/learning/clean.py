"""Dropping the most suspect labels, as far as that helps on held-out data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning import plots, report
from napari_wsitx.learning.classifier import fit
from napari_wsitx.learning.data import Item, write_items
from napari_wsitx.learning.folds import assign_folds
from napari_wsitx.learning.sources import Reading, Slides, resolve
from napari_wsitx.learning.suspicion import explain_blind_spots, judge
from napari_wsitx.learning.tile_set import TileSet
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.outputs import staged_folder, write_csv
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project

RULES = ("suspicion", "thesis")
PERCENTS = (0, 2, 5, 10, 15, 20, 25)
_SPLITS = 4
_LEAST_KEPT = 0.5  # of each class
_LEAST_TILES = 5


def clean(
    data: Project | StrPath,
    out: StrPath,
    *,
    rule: str = "suspicion",
    percents: Sequence[float] | None = None,
    slides: Slides = None,
    tile_size: int | None = None,
    encoder: StrPath | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """Try dropping each share of `percents`, and keep the one that cross-validates best. `data` is not changed.

    Writes `kept.csv`, `removed.csv`, `model/`, `metrics.json` and `report.html`, and returns the metrics.
    """
    if rule not in RULES:
        raise WsitxError(f"Unknown rule {rule!r}. Use {' or '.join(RULES)}.")
    percents = sorted(set(percents or PERCENTS))
    if not all(0 <= percent <= 50 for percent in percents):
        raise WsitxError("Give percentages from 0 to 50.")
    out = Path(out)
    report.check_folder(out, [resolve(data), slides, encoder])
    tiles = Reading(project, Runtime.choose(device, precision, encoder), mpp, progress).tiles(data, slides, tile_size)
    accuracies = _sweep(tiles, rule, percents, seed, progress)
    percent = percents[int(np.argmax(accuracies))]
    removed = _most_suspect(_removal_order(tiles, rule, seed, explain=True), len(tiles.labels), percent)
    counts = [np.bincount(tiles.labels[rows], minlength=len(tiles.classes)).tolist() for rows in (~removed, removed)]
    metrics = {
        "rule": rule,
        "percent": percent,
        "kept": sum(counts[0]),
        "removed": sum(counts[1]),
        "accuracy": max(accuracies),
        **{f"accuracy_at_{each:g}": accuracy for each, accuracy in zip(percents, accuracies, strict=True)},
    }
    with staged_folder(out, last=report.METRICS) as partial:
        _write_tiles(partial / "kept.csv", tiles, ~removed)
        _write_tiles(partial / "removed.csv", tiles, removed)
        fit(tiles.subset(~removed), seed).save(partial / "model")
        sections = [
            report.Section(
                "The sweep",
                "Agreement with held-out labels, which are as noisy as the rest, so true accuracy is higher.",
                figure=plots.sweep(percents, accuracies, percent),
            ),
            report.Section("By class", table=[("class", "kept", "removed"), *zip(tiles.classes, *counts, strict=True)]),
        ]
        report.write(partial, f"Cleaning {tiles.source}", metrics, sections)
    return metrics


def _sweep(tiles: TileSet, rule: str, percents: Sequence[float], seed: int, progress: Progress) -> list[float]:
    """Validation tiles play no part in choosing what to drop, and are never dropped themselves."""
    folds, _ = assign_folds(tiles.labels, tiles.groupings, _SPLITS)
    right, count = np.zeros(len(percents)), 0
    for fold in range(_SPLITS):
        if not (scoring := (folds == fold) & ~tiles.from_model).any():
            continue
        training = tiles.subset(folds != fold)
        order = _removal_order(training, rule, seed)
        for number, percent in enumerate(percents):
            progress("Trying how much to drop", fold * len(percents) + number, _SPLITS * len(percents))
            model = fit(training.subset(~_most_suspect(order, len(training.labels), percent)), seed).network
            right[number] += (model.predict(tiles.features[scoring]).classes == tiles.labels[scoring]).sum()
        count += scoring.sum()
    if not count:
        raise WsitxError(f"{tiles.source} has too few tiles to hold any out. Label more of each class.")
    return (right / count).tolist()


def _removal_order(tiles: TileSet, rule: str, seed: int, explain: bool = False) -> np.ndarray:
    """The tiles that may go, most suspect first."""
    verdicts = judge(tiles, seed)
    if explain:
        explain_blind_spots(tiles, verdicts)
    # The thesis drops what the trained model is least sure of, whatever the label says.
    doubt = verdicts.suspicion if rule == "suspicion" else -fit(tiles, seed).network.predict(tiles.features).aleatoric
    order = np.argsort(-doubt, kind="stable")
    # A tile unlike every class is a rare look, and no sign of a wrong label.
    order = order[~(verdicts.held_out.unfamiliar | tiles.confirmed)[order]]
    allowed = np.zeros(len(order), bool)
    for label, count in enumerate(np.bincount(tiles.labels)):
        spare = max(count - max(int(np.ceil(_LEAST_KEPT * count)), _LEAST_TILES), 0)
        allowed[np.flatnonzero(tiles.labels[order] == label)[:spare]] = True
    return order[allowed]


def _most_suspect(order: np.ndarray, count: int, percent: float) -> np.ndarray:
    removed = np.zeros(count, bool)
    removed[order[: round(count * percent / 100)]] = True
    return removed


def _write_tiles(path: Path, tiles: TileSet, chosen: np.ndarray) -> None:
    rows = np.flatnonzero(chosen).tolist()
    if isinstance(first := tiles.places[0], Item):
        items = (place for row in rows if isinstance(place := tiles.places[row], Item))
        write_items(path, ((item, item.label) for item in items), like=first)
    else:
        (slide, *position), places = tiles.where()
        write_csv(
            path,
            [slide, "label", *position],
            ([places[row][0], tiles.classes[tiles.labels[row]], *places[row][1:]] for row in rows),
        )
