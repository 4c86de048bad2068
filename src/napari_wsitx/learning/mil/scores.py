"""Scores of bag predictions, with confidence intervals."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax
from scipy.stats import rankdata

from napari_wsitx.learning.mil.bags import Bag

_RESAMPLES = 1000


def groups_of(bags: Sequence[Bag]) -> np.ndarray:
    """A number that the bags of one patient share, and those of one slide."""
    first: dict[tuple[str, str], int] = {}
    links = [
        (number, first.setdefault((kind, name.casefold()), number))
        for number, bag in enumerate(bags)
        for kind, name in (("patient", bag.patient), ("slide", bag.slide), ("bag", str(number)))
        if name
    ]
    return connected_components(coo_array((np.ones(len(links)), np.transpose(links))), directed=False)[1]


def auroc(is_own: np.ndarray, scores: np.ndarray) -> float:
    """NaN where one side is empty. It is Mann and Whitney's U, which is quick enough to resample."""
    own, others = is_own.sum(), (~is_own).sum()
    return float((rankdata(scores)[is_own].sum() - own * (own + 1) / 2) / (own * others)) if own and others else np.nan


def bag_scores(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray, seed: int) -> dict[str, float]:
    """Each with its 95% interval as `_low` and `_high`, from resampling whole groups."""
    scores, right, classes = log_softmax(logits, 1), logits.argmax(1) == labels, np.unique(labels)
    if logits.shape[1] == 2:  # these do not round to a tie where the model is sure
        scores = logits - logits[:, ::-1]

    def measured(rows: np.ndarray) -> tuple[float, float]:
        return float(np.mean([auroc(labels[rows] == each, scores[rows, each]) for each in classes])), right[rows].mean()

    members, rng = [np.flatnonzero(groups == group) for group in np.unique(groups)], np.random.default_rng(seed)
    draws = (rng.integers(len(members), size=len(members)) for _ in range(_RESAMPLES))
    resampled = np.array([measured(np.concatenate([members[each] for each in draw])) for draw in draws])
    metrics: dict[str, float] = {}
    for name, value, spread in zip(("auroc", "accuracy"), measured(np.arange(len(labels))), resampled.T, strict=True):
        if np.isfinite(value):
            low, high = np.nanpercentile(spread, (2.5, 97.5))
            if value == 1:  # every resample is perfect too, so take the exact bound for that many successes
                fewest = min(len(np.unique(groups[labels == each])) for each in classes)
                low = 0.025 ** (1 / (fewest if name == "auroc" else len(members)))
            metrics |= {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}
    return metrics
