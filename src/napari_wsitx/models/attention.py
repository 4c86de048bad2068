"""Where a ViT looks (Caron et al. 2021)."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from napari_wsitx.models.batches import in_batches
from napari_wsitx.models.onednn import fast_linears
from napari_wsitx.models.vit import check_images, embed, evaluating, patch_grid, split_heads


def attention(vit: VisionTransformer, images: Tensor) -> Tensor:
    """The last block's attention from the class token to the patches: (B, 3, H, W) -> (B, heads, h, w)."""

    @torch.no_grad()
    def of_batch(batch: Tensor) -> Tensor:
        with fast_linears(batch):
            tokens = embed(vit, batch)
            *earlier, last = vit.blocks
            for block in earlier:
                tokens = block(tokens)
            queries, keys, _ = split_heads(last.attn, last.attn.qkv(last.norm1(tokens)))
        return patch_grid(vit, class_attention(queries, keys, last.attn.scale)[:, :, 0], batch)

    check_images(vit, images)
    with evaluating(vit):
        return in_batches(of_batch, images)


def class_attention(queries: Tensor, keys: Tensor, scale: float) -> Tensor:
    """The class token's row of the attention matrix, which fused attention never forms: (B, heads, 1, tokens)."""
    return (queries[:, :, :1] * scale @ keys.transpose(-1, -2)).softmax(-1)
