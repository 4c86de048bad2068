"""Scores of a classifier's predictions."""

import numpy as np

BINS = 15


def brier(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The mean squared distance to the true class: from 0 to 2."""
    return float(np.square(probabilities - np.eye(probabilities.shape[1])[labels]).sum(1).mean())


def reliability(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each occupied bin of confidence: its tiles, their mean confidence and their accuracy."""
    bins = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    return (
        counts[used],
        np.bincount(bins, confidence)[used] / counts[used],
        np.bincount(bins, right)[used] / counts[used],
    )


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    counts, mean_confidence, accuracy = reliability(confidence, right)
    return float(np.average(np.abs(mean_confidence - accuracy), weights=counts))
