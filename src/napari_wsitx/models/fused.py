"""A ViT's inference pass, tuned: one pass gives both the features and the attention."""

from collections.abc import Mapping, Sequence

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from napari_wsitx.models.attention import class_attention
from napari_wsitx.models.features import Tap, normed_tokens, read_taps
from napari_wsitx.models.int8 import Seen
from napari_wsitx.models.tuned_block import TunedBlock, attend
from napari_wsitx.models.vit import embed, patch_grid


class FusedViT:
    def __init__(
        self,
        vit: VisionTransformer,
        taps: Sequence[Tap],
        dtype: torch.dtype,
        seen: Mapping[nn.Module, Seen] | None = None,
    ) -> None:
        self._vit, self._taps, self._dtype = vit, taps, dtype
        self._blocks = [TunedBlock(block, dtype, seen) for block in vit.blocks]

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised (B, 3, H, W) -> features (B, n) and attention (B, heads, h, w), in float32."""
        vit = self._vit
        # In 16 bits the input would lose the grey level or two that tell pale tiles apart.
        tokens = embed(vit, images).to(self._dtype)
        tapped, by_depth = {tap.depth for tap in self._taps}, {}
        *earlier, last = self._blocks
        for depth, block in enumerate(earlier, 1):
            tokens = block(tokens)
            if depth in tapped:
                by_depth[depth] = normed_tokens(vit, depth, tokens)
        queries, keys, values = last.project(tokens)
        attention = class_attention(queries[:, :, :1].float(), keys.float(), vit.blocks[-1].attn.scale)
        if Tap(len(vit.blocks), "patches") in self._taps:
            tokens = last.finish(tokens, attend(queries, keys, values))
        else:  # only the class token leaves the last block
            tokens = last.finish(tokens[:, :1], attention.to(self._dtype) @ values)
        by_depth[len(vit.blocks)] = normed_tokens(vit, len(vit.blocks), tokens)
        return read_taps(vit, self._taps, by_depth), patch_grid(vit, attention[:, :, 0], images)
