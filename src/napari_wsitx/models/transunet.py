"""TransUNet (Chen et al. 2021): a CNN to 1/16, transformer blocks, and a decoder that joins the CNN's maps.

With no blocks it is a U-Net.
"""

import copy
import itertools
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention, resample_abs_pos_embed
from torch import Tensor, nn

from napari_wsitx.models.tuned_block import TunedBlock
from napari_wsitx.models.vit import normalized
from napari_wsitx.models.weights import WEIGHT_FILES, hub_file, load_weights
from napari_wsitx.presets import ARCHITECTURES
from napari_wsitx.progress import Progress

IGNORED = -1
"""The target of an unlabelled pixel."""
_PATCH = 16


class TransUNet(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, classes: int, architecture: str, crop: int) -> None:
        super().__init__()
        self.classes, self.crop = classes, crop
        self.settings = {"classes": classes, "architecture": architecture, "crop": crop}
        self._design = design = ARCHITECTURES[architecture]
        self._grid = [crop // _PATCH] * 2
        self._is_hybrid = design.stem == design.vit
        statistics = timm.get_pretrained_cfg(design.stem)
        self.register_buffer("mean", torch.tensor(statistics.mean))
        self.register_buffer("std", torch.tensor(statistics.std))
        vit = design.vit and timm.create_model(design.vit, num_classes=0, depth=design.depth)
        self.stem = _Stem(vit.patch_embed.backbone if vit and self._is_hybrid else timm.create_model(design.stem))
        *skips, deepest = self.stem.channels
        self.transformer = _Transformer(vit, deepest, self._grid, self._is_hybrid) if vit else None
        below = vit.embed_dim + deepest * (not self._is_hybrid) if vit else deepest
        self.bottom = _convolutions(below, design.decoder[0], 1, kernel=3 if self._is_hybrid else 1)
        joined = zip(design.decoder, (*reversed(skips), 0), design.decoder[1:], strict=False)
        self.decoder = nn.ModuleList(_convolutions(low + skip, out, 1 + self._is_hybrid) for low, skip, out in joined)
        self.head = nn.Conv2d(design.decoder[-1], classes, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """(B, side, side, 3), from 0 to 255 -> float32 logits (B, classes, side, side)."""
        pixels = normalized(images, self.mean, self.std).to(self.head.weight.dtype)
        *skips, maps = self.stem(pixels)
        if self.transformer:
            tokens = self.transformer(pixels, maps)
            maps = tokens if self._is_hybrid else torch.cat([tokens.to(maps.dtype), maps], 1)
        maps = self.bottom(maps)
        for stage in self.decoder:
            maps = nn.functional.interpolate(maps, scale_factor=2, mode="bilinear")
            maps = stage(torch.cat([maps, skips.pop().to(maps.dtype)], 1) if skips else maps)
        return nn.functional.interpolate(self.head(maps).float(), pixels.shape[2:], mode="bilinear")

    @torch.no_grad()
    def for_inference(self, dtype: torch.dtype) -> "TransUNet":
        """A faster copy, which cannot be trained or saved."""
        blocks = self.transformer.blocks if self.transformer else ()
        tuned = copy.deepcopy(self.eval(), {id(block): TunedBlock(block, dtype) for block in blocks})
        for module in list(tuned.modules()):
            for (first, convolution), (second, norm) in itertools.pairwise(list(module.named_children())):
                if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(module, first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                    setattr(module, second, nn.Identity())
        for part in tuned.children():
            part.to(dtype).to(memory_format=torch.channels_last)
        return tuned

    def pretrained_parameters(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """The stem's, and the transformer's."""
        return [*self.stem.parameters()], [*self.transformer.parameters()] if self.transformer else []

    def start_from_pretrained(self, folder: Path | None, progress: Progress) -> None:
        def pretrained(name: str) -> Any:
            model = timm.create_model(name)
            load_weights(model, hub_file(f"timm/{name}", WEIGHT_FILES[:1], folder, progress))
            return model

        vit = self._design.vit and pretrained(self._design.vit)
        cnn = vit.patch_embed.backbone if vit and self._is_hybrid else pretrained(self._design.stem)
        self.stem.load_state_dict(_Stem(cnn).state_dict())
        if vit and self.transformer:
            vit.blocks = vit.blocks[: self._design.depth]
            taken = _Transformer(vit, self.stem.channels[-1], self._grid, self._is_hybrid)
            self.transformer.load_state_dict(taken.state_dict())

    def start_from(self, other: "TransUNet", rows: list[int | None]) -> None:
        """`rows` gives each class's index in `other`, or None for a new one."""
        head = {f"head.{name}": each.clone() for name, each in self.head.state_dict().items()}
        theirs = other.state_dict()
        for name, values in head.items():
            for own, row in enumerate(rows):
                if row is not None:
                    values[own] = theirs[name][row]
        self.load_state_dict(theirs | head)


class _Stem(nn.Module):
    """A timm ResNet's maps at 1/2, 1/4, 1/8 and 1/16."""

    def __init__(self, cnn: Any) -> None:
        super().__init__()
        if hasattr(cnn, "stages"):
            *first, pool = cnn.stem
            stages = cnn.stages
        else:
            first, pool, stages = [cnn.conv1, cnn.bn1, cnn.act1], cnn.maxpool, [cnn.layer1, cnn.layer2, cnn.layer3]
        self.stages = nn.ModuleList([nn.Sequential(*first), nn.Sequential(pool, stages[0]), stages[1], stages[2]])
        self.channels: list[int] = [each["num_chs"] for each in cnn.feature_info[:4]]

    def forward(self, maps: Tensor) -> list[Tensor]:
        return [maps := stage(maps) for stage in self.stages]


class _Transformer(nn.Module):
    """Blocks that were pretrained on plain patches still get those, and the CNN's maps are added from zero."""

    def __init__(self, vit: Any, channels: int, grid: list[int], is_hybrid: bool) -> None:
        super().__init__()
        self.from_pixels = None if is_hybrid else vit.patch_embed.proj
        self.from_maps = vit.patch_embed.proj if is_hybrid else nn.Conv2d(channels, vit.embed_dim, 1, bias=False)
        if not is_hybrid:
            nn.init.zeros_(self.from_maps.weight)
        positions = vit.pos_embed[:, vit.num_prefix_tokens :].detach()
        self.positions = nn.Parameter(resample_abs_pos_embed(positions, grid, num_prefix_tokens=0).clone())
        self.blocks, self.norm = vit.blocks, vit.norm

    def forward(self, pixels: Tensor, maps: Tensor) -> Tensor:
        for layer in self.blocks.modules():
            if isinstance(layer, Attention):  # on a CPU, the fused kernel's backward pass is slow
                layer.fused_attn = not (pixels.is_cpu and self.training)
        tokens = self.from_maps(maps) + (self.from_pixels(pixels) if self.from_pixels else 0)
        positions = resample_abs_pos_embed(self.positions, list(maps.shape[2:]), num_prefix_tokens=0)
        tokens = self.norm(self.blocks(tokens.flatten(2).transpose(1, 2) + positions))
        return tokens.unflatten(1, maps.shape[2:]).permute(0, 3, 1, 2)


def segmentation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Half cross-entropy and half Dice, over the labelled pixels alone."""
    truth = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    log_probabilities = logits.contiguous().log_softmax(1)
    probabilities, areas = log_probabilities.exp() * (targets != IGNORED)[:, None], truth.sum((0, 2, 3))
    dice = (2 * (probabilities * truth).sum((0, 2, 3)) + 1) / (probabilities.sum((0, 2, 3)) + areas + 1)
    cross_entropy = -(log_probabilities * truth).sum() / areas.sum()
    return (cross_entropy + 1 - (dice * (areas > 0)).sum() / (areas > 0).sum()) / 2


def _convolutions(inputs: int, outputs: int, count: int, kernel: int = 3) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, *[outputs] * (count - 1)):
        convolution = nn.Conv2d(channels, outputs, kernel, padding=kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
