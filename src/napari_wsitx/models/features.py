"""What is kept of a ViT's pass over a tile."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn


class Tap(NamedTuple):
    """The class token, or the mean patch token, after `depth` blocks."""

    depth: int
    kind: Literal["class", "patches"]

    def tokens(self, vit: VisionTransformer) -> slice:
        return slice(0, 1) if self.kind == "class" else slice(vit.num_prefix_tokens, None)


def default_taps(vit: VisionTransformer, adds_patch_mean: bool = False) -> tuple[Tap, ...]:
    """The usual embedding first. Middle blocks keep the texture that the last one has let go."""
    depth = len(vit.blocks)
    last = Tap(depth, "class" if vit.global_pool == "token" else "patches")
    middle = Tap(max(round(depth * 7 / 12), 1), "class"), Tap(max(round(depth * 5 / 12), 1), "patches")
    return last, *[Tap(depth, "patches")] * adds_patch_mean, *middle


def norm_at(vit: VisionTransformer, depth: int) -> nn.Module:
    """The ViT's own final norm after the last block, and a plain one after others."""
    return vit.norm if depth == len(vit.blocks) else nn.LayerNorm(vit.embed_dim, elementwise_affine=False)


def normed_tokens(vit: VisionTransformer, depth: int, tokens: Tensor) -> Tensor:
    return norm_at(vit, depth)(tokens.float()).float()


@torch.inference_mode()
def other_features(vit: Any, taps: Sequence[Tap], images: Tensor) -> Tensor:
    """For a ViT of another build: its own embedding, and the mean patch token at the other taps' depths."""
    depths = sorted({tap.depth for tap in taps[1:]})
    final, maps = vit.forward_intermediates(images, indices=[depth - 1 for depth in depths], output_fmt="NLC")
    means = {
        depth: nn.functional.layer_norm(each, each.shape[-1:]).mean(1) for depth, each in zip(depths, maps, strict=True)
    }
    return torch.cat([vit.forward_head(final, pre_logits=True), *(means[tap.depth] for tap in taps[1:])], 1)


def read_taps(vit: VisionTransformer, taps: Sequence[Tap], normed: Mapping[int, Tensor]) -> Tensor:
    """Normed tokens by depth -> features (B, n)."""
    return torch.cat([normed[tap.depth][:, tap.tokens(vit)].mean(1) for tap in taps], 1)
