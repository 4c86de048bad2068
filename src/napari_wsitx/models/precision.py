"""The fastest arithmetic in which an encoder still gives its float32 answer."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from napari_wsitx import sample_data
from napari_wsitx.models import int8, onednn
from napari_wsitx.models.features import Tap
from napari_wsitx.models.fused import FusedViT
from napari_wsitx.models.runtime import Runtime

_LEAST_COSINE = 0.998  # on the sample tiles, so that unlike ones keep 0.995


@torch.no_grad()
def fastest_faithful(
    vit: VisionTransformer, taps: Sequence[Tap], runtime: Runtime, size: int, prepare: Callable[[Tensor], Tensor]
) -> tuple[FusedViT, str]:
    """And its arithmetic, in words. A precision that the user has named is taken on trust."""
    name = str(runtime.dtype).removeprefix("torch.")
    if not runtime.int8 and (runtime.dtype == torch.float32 or not runtime.automatic):
        return FusedViT(vit, taps, runtime.dtype), name
    images = prepare(_sample_tiles(size).to(runtime.device))
    with int8.watching(vit) as seen, onednn.fast_linears(images):
        exact = vit.forward_features(images)[:, taps[0].tokens(vit)].mean(1)
    for ranges in (*[seen] * runtime.int8, *[None] * (runtime.dtype != torch.float32)):
        fused = FusedViT(vit, taps, runtime.dtype, ranges)
        cosine = torch.cosine_similarity(fused(images)[0][:, : vit.embed_dim], exact).min()
        if not runtime.automatic or cosine >= _LEAST_COSINE:
            return fused, f"int8 and {name}" if ranges else name
    return FusedViT(vit, taps, torch.float32), "float32"


def _sample_tiles(size: int) -> Tensor:
    with Image.open(sample_data.TILES) as picture:
        columns, rows = (max(round(length / size), 1) for length in picture.size)
        pixels = np.asarray(picture.resize((columns * size, rows * size)))
    return torch.tensor(pixels.reshape(rows, size, columns, size, 3).swapaxes(1, 2).reshape(-1, size, size, 3))
