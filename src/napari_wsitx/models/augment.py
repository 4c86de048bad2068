"""Random views of tiles, as another section, lab or scanner might have given them."""

import math

import torch
from torch import Tensor, nn

from napari_wsitx.models.variation import STAINS

_STAIN_AMOUNT, _STAIN_HUE, _BRIGHTNESS = 0.25, 0.05, 0.05
_BLURRED = 0.3  # of the views
_STAIN_FOR_MASKS = 0.7  # of the above
_BEND = 0.02  # of half a tile


def random_views(tiles: Tensor, size: int, area: tuple[float, float], generator: torch.Generator) -> Tensor:
    """(B, y, x, 3) uint8 -> (B, size, size, 3) from 0 to 255. `area` is the range of the share that a view covers.

    Tissue has no up, so views turn freely. Nothing turns grey or is solarised, as colour is what stains mean.
    """
    draw = _Draws(tiles, generator)
    side = draw.uniform(*area).sqrt()
    places = _turned(draw, side, draw.uniform(-1, 1, 2) * (1 - side[:, None]), size)
    return _restained(_sampled(tiles, places), draw, 1)


def warped_crops(tiles: Tensor, targets: Tensor, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The middle `size` pixels of each tile and of its targets (B, y, x): turned, mirrored, bent and restained."""
    draw = _Draws(tiles, generator)
    side = torch.full((len(tiles),), size / tiles.shape[1], device=tiles.device)
    bend = nn.functional.interpolate(draw.normal(_BEND, 2, 4, 4), size, mode="bicubic", align_corners=True)
    places = _turned(draw, side, torch.zeros(len(tiles), 2, device=tiles.device), size) + bend.permute(0, 2, 3, 1)
    moved = _sampled(targets[..., None], places, "nearest")[:, 0].long()
    return _restained(_sampled(tiles, places), draw, _STAIN_FOR_MASKS), moved


class _Draws:
    """Random numbers for each tile. They are drawn on the CPU, so that a seed means the same on any device."""

    def __init__(self, tiles: Tensor, generator: torch.Generator) -> None:
        self._count, self._device, self._generator = len(tiles), tiles.device, generator

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return (low + (high - low) * torch.rand(self._count, *shape, generator=self._generator)).to(self._device)

    def normal(self, deviation: float, *shape: int) -> Tensor:
        return (deviation * torch.randn(self._count, *shape, generator=self._generator)).to(self._device)


def _turned(draw: _Draws, side: Tensor, shift: Tensor, size: int) -> Tensor:
    angle, mirror = draw.uniform(0, 2 * math.pi), draw.uniform(-1, 1).sign()
    cosine, sine = side * angle.cos(), side * angle.sin()
    transform = torch.stack([mirror * cosine, -sine, shift[:, 0], mirror * sine, cosine, shift[:, 1]], 1).view(-1, 2, 3)
    return nn.functional.affine_grid(transform, [len(side), 3, size, size], align_corners=False)


def _sampled(tiles: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    return nn.functional.grid_sample(tiles.permute(0, 3, 1, 2).float(), places, mode, "reflection", align_corners=False)


def _restained(views: Tensor, draw: _Draws, strength: float) -> Tensor:
    """(B, 3, y, x) -> (B, y, x, 3), some of them blurred too."""
    blurred = nn.functional.avg_pool2d(views, 3, 1, 1, count_include_pad=False)
    views = views.lerp(blurred, draw.uniform(0, 1, 1, 1, 1) * (draw.uniform(0, 1, 1, 1, 1) < _BLURRED))
    stains = torch.tensor(STAINS, dtype=torch.float32, device=views.device)
    amounts = draw.normal(strength * _STAIN_AMOUNT, 3).exp().diag_embed()
    restain = stains.inverse() @ amounts @ (stains + draw.normal(strength * _STAIN_HUE, 3, 3))
    density = ((views.flatten(2).transpose(1, 2) + 1) / 256).log() @ restain + draw.normal(strength * _BRIGHTNESS, 1, 1)
    return (256 * density.exp() - 1).clamp(0, 255).unflatten(1, views.shape[2:])
