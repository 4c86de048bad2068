"""Radial normalising flows (Rezende and Mohamed 2015), one for each class, evaluated together."""

import math

import torch
from torch import Tensor, nn


class RadialFlows(nn.Module):
    def __init__(self, classes: int, size: int, layers: int) -> None:
        super().__init__()
        # With equal raw widths and strengths a layer is the identity, so each density starts as a Gaussian.
        self.location = nn.Parameter(torch.zeros(classes, size))
        self.log_scale = nn.Parameter(torch.zeros(classes, 1))
        self.centres = nn.Parameter(torch.zeros(layers, classes, size))
        self.raw_widths = nn.Parameter(torch.zeros(layers, classes, 1))
        self.raw_strengths = nn.Parameter(torch.zeros(layers, classes, 1))

    def forward(self, latent: Tensor) -> Tensor:
        """(B, size) -> log p(latent | class), (B, classes)."""
        size = latent.shape[-1]
        z = (latent[:, None] - self.location) * torch.exp(-self.log_scale)
        log_determinant = -size * self.log_scale
        widths = nn.functional.softplus(self.raw_widths)
        strengths = nn.functional.softplus(self.raw_strengths) - widths
        for z0, a, b in zip(self.centres, widths, strengths, strict=True):
            offset = z - z0
            r = offset.norm(dim=-1, keepdim=True)
            h = 1 / (a + r)
            z = z + b * h * offset
            log_determinant = log_determinant + (size - 1) * torch.log1p(b * h) + torch.log1p(b * h - b * r * h**2)
        return log_determinant[..., 0] - (z.square().sum(-1) + size * math.log(2 * math.pi)) / 2
