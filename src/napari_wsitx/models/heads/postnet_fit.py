"""Fitting a PostNet in a second, on what it makes of tiles that it has not seen.

The flows are trained on held-out latents. So they learn how classes spread on new tissue, and no label can
vouch for itself.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_wsitx.models.heads.geometry import FoldedMoments
from napari_wsitx.models.heads.head import UNFAMILIAR_SHARE, Prediction
from napari_wsitx.models.heads.postnet import PostNet, uncertain_cross_entropy

_ENOUGH_TILES = 50  # of a class
_STEPS = 80
_BATCH = 256
_DENSITY_WEIGHT = 0.02  # the cross-entropy alone does not care whether a flow is a fair density
_EVIDENCE_AT_THE_BAR = 16  # for each class, on a tile that is just unfamiliar; below it, probabilities even out
_CALIBRATION_TILES = 4096


@dataclass(frozen=True)
class Hyperparameters:
    latent: int | None = None
    """At most one less than the classes, which is the default."""
    layers: int = 2
    learning_rate: float = 0.03


class PostNetFitter:
    """Holds what does not depend on the hyper-parameters, so that a search over them is quick.

    `coarser` has the same tiles in folds of whole slides, where `moments` has regions. The flows then train on both
    kinds of held-out latents: those of slides alone are honest about new slides, but teach the quirks of a few.
    """

    def __init__(self, moments: FoldedMoments, coarser: FoldedMoments | None = None) -> None:
        self._moments = moments
        self._geometry = moments.geometry()
        self._labels = torch.tensor(moments.examples.labels).long()
        self._held_out = [each.held_out() for each in (moments, coarser) if each]
        self.scores = self._held_out[-1][0]

    def fit(
        self, seed: int, settings: Hyperparameters | None = None, only: Tensor | None = None
    ) -> tuple[PostNet, Prediction]:
        """The model, and its held-out prediction for each tile. `only` marks the tiles that its flows may see."""
        moments, generator = self._moments, torch.Generator().manual_seed(seed)
        classes, settings = moments.examples.classes, settings or Hyperparameters()
        latent = min(settings.latent or classes, classes - 1)
        model = PostNet(len(moments.mean), classes, self._geometry.texture_start, latent, settings.layers)
        model.mean, model.scale, model.geometry = moments.mean, moments.scale, self._geometry

        weights = moments.weights if only is None else moments.weights * only
        weights = weights / torch.bincount(self._labels, weights).clamp(min=1e-12)[self._labels]
        parts = torch.multinomial(weights, _CALIBRATION_TILES, True, generator=generator).chunk(len(self._held_out))
        scores, familiarity = (
            torch.cat([pair[n][rows] for pair, rows in zip(self._held_out, parts, strict=True)]) for n in (0, 1)
        )
        labels = self._labels[torch.cat(parts)]
        # Few tiles would teach the flows their noise, so those stay close to how they start.
        per_class = len(self._labels) / classes
        trust = per_class**2 / (per_class**2 + _ENOUGH_TILES**2)
        model.usual_familiarity = torch.stack([familiarity.mean(0), familiarity.std(0).clamp(min=0.03)])
        _start_as_gaussians(model, scores, labels, trust, generator)
        _set_the_bar(model, scores, familiarity)
        _train(model, scores, model.log_familiarity(familiarity), labels, trust * settings.learning_rate, generator)
        _set_the_bar(model, scores, familiarity)
        model.eval().requires_grad_(False)
        return model, model.prediction(*model.dirichlet(*self._held_out[-1]))


@torch.no_grad()
def _start_as_gaussians(
    model: PostNet, scores: Tensor, labels: Tensor, trust: float, generator: torch.Generator
) -> None:
    """Of one width, each between its class's mean and where the regression aims that class."""
    classes, latent = model.to_latent.shape
    # Scores sum to 1, so they span one dimension less than the classes; a smaller latent keeps the widest.
    flat = torch.eye(classes) - 1 / classes
    model.to_latent = torch.linalg.eigh(flat @ scores.T.cov() @ flat + flat).eigenvectors[:, -latent:].contiguous()
    z, members = scores @ model.to_latent, nn.functional.one_hot(labels, classes).float()
    lead = ((scores * members).sum(1).mean() - 1 / classes) * classes / (classes - 1)
    aims = lead.clamp(min=0.05) * model.to_latent
    means = torch.lerp(aims, members.T @ z / members.sum(0).clamp(min=1)[:, None], trust)
    model.flows.location.copy_(means)
    model.flows.centres.normal_(std=0.5, generator=generator)

    def surprise(log_scale: Tensor) -> float:
        return float(nn.functional.cross_entropy(-torch.cdist(z, means).square() / (2 * log_scale).exp() / 2, labels))

    spread = (z - means[labels]).square().mean().clamp(min=0.005).log() / 2
    model.flows.log_scale.fill_(min(spread + torch.linspace(-0.2, 0.8, 11), key=surprise))


@torch.no_grad()
def _set_the_bar(model: PostNet, scores: Tensor, familiarity: Tensor) -> None:
    """Choose N_c, the same for each class, so that evidence runs out where tiles become unfamiliar."""
    model.least_familiar = torch.tensor(math.log(_EVIDENCE_AT_THE_BAR * scores.shape[1]))
    model.log_counts += model.least_familiar - model.dirichlet(scores, familiarity)[2].quantile(UNFAMILIAR_SHARE)


@torch.enable_grad()
def _train(
    model: PostNet, scores: Tensor, log_familiarity: Tensor, labels: Tensor, rate: float, generator: torch.Generator
) -> None:
    classes, latent = model.to_latent.shape
    # A smaller latent must choose what to keep. It stays orthonormal, or shrinking would pass for density.
    directions = model.to_latent.clone().requires_grad_(latent < classes - 1)
    optimizer = torch.optim.Adam([*model.flows.parameters(), directions], lr=rate, fused=True)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / _STEPS)
        batch = torch.randint(len(labels), (_BATCH,), generator=generator)
        if directions.requires_grad:
            model.to_latent = directions @ torch.linalg.inv(torch.linalg.cholesky(directions.T @ directions)).T
        evidence = model.latent_evidence(scores[batch])
        loss = uncertain_cross_entropy(evidence + log_familiarity[batch, None], labels[batch]).mean()
        optimizer.zero_grad()
        (loss - _DENSITY_WEIGHT * evidence.gather(1, labels[batch, None]).mean()).backward()
        optimizer.step()
    model.to_latent = model.to_latent.detach()
