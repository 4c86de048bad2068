"""A transformer block made over for inference."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from napari_wsitx.models import int8, onednn
from napari_wsitx.models.vit import merge_heads, split_heads

_WEIGHTS_IN_CACHE = 1_000_000  # of attention


class TunedBlock(nn.Module):
    """A copy of `exact` in `dtype`. Given what its linear layers were `seen` to get, they run in int8."""

    def __init__(self, exact: Block, dtype: torch.dtype, seen: Mapping[nn.Module, int8.Seen] | None = None) -> None:
        super().__init__()
        swaps = {id(old): new for old, new in _faster_parts(exact, dtype, seen or {}).items()}
        self._block = copy.deepcopy(exact, swaps).to(dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.finish(tokens, attend(*self.project(tokens)))

    def project(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        block = self._block
        return split_heads(block.attn, block.attn.qkv(block.norm1(tokens)))

    def finish(self, tokens: Tensor, heads: Tensor) -> Tensor:
        block = self._block
        tokens = block.ls1(block.attn.proj(block.attn.norm(merge_heads(heads)))).add_(tokens)
        return block.ls2(block.mlp(block.norm2(tokens))).add_(tokens)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention. In bfloat16 on a CPU, torch's own takes three times as long."""
    if not queries.is_cpu or queries.dtype != torch.bfloat16:
        return nn.functional.scaled_dot_product_attention(queries, keys, values)
    _, heads, tokens, width = queries.shape
    if heads > 1 and heads * tokens**2 > _WEIGHTS_IN_CACHE:
        return torch.cat(list(map(attend, queries.split(1, 1), keys.split(1, 1), values.split(1, 1))), 1)
    scaled = queries.clone(memory_format=torch.contiguous_format).mul_(width**-0.5 / math.log(2))
    weights = (scaled @ keys.contiguous().mT).exp2_()
    totals = weights.sum(-1, keepdim=True)
    mixed = (weights @ values).div_(totals)
    # bfloat16 has the range to do without softmax's pass for the maximum, but for some heads of some encoders.
    if (beyond := ~((totals > 1e-30) & (totals < 1e30)).all(-2)[..., 0]).any():
        mixed[beyond] = (scaled[beyond] @ keys[beyond].mT).float().mul_(math.log(2)).softmax(-1).bfloat16() @ values[
            beyond
        ]
    return mixed


def _faster_parts(block: Block, dtype: torch.dtype, seen: Mapping[nn.Module, int8.Seen]) -> dict[nn.Module, Any]:
    mlp, parts = block.mlp, dict[nn.Module, Any]()
    has_gelu = type(mlp) is Mlp and isinstance(mlp.act, nn.GELU) and mlp.act.approximate == "none"
    for name, layer in block.named_modules():
        if not isinstance(layer, nn.Linear):
            continue
        gelu = has_gelu and name == "mlp.fc1"
        if seen and name != "mlp.fc2":
            parts[layer] = int8.Int8Linear(layer, seen[layer], dtype, gelu)
        elif seen and has_gelu and dtype == torch.float32 and isinstance(mlp.norm, nn.Identity):
            parts[layer] = int8.Int8AfterGelu(layer, seen[layer])
        elif onednn.is_faster(layer.weight.device, dtype):
            parts[layer] = onednn.PackedLinear(layer, dtype, gelu)
    if has_gelu and mlp.fc1 in parts:
        parts[mlp.act] = nn.Identity()
    for norm, reader in ((block.norm1, block.attn.qkv), (block.norm2, getattr(mlp, "fc1", None))):
        if seen and reader and isinstance(norm, nn.LayerNorm) and norm.bias is not None:
            parts[norm] = parts[reader].taking_over(norm)
    return parts
