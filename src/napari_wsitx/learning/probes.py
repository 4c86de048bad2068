"""How much an encoder's embeddings say about labels, on tiles that were held out with their slide or region."""

from collections.abc import Callable

import numpy as np

_NEIGHBOURS = 20
_TEMPERATURE = 0.07
_NEVER = -100.0
_ROWS_AT_ONCE = 2048

Probe = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Known features, their labels, other features -> labels for those."""


def nearest_neighbours(known: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """DINO's vote: the 20 nearest by cosine, the nearer counting for more."""
    known, asked = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-9) for each in (known, asked))
    count, answers = min(_NEIGHBOURS, len(known)), []
    for start in range(0, len(asked), _ROWS_AT_ONCE):
        cosines = asked[start : start + _ROWS_AT_ONCE] @ known.T
        nearest = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        votes = np.zeros((len(cosines), labels.max() + 1))
        np.add.at(
            votes,
            (np.arange(len(cosines))[:, None], labels[nearest]),
            np.exp(np.take_along_axis(cosines, nearest, 1) / _TEMPERATURE),
        )
        answers.append(votes.argmax(1))
    return np.concatenate(answers)


def linear(known: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    weights, biases = linear_model(known, labels, labels.max() + 1)
    return (asked @ weights.T + biases).argmax(1)


def linear_model(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """A logistic regression's weights (classes, features) and biases. It never chooses a class that it has not seen."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    mean, deviation = features.mean(0), features.std(0) + 1e-6
    model = LogisticRegression(C=0.1, max_iter=300, tol=1e-3).fit((features - mean) / deviation, labels)
    signs = np.array([-0.5, 0.5]) if len(model.classes_) == 2 else np.ones(1)  # it gives two classes one row
    weights, biases = np.zeros((classes, len(mean))), np.full(classes, _NEVER)
    weights[model.classes_] = signs[:, None] * model.coef_ / deviation
    biases[model.classes_] = signs * model.intercept_ - weights[model.classes_] @ mean
    return weights, biases


def held_out_accuracy(probe: Probe, features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    features, right = features.astype(np.float32), []
    for fold in np.unique(folds[folds >= 0]):
        if len(np.unique(labels[~(out := folds == fold)])) > 1:
            right.append(probe(features[~out], labels[~out], features[out]) == labels[out])
    return float(np.concatenate(right).mean()) if right else float("nan")
