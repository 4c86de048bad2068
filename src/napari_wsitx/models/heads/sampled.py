"""Monte Carlo dropout (Gal and Ghahramani 2016) and deep ensembles (Lakshminarayanan et al. 2017).

Both average several small networks, and are unsure where those disagree.
"""

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.heads.head import (
    UNFAMILIAR_SHARE,
    Examples,
    Head,
    Prediction,
    against_the_rest,
    standardization,
)

_HIDDEN = 64
_STEPS = 300
_BATCH = 128
_FOLDS = 4


class SampledHead(Head):
    masks: Tensor
    temperature: Tensor

    def __init__(self, features: int, classes: int, members: int, samples: int, dropout: float) -> None:
        super().__init__(features=features, classes=classes, members=members, samples=samples, dropout=dropout)
        self.inner = nn.Parameter(torch.zeros(members, features, _HIDDEN))
        self.outer = nn.Parameter(torch.zeros(members, _HIDDEN, classes))
        self.inner_bias = nn.Parameter(torch.zeros(members, 1, _HIDDEN))
        self.outer_bias = nn.Parameter(torch.zeros(members, 1, classes))
        # Drawn once, so that a tile always gets the same answer.
        self.register_buffer("masks", torch.ones(samples, 1, 1, _HIDDEN))
        self.register_buffer("temperature", torch.tensor(1.0))

    def logits(self, standard: Tensor, masks: Tensor) -> Tensor:
        """(networks, B, classes)."""
        hidden = (standard @ self.inner + self.inner_bias).relu()
        return ((hidden * masks) @ self.outer + self.outer_bias).flatten(0, -3)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.pooled(self.logits(self.standardized(features), self.masks))

    def pooled(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Epistemic confidence is minus the log of the mutual information between class and network."""
        each = (logits / self.temperature).double().softmax(-1)
        mean = each.mean(0)
        information = torch.special.entr(mean).sum(-1) - torch.special.entr(each).sum(-1).mean(0)
        return mean.float(), mean.argmax(1), -information.clamp(min=1e-12).log().float()

    def log_odds(self, features: Tensor, target: int) -> Tensor:
        return against_the_rest(self.logits(self.standardized(features), self.masks).mean(0) / self.temperature, target)


@torch.no_grad()
def fit_sampled(
    examples: Examples, seed: int, members: int, samples: int, dropout: float
) -> tuple[SampledHead, Prediction]:
    """The model, and its held-out prediction for each tile, on which its temperature and bar are set."""
    generator, (mean, scale) = torch.Generator().manual_seed(seed), standardization(examples)
    features, labels = torch.tensor(examples.features), torch.tensor(examples.labels).long()
    weights = examples.balanced_weights()

    def draw_masks(*shape: int) -> Tensor:
        return (torch.rand(*shape, _HIDDEN, generator=generator) >= dropout) / (1 - dropout)

    def train(weights: Tensor) -> SampledHead:
        model = SampledHead(len(mean), examples.classes, members, samples, dropout)
        model.mean, model.scale, model.masks = mean, scale, draw_masks(samples, 1, 1)
        for layer in (model.inner, model.outer):
            layer.normal_(std=layer.shape[1] ** -0.5, generator=generator)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.5, fused=True)
        for batch in torch.multinomial(weights, _STEPS * _BATCH, True, generator=generator).split(_BATCH):
            with torch.enable_grad():
                logits = model.logits(model.standardized(features[batch].float()), draw_masks(members, _BATCH))
                optimizer.zero_grad()
                nn.functional.cross_entropy(logits.flatten(0, 1), labels[batch].repeat(members)).backward()
            optimizer.step()
        return model.eval().requires_grad_(False)

    model = train(weights)
    held_out = torch.empty(members * samples, len(labels), examples.classes)
    folds = np.where(examples.folds < 0, -1, examples.folds % _FOLDS)
    for fold in np.unique(folds):
        rows = torch.tensor(folds == fold)
        other = model if fold < 0 or rows.all() else train(weights * ~rows)
        held_out[:, rows] = other.logits(other.standardized(features[rows].float()), other.masks)

    def surprise(temperature: Tensor) -> float:
        given = (held_out / temperature).softmax(-1).mean(0).gather(1, labels[:, None])[:, 0]
        return float(-weights @ given.clamp(min=1e-9).log())

    model.temperature = min(torch.logspace(-0.3, 0.9, 13), key=surprise).clone()
    pooled = model.pooled(held_out)
    model.least_familiar = pooled[2].quantile(UNFAMILIAR_SHARE)
    return model, model.prediction(*pooled)
