"""Every labelled item, most suspect first."""

from pathlib import Path

import numpy as np

from napari_wsitx.learning.sources import Reading, Slides, resolve
from napari_wsitx.learning.suspicion import DOUBTED, explain_blind_spots, judge
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.outputs import check_replaceable, has_header, staged, write_csv
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project

_COLUMNS = ["label", "suggested", "suspicion"]


def audit(
    data: Project | StrPath,
    out: StrPath,
    *,
    slides: Slides = None,
    tile_size: int | None = None,
    encoder: StrPath | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Path:
    """Write a CSV of `path`, `label`, `suggested` and `suspicion`, from 0 to 1. No label is changed."""
    out = Path(out)
    check_replaceable(out, has_header("path", *_COLUMNS), inputs=[resolve(data), slides, encoder])
    tiles = Reading(project, Runtime.choose(device, precision, encoder), mpp, progress).tiles(data, slides, tile_size)
    progress("Checking labels", 0, 0)
    verdicts = judge(tiles, seed)
    explain_blind_spots(tiles, verdicts)
    (path, *position), places = tiles.where()
    held_out, names = verdicts.held_out, np.array(tiles.classes, object)
    suggested = np.where(verdicts.suspicion >= DOUBTED, verdicts.suggested, tiles.labels)
    lone = np.bincount(tiles.labels)[tiles.labels] == 1  # never held out
    columns = (
        names[tiles.labels],
        names[suggested],
        verdicts.suspicion.astype(np.float32),
        np.where(lone, np.float32("nan"), held_out.aleatoric),
        np.where(lone, np.float32("nan"), held_out.epistemic),
        held_out.unfamiliar.astype(int),
        verdicts.separated.astype(int),
    )
    order = np.argsort(-verdicts.suspicion, kind="stable")
    rows = (
        [places[row][0], *values, *places[row][1:]]
        for row, *values in zip(order, *(each[order] for each in columns), strict=True)
    )
    with staged(out) as partial:
        write_csv(partial, [path, *_COLUMNS, "aleatoric", "epistemic", "unfamiliar", "region_checked", *position], rows)
    return out
