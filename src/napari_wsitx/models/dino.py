"""Self-distillation with no labels (Caron et al. 2021): a student learns to agree with its own running average."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

_STUDENT_TEMPERATURE, _TEACHER_TEMPERATURE = 0.1, 0.04
_BOTTLENECK = 256


class _Projector(nn.Module):
    """An encoder with DINO's head, which is in proportion to it."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        width = vit.num_features
        hidden = min(2048, 16 * width // 3)
        normed = partial(nn.BatchNorm1d, track_running_stats=False)  # without it, the first thousands of steps are lost
        self.vit = vit
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            normed(hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            normed(hidden),
            nn.GELU(),
            nn.Linear(hidden, _BOTTLENECK),
            normed(_BOTTLENECK, affine=False),
        )
        for layer in self.mlp[::3]:
            nn.init.trunc_normal_(layer.weight, std=0.02)  # type: ignore[arg-type]
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.prototypes = nn.Parameter(nn.functional.normalize(torch.randn(2 * hidden, _BOTTLENECK)))

    def head(self, embeddings: Tensor) -> Tensor:
        return nn.functional.normalize(self.mlp(embeddings).float()) @ nn.functional.normalize(self.prototypes).T

    def forward(self, batches: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.head(self.vit(each)) for each in batches])


def _balanced(logits: Tensor) -> Tensor:
    """Sinkhorn-Knopp, as in DINOv2: a softmax under which a batch uses all prototypes alike.

    DINO's running centre does that too, but only after thousands of steps.
    """
    targets = (logits - logits.max()).exp()
    for _ in range(3):
        targets = targets / targets.sum(0, keepdim=True).clamp(min=1e-30)
        targets = targets / targets.sum(1, keepdim=True).clamp(min=1e-30)
    return targets


class Dino(nn.Module):
    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.student = _Projector(vit)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False).eval()

    def forward(self, large: Tensor, small: Tensor) -> tuple[Tensor, Tensor]:
        """Views (2, B, 3, H, W) and (n, B, 3, h, w) -> the loss, and the spread of the teacher's embeddings.

        That is 1 less their mean cosine, and near 0 once training has collapsed.
        """
        count = large.shape[1]
        with torch.no_grad():
            embeddings = self.teacher.vit(large.flatten(0, 1))
            targets = _balanced(self.teacher.head(embeddings).float() / _TEACHER_TEMPERATURE)
            spread = 1 - nn.functional.normalize(embeddings.float()).mean(0).square().sum()
        guesses = (self.student([large.flatten(0, 1), small.flatten(0, 1)]).float() / _STUDENT_TEMPERATURE).log_softmax(
            1
        )
        with torch.autocast(large.device.type, enabled=False):
            pairs = (
                -torch.einsum("tbk,sbk->ts", targets.unflatten(0, (2, count)), guesses.unflatten(0, (-1, count)))
                / count
            )
        return (pairs.sum() - pairs.diagonal().sum()) / (pairs.numel() - 2), spread

    @torch.no_grad()
    def update_teacher(self, momentum: float) -> None:
        for follower, leader in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            follower.lerp_(leader, 1 - momentum)
