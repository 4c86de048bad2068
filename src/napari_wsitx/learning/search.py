"""The hyper-parameter search of Attias (2023), for PostNet."""

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from napari_wsitx.learning.metrics import brier
from napari_wsitx.models.heads.head import Examples, Prediction
from napari_wsitx.models.heads.postnet_fit import Hyperparameters, PostNetFitter
from napari_wsitx.progress import Progress


def search(fitter: PostNetFitter, examples: Examples, trials: int, seed: int, progress: Progress) -> Hyperparameters:
    """The best of the defaults and random settings. Flows trained on half of the folds are scored on the rest."""
    rng = np.random.default_rng(seed)
    candidates = [Hyperparameters()] + [
        Hyperparameters(int(rng.integers(2, 9)), int(rng.integers(1, 5)), float(10 ** rng.uniform(-3, -1)))
        for _ in range(trials - 1)
    ]
    scoring = np.zeros(len(examples.labels), bool)
    for label in range(examples.classes):
        own = examples.labels == label
        scoring |= own & np.isin(examples.folds, np.unique(examples.folds[own])[1::2])
    if not scoring.any():
        return candidates[0]
    labels, scores, accuracies = (
        np.r_[examples.labels[scoring], examples.labels[~scoring]],
        list[float](),
        list[float](),
    )
    for candidate in candidates:
        progress("Searching hyper-parameters", len(scores), trials)
        halves = [fitter.fit(seed, candidate, only=torch.tensor(~half))[1][half] for half in (scoring, ~scoring)]
        scores.append(_objective(held_out := Prediction.joined(halves), labels))
        accuracies.append(np.mean(held_out.classes == labels))
    # The objective also rewards a model that is wrong more often, as long as it knows when.
    return candidates[int(np.argmax(np.where(np.array(accuracies) >= accuracies[0], scores, -np.inf)))]


def _objective(prediction: Prediction, labels: np.ndarray) -> float:
    """(epistemic + aleatoric - Brier) / 3. A confidence scores by how well it picks out the right answers."""
    right = prediction.classes == labels
    confidences = (prediction.epistemic, prediction.aleatoric) if right.any() else ()
    ranking = sum(average_precision_score(right, confidence) for confidence in confidences)
    return (ranking - brier(prediction.probabilities, labels) / 2) / 3
