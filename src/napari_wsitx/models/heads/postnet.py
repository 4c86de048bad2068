"""Posterior Network (Charpentier et al. 2020): class densities as the evidence of a Dirichlet."""

import torch
from torch import Tensor, nn

from napari_wsitx.models.heads.flows import RadialFlows
from napari_wsitx.models.heads.geometry import Geometry
from napari_wsitx.models.heads.head import Head, against_the_rest

_LOG_EVIDENCE_LIMIT = 30
_ENTROPY_WEIGHT = 1e-5
# Log evidence for each standard deviation of familiarity. It outweighs the latent density, which ranks less well.
_STEEPNESS = 5.0
_TEXTURE_WEIGHT = 0.25


class PostNet(Head):
    """A small latent folds unseen tissue onto known classes. So a class's density is that of its flow over the
    latent, times a factor, shared by all classes, for how familiar the features were before the projection.
    """

    to_latent: Tensor
    log_counts: Tensor
    usual_familiarity: Tensor

    def __init__(self, features: int, classes: int, texture_start: int, latent: int, layers: int) -> None:
        super().__init__(features=features, classes=classes, texture_start=texture_start, latent=latent, layers=layers)
        self.geometry = Geometry(features, classes, texture_start)
        self.flows = RadialFlows(classes, latent, layers)
        self.register_buffer("to_latent", torch.zeros(classes, latent))
        self.register_buffer("log_counts", torch.zeros(classes))
        self.register_buffer("usual_familiarity", torch.tensor([[0.0, 0.0], [1.0, 1.0]]))  # means, then deviations

    def latent_evidence(self, scores: Tensor) -> Tensor:
        """log N_c p(z | c)."""
        return self.log_counts + self.flows(scores @ self.to_latent)

    def log_familiarity(self, familiarity: Tensor) -> Tensor:
        mean, deviation = self.usual_familiarity
        cosine, texture = ((familiarity - mean) / deviation).T
        return _STEEPNESS * (cosine + _TEXTURE_WEIGHT * texture)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        standard = self.standardized(features)
        return self.dirichlet(self.geometry.scores(standard), self.geometry.familiarity(standard))

    def dirichlet(self, scores: Tensor, familiarity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Epistemic confidence is the log of the total evidence, which still ranks where 1 + evidence is 1."""
        evidence = self.latent_evidence(scores) + self.log_familiarity(familiarity)[:, None]
        return nn.functional.softplus(evidence).softmax(1), evidence.argmax(1), evidence.logsumexp(1)

    def log_odds(self, features: Tensor, target: int) -> Tensor:
        return against_the_rest(self.latent_evidence(self.geometry.scores(self.standardized(features))), target)


def uncertain_cross_entropy(log_evidence: Tensor, labels: Tensor) -> Tensor:
    """The expected cross-entropy under the Dirichlet, less a little of its entropy; one value per tile."""
    alpha = 1 + log_evidence.clamp(-_LOG_EVIDENCE_LIMIT, _LOG_EVIDENCE_LIMIT).double().exp()
    expected = torch.digamma(alpha.sum(1)) - torch.digamma(alpha.gather(1, labels[:, None])[:, 0])
    return (expected - _ENTROPY_WEIGHT * torch.distributions.Dirichlet(alpha, validate_args=False).entropy()).float()
