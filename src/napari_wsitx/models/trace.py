"""A ViT's forward pass with its attention matrices laid open."""

from dataclasses import dataclass

from timm.layers import Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor

from napari_wsitx.models.vit import embed, merge_heads, split_heads


@dataclass(frozen=True)
class BlockTrace:
    block: Block
    tokens_in: Tensor
    normed: Tensor
    qkv: Tensor
    attention: Tensor
    mixed: Tensor
    """Attention times values, per head."""
    attention_out: Tensor
    tokens_mid: Tensor
    hidden: Tensor | None
    """Before the activation, in a plain MLP."""
    mlp_out: Tensor
    tokens_out: Tensor


def trace(vit: VisionTransformer, images: Tensor) -> list[BlockTrace]:
    tokens = embed(vit, images).detach().requires_grad_()
    traces = []
    for block in vit.blocks:
        normed = block.norm1(tokens)
        qkv = block.attn.qkv(normed)
        queries, keys, values = split_heads(block.attn, qkv)
        attention = (queries * block.attn.scale @ keys.transpose(-1, -2)).softmax(-1)
        mixed = attention @ values
        attention_out = block.ls1(block.attn.proj(block.attn.norm(merge_heads(mixed))))
        mid = tokens + attention_out
        mlp, hidden = block.mlp, block.mlp.fc1(block.norm2(mid)) if type(block.mlp) is Mlp else None
        mlp_out = block.ls2(mlp(block.norm2(mid)) if hidden is None else mlp.fc2(mlp.norm(mlp.act(hidden))))
        out = mid + mlp_out
        traces.append(
            BlockTrace(block, tokens, normed, qkv, attention, mixed, attention_out, mid, hidden, mlp_out, out)
        )
        tokens = out
    return traces
