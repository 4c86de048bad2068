"""How well a mask matches the truth."""

import numpy as np


def confusion(truth: np.ndarray, found: np.ndarray, classes: int) -> np.ndarray:
    """Pixel counts, true class by found class. Negative truth does not count."""
    labelled = truth >= 0
    pairs = truth[labelled].astype(np.int64) * classes + found[labelled]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def dice(counts: np.ndarray) -> np.ndarray:
    """For each class, of one confusion matrix or a stack; NaN for one that is in neither mask."""
    sizes = counts.sum(-1) + counts.sum(-2)
    return 2 * counts.diagonal(0, -2, -1) / np.where(sizes, sizes, np.nan)


def iou(counts: np.ndarray) -> np.ndarray:
    return (scores := dice(counts)) / (2 - scores)


def mean_dice(counts: np.ndarray) -> float:
    """Over the classes that are truly there."""
    return float(dice(counts)[counts.any(1)].mean())
