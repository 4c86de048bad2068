"""Splitting labelled tiles so that neighbours, which vouch for each other, stay together."""

from collections.abc import Sequence

import numpy as np

_LEAST_REMAINING = 0.25  # of a class, when its largest fold is held out


def assign_folds(labels: np.ndarray, groupings: Sequence[np.ndarray], count: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's fold, and whether it was kept apart from its whole group.

    `groupings` are coarsest first, such as slides and then regions. Each class uses the first one that
    leaves enough of it to learn from. Failing all, it is cut into runs; a lone tile gets fold -1.
    """
    folds = np.full(len(labels), -1)
    for groups in groupings:
        proposed = spread_groups(labels, groups, count)
        for label in np.unique(labels[folds < 0]):
            own = labels == label
            if np.bincount(proposed[own]).max() <= (1 - _LEAST_REMAINING) * own.sum():
                folds[own] = proposed[own]
    separated = folds >= 0
    for label in np.unique(labels[~separated]):
        rows = np.flatnonzero(labels == label)
        if len(rows) > 1:
            rows = rows[np.argsort(groupings[-1][rows], kind="stable")] if groupings else rows
            folds[rows] = np.arange(len(rows)) * count // len(rows)
    return folds, separated


def spread_groups(labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Whole groups go, largest first, to the fold that has least of their classes."""
    _, numbers = np.unique(groups, return_inverse=True)
    shares = np.zeros((numbers.max() + 1, labels.max() + 1))
    np.add.at(shares, (numbers, labels), 1 / np.bincount(labels)[labels])
    filled, chosen = np.zeros((count, shares.shape[1])), np.zeros(len(shares), int)
    for group in np.argsort(-shares.sum(1), kind="stable"):
        chosen[group] = np.argmin(filled @ shares[group] + 1e-9 * filled.sum(1))
        filled[chosen[group]] += shares[group]
    return chosen[numbers]
