"""How much each label is doubted by a classifier that has not seen its region."""

import logging
import uuid
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from napari_wsitx.errors import some
from napari_wsitx.learning.tile_set import TileSet
from napari_wsitx.models.heads.geometry import FoldedMoments
from napari_wsitx.models.heads.head import Prediction
from napari_wsitx.models.heads.postnet import PostNet
from napari_wsitx.models.heads.postnet_fit import PostNetFitter

_log = logging.getLogger(__name__)

DOUBTED = 0.5
"""The suspicion from which a label is put before a reviewer: another class fits as well as its own."""
_FINE_SHRINKAGE = 0.2
_REGION_VOICE = 0.75
_ALONE_PENALTY = 0.4  # a tile that contradicts its region is heard too, if it is this much surer


@dataclass(frozen=True)
class Verdicts:
    """One row per tile."""

    suspicion: np.ndarray
    suggested: np.ndarray
    """The best class other than the given one."""
    held_out: Prediction
    separated: np.ndarray
    """Whether its whole region was held out. If not, its neighbours vouched for it."""
    model: PostNet
    model_id: str


def judge(tiles: TileSet, seed: int = 0) -> Verdicts:
    if tiles.by_region:
        examples, separated = tiles.examples(tiles.by_region)
        moments = FoldedMoments(examples, tiles.encoder.texture_start)
    else:
        # Tiles are dealt out singly, so their neighbours are seen, and fine likeness, even of stain, is evidence.
        examples, _ = tiles.examples([np.random.default_rng(seed).integers(64, size=len(tiles.labels))])
        separated = np.zeros(len(tiles.labels), bool)
        moments = FoldedMoments(replace(examples, nuisance=None), tiles.encoder.texture_start, _FINE_SHRINKAGE)
    # Wrong labels teach the model to doubt right ones, so it is fitted once more with the suspects turned down.
    margins, _ = _margins(moments.held_out(familiarity=False)[0].numpy(), tiles)
    moments.lower_weights(np.where(margins > -0.2, 0.02 + 0.98 * expit(-10 * margins), 1))
    fitter = PostNetFitter(moments)
    margins, suggested = _margins(fitter.scores.numpy(), tiles)
    model, held_out = fitter.fit(seed)
    suspicion = np.where(tiles.confirmed | (examples.folds < 0), 0, expit(2 * margins))
    return Verdicts(suspicion, suggested, held_out, separated, model, f"postnet-{uuid.uuid4().hex[:12]}")


def explain_blind_spots(tiles: TileSet, verdicts: Verdicts) -> None:
    counts = np.bincount(tiles.labels)
    if lone := [tiles.classes[label] for label in np.flatnonzero(counts == 1)]:
        _log.warning(f"There is one tile of {some(lone, len(lone))}, and nothing to check it against.")
    unseparated = [tiles.classes[label] for label in np.unique(tiles.labels[~verdicts.separated]) if counts[label] > 1]
    if not tiles.by_region:
        _log.warning(
            "With no regions to hold out, stray wrong tiles are found, but a wholly wrong region may not be. "
            "A CSV can name them in a `region` column."
        )
    elif unseparated:
        _log.warning(
            f"Nearly all of {some(unseparated, len(unseparated))} lies in one region, so there is nothing to check "
            "that region against as a whole. Stray wrong tiles in it are still found."
        )


def _margins(scores: np.ndarray, tiles: TileSet) -> tuple[np.ndarray, np.ndarray]:
    """By how much the best other class leads the given one, and that class."""
    _, group, sizes = np.unique(
        tiles.regions * len(tiles.classes) + tiles.labels, return_inverse=True, return_counts=True
    )
    means = np.stack([np.bincount(group, column) for column in scores.T], 1) / sizes[:, None]
    rows = np.arange(len(scores))

    def lead(scores: np.ndarray) -> np.ndarray:
        leads = scores - scores[rows, tiles.labels, None]
        leads[rows, tiles.labels] = -np.inf
        return leads

    leads = np.maximum(lead(scores + _REGION_VOICE * (means[group] - scores)), lead(scores) - _ALONE_PENALTY)
    margins = np.where(tiles.confirmed, -1, leads.max(1))
    return margins, leads.argmax(1)
