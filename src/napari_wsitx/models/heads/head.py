"""What every classifier on features offers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.batches import on_one_core

UNFAMILIAR_SHARE = 0.05
"""Of held-out familiar tiles: those with the least evidence set the bar for "unfamiliar"."""
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Prediction:
    """One row per tile. Both confidences are higher when surer."""

    probabilities: np.ndarray
    classes: np.ndarray
    epistemic: np.ndarray
    unfamiliar: np.ndarray

    @property
    def aleatoric(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def __getitem__(self, rows: Any) -> "Prediction":
        return Prediction(*(getattr(self, each.name)[rows] for each in fields(self)))


@dataclass(frozen=True)
class Examples:
    features: np.ndarray
    labels: np.ndarray
    """From 0, with none missing."""
    folds: np.ndarray
    """Tiles that are held out together; those of fold -1 never are."""
    weights: np.ndarray
    """Within a class. The classes weigh the same."""
    nuisance: np.ndarray | None = None
    """Rows by which features change when a tile is turned and restained, which should not matter."""

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def balanced_weights(self) -> Tensor:
        """They sum to 1."""
        totals = np.bincount(self.labels, self.weights)
        return torch.tensor(self.weights / (totals[self.labels] * len(totals)), dtype=torch.float32)


class Head(nn.Module):
    mean: Tensor
    scale: Tensor
    least_familiar: Tensor

    def __init__(self, **settings: Any) -> None:
        """`settings` are the subclass's own arguments, which a model's card keeps."""
        super().__init__()
        self.settings = settings
        self.register_buffer("mean", torch.zeros(settings["features"]))
        self.register_buffer("scale", torch.ones(settings["features"]))
        self.register_buffer("least_familiar", torch.tensor(0.0))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features (B, n) -> probabilities (B, classes), the most likely classes, and epistemic confidence."""
        raise NotImplementedError

    def log_odds(self, features: Tensor, target: int) -> Tensor:
        """What relevancy explains."""
        raise NotImplementedError

    def standardized(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    @torch.no_grad()
    def predict(self, features: np.ndarray) -> Prediction:
        starts = range(0, max(len(features), 1), _ROWS_AT_ONCE)
        parts = [self(torch.tensor(features[start : start + _ROWS_AT_ONCE]).float()) for start in starts]
        return self.prediction(*map(torch.cat, zip(*parts, strict=True)))

    def predict_beside_a_model(self, features: np.ndarray) -> Prediction:
        return on_one_core(lambda: self.predict(features))

    def prediction(self, probabilities: Tensor, classes: Tensor, epistemic: Tensor) -> Prediction:
        unfamiliar = epistemic < self.least_familiar
        return Prediction(probabilities.numpy(), classes.numpy(), epistemic.numpy(), unfamiliar.numpy())


def standardization(examples: Examples) -> tuple[Tensor, Tensor]:
    """Each feature's mean and deviation, from a few thousand tiles."""
    rows = slice(None, None, len(examples.labels) // _ROWS_AT_ONCE + 1)
    features, weights = torch.tensor(examples.features[rows]).float(), examples.balanced_weights()[rows]
    mean = weights @ features / weights.sum()
    deviation = (weights @ (features - mean).square() / weights.sum()).sqrt()
    # Tiles that are few or alike hardly vary, and dividing by that would blow up any other change.
    if examples.nuisance is not None:
        deviation = deviation.maximum(torch.tensor(examples.nuisance).square().mean(0).sqrt() / 4)
    return mean, deviation.clamp(min=0.02)


def against_the_rest(scores: Tensor, target: int) -> Tensor:
    """Log-odds, from log scores (B, classes)."""
    others = [index for index in range(scores.shape[1]) if index != target]
    return scores[:, target] - scores[:, others].logsumexp(1)
