"""The parts of a timm vision transformer's forward pass that several methods need."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from napari_wsitx.errors import WsitxError

_counting = threading.Lock()
_in_use: dict[nn.Module, tuple[int, list[nn.Module]]] = {}


def can_be_opened(vit: nn.Module) -> bool:
    """Whether its blocks are of the kind that attention and relevancy know how to look into."""
    is_plain = isinstance(vit, VisionTransformer) and all(type(block) is Block for block in vit.blocks)
    return is_plain and vit.cls_token is not None and all(type(block.attn) is Attention for block in vit.blocks)  # type: ignore[union-attr]


def require_openable(vit: nn.Module, method: str) -> None:
    if not can_be_opened(vit):
        raise WsitxError(
            f"{method} does not apply to this encoder, a {type(vit).__name__}: it needs a timm VisionTransformer with "
            "a class token and ordinary blocks. Classes, regions and similar tiles do work with it."
        )


def embed(vit: VisionTransformer, images: Tensor) -> Tensor:
    """The tokens that enter the first block."""
    require_openable(vit, "This method")
    return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))


def split_heads(attention: nn.Module, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The output of an attention module's `qkv` -> queries, keys and values, each (B, heads, tokens, d)."""
    queries, keys, values = qkv.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    return attention.q_norm(queries), attention.k_norm(keys), values  # type: ignore[operator]


def merge_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


def patch_grid(vit: VisionTransformer, per_token: Tensor, images: Tensor) -> Tensor:
    """(..., tokens) -> (..., h, w), without the class and register tokens."""
    grid = vit.patch_embed.dynamic_feat_size(tuple(images.shape[-2:]))
    return per_token[..., vit.num_prefix_tokens :].unflatten(-1, grid)


def normalized(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """(B, y, x, 3) uint8 -> (B, 3, y, x) float32."""
    rows, width = images.flatten(2).float().contiguous(), images.shape[2]  # three values at a time would be slow
    return (
        torch.addcmul(-(mean / std).repeat(width), rows, 1 / (255 * std).repeat(width))
        .view(images.shape)
        .permute(0, 3, 1, 2)
    )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, and leave each module as it was once the last thread that shares the model is done."""
    with _counting:
        users, training = _in_use.get(model) or (0, [module for module in model.modules() if module.training])
        _in_use[model] = users + 1, training
        model.eval()
    try:
        yield
    finally:
        with _counting:
            if users := _in_use.pop(model)[0] - 1:
                _in_use[model] = users, training
            for module in () if users else training:
                module.training = True


def check_images(vit: nn.Module, images: Tensor) -> None:
    dtype = next(vit.parameters()).dtype
    if images.ndim != 4 or images.dtype != dtype:
        raise WsitxError(
            f"Give images as (B, 3, H, W) in the model's {dtype}, not {tuple(images.shape)} in {images.dtype}."
        )
