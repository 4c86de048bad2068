"""The small head that scores each tile of a bag."""

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.mil.pooling import POOLINGS, Instances

_HIDDEN, _GATE = 64, 32
_DROPOUT, _SAMPLES = 0.25, 16
_ROWS_AT_ONCE = 16384
_FARTHEST = 1e4  # deviations, well within float16


class Whitening(nn.Module):
    """Features -> their main directions, each of about the same variance, and of length 1 on average."""

    mean: Tensor
    axes: Tensor
    variances: Tensor
    """What each direction was divided by the root of, relative to the features' mean variance."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(features, width))
        self.register_buffer("variances", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) @ self.axes

    def apply_to(self, rows: np.ndarray) -> Tensor:
        """For a bag of any size, as float16. Columns past the features are ignored."""
        parts = (rows[start : start + _ROWS_AT_ONCE, : len(self.mean)] for start in range(0, len(rows), _ROWS_AT_ONCE))
        return torch.cat([self(torch.tensor(part)).clamp(-_FARTHEST, _FARTHEST).half() for part in parts])


class MilNetwork(nn.Module):
    """It has an output for each class but the `negative` one, which is the absence of all evidence."""

    masks: Tensor

    def __init__(self, features: int, width: int, classes: int, negative: int | None, pooling: str) -> None:
        super().__init__()
        self.settings = {
            "features": features,
            "width": width,
            "classes": classes,
            "negative": negative,
            "pooling": pooling,
        }
        self.sought = [index for index in range(classes) if index != negative]
        """The class of each output."""
        self.classes, self.features, self.pooling = classes, features, POOLINGS[pooling]
        self.whitening = Whitening(features, width)
        self.hidden = nn.Linear(width, _HIDDEN)
        self.output = nn.Linear(width + _HIDDEN, len(self.sought))
        self.gate, self.attend = nn.Linear(width, 2 * _GATE), nn.Linear(_GATE, len(self.sought))
        # The same draws for every tile and every call, so that predictions are repeatable.
        self.register_buffer("masks", torch.ones(_SAMPLES, width + _HIDDEN))

    @torch.no_grad()
    def draw_weights(self, generator: torch.Generator) -> None:
        """From a generator of its own, as other threads use the global one."""
        for each in self.parameters():
            each.zero_()
        for layer in (self.hidden, self.gate):
            layer.weight.normal_(std=(3 * layer.in_features) ** -0.5, generator=generator)
        self.masks.copy_(_kept(self.masks, generator))

    def instances(self, whitened: Tensor, dropout: torch.Generator | None = None) -> Instances:
        inputs = whitened.float()
        units = torch.cat([inputs, self.hidden(inputs).relu()], -1)
        logits = self.output(units)
        with torch.no_grad():
            drawn = (units @ (self.output.weight[:, None] * self.masks).flatten(0, 1).T).unflatten(-1, (-1, _SAMPLES))
            spread = (drawn + self.output.bias[:, None]).sigmoid().std(-1)
        signal, gate = self.gate(inputs).chunk(2, -1)
        attention = self.attend(signal.tanh() * gate.sigmoid()) + logits.detach()
        passed_on = self.output(units * _kept(units, dropout)) if dropout else logits
        return Instances(passed_on, logits.detach().double().sigmoid(), spread, attention)

    @torch.no_grad()
    def scan(self, whitened: Tensor) -> Instances:
        """For one bag of any size."""
        parts = [self.instances(part) for part in whitened.split(_ROWS_AT_ONCE)]
        return Instances(
            *(torch.cat([getattr(part, name) for part in parts]) for name in Instances.__dataclass_fields__)
        )

    def pooled(self, instances: Instances) -> np.ndarray:
        """A bag's logit for each class, which is 0 for the negative one. In float64, nearly sure bags still rank."""
        logits = np.zeros(self.classes)
        logits[self.sought] = self.pooling.pool(instances.logits, self.pooling.log_priority(instances)).numpy()
        return logits


def _kept(units: Tensor, generator: torch.Generator) -> Tensor:
    return (torch.rand(units.shape, generator=generator) > _DROPOUT) / (1 - _DROPOUT)
