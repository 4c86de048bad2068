"""LibraGrad (Mehri et al. 2025): input x gradient, in a network whose gates are held as they are.

With the attention weights, the norms' denominators and the activations' gates constant, a ViT is affine in its
tokens, and a score splits into what each of them adds.
"""

from collections.abc import Callable, Collection, Mapping

import torch
from timm.layers import GluMlp, Mlp, RmsNorm, SwiGLU
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.vit import embed, merge_heads, patch_grid, split_heads

_REACH = 1 / 6  # of the blocks. Further back, shares of both signs cancel, and say little about place.


def libra(
    vit: VisionTransformer, images: Tensor, depths: Collection[int], score: Callable[[Mapping[int, Tensor]], Tensor]
) -> tuple[Tensor, Tensor]:
    """Each patch's signed share (B, h, w), and the scores, which `score` computes from the tokens at `depths`."""
    reach = max(round(_REACH * len(vit.blocks)), 1)
    first = max(min(depths) - reach, 0)
    with torch.no_grad():
        tokens = embed(vit, images)
        for block in vit.blocks[:first]:
            tokens = block(tokens)
    by_depth = {first: tokens.requires_grad_()}
    for depth in range(first, max(depths)):
        by_depth[depth + 1] = _held_block(vit.blocks[depth], by_depth[depth])
    read = {depth: by_depth[depth].detach().requires_grad_() for depth in depths}
    scores = score(read)
    shares = torch.zeros(tokens.shape[:2], dtype=scores.dtype, device=scores.device)
    for depth, gradient in zip(read, torch.autograd.grad(scores.sum(), list(read.values())), strict=True):
        inputs = [by_depth[earlier] for earlier in range(max(depth - reach, 0), depth)]
        gradients = torch.autograd.grad(by_depth[depth], inputs, gradient, retain_graph=True)
        shares += sum((each.detach() * own).sum(-1) for each, own in zip(inputs, gradients, strict=True)) / len(inputs)
    return _smoothed(_smoothed(patch_grid(vit, shares, images))), scores.detach()


def held_norm(norm: nn.Module, tokens: Tensor) -> Tensor:
    if isinstance(norm, nn.Identity):
        return tokens
    if not isinstance(norm, nn.LayerNorm | RmsNorm):
        raise _no_rule(norm)
    centred = tokens - tokens.mean(-1, keepdim=True) if isinstance(norm, nn.LayerNorm) else tokens
    scaled = centred * (centred.detach().square().mean(-1, keepdim=True) + norm.eps).rsqrt()
    scaled = scaled if norm.weight is None else scaled * norm.weight
    return scaled if getattr(norm, "bias", None) is None else scaled + norm.bias


def _held_block(block: Block, tokens: Tensor) -> Tensor:
    queries, keys, values = split_heads(block.attn, block.attn.qkv(held_norm(block.norm1, tokens)))
    attention = (queries.detach() * block.attn.scale @ keys.detach().transpose(-1, -2)).softmax(-1)
    tokens = tokens + block.ls1(block.attn.proj(held_norm(block.attn.norm, merge_heads(attention @ values))))
    return tokens + block.ls2(_held_mlp(block.mlp, held_norm(block.norm2, tokens)))


def _held_mlp(mlp: nn.Module, tokens: Tensor) -> Tensor:
    if isinstance(mlp, Mlp):
        return mlp.fc2(held_norm(mlp.norm, _held_activation(mlp.act, mlp.fc1(tokens))))
    if isinstance(mlp, GluMlp):
        gate, value = mlp.fc1(tokens).chunk(2, -1)[:: -1 if mlp.gate_last else 1]
    elif isinstance(mlp, SwiGLU):
        gate, value = mlp.fc1_g(tokens), mlp.fc1_x(tokens)
    else:
        raise _no_rule(mlp)
    product = _held_activation(mlp.act, gate) * value
    # Each factor would otherwise be credited with all of it.
    return mlp.fc2(held_norm(mlp.norm, (product + product.detach()) / 2))


def _held_activation(activation: nn.Module, inputs: Tensor) -> Tensor:
    return inputs * (activation(inputs.detach().clone()) / inputs.detach()).nan_to_num(0, 0, 0)


def _smoothed(maps: Tensor) -> Tensor:
    """A structure seldom ends where a patch does."""
    weights = torch.tensor([1, 2, 1], dtype=maps.dtype, device=maps.device) / 4
    padded = nn.functional.pad(maps[:, None], (1, 1, 1, 1), mode="replicate")
    with torch.autocast(maps.device.type, enabled=False):
        return nn.functional.conv2d(padded, weights.outer(weights)[None, None])[:, 0]


def _no_rule(module: nn.Module) -> WsitxError:
    return WsitxError(f"libra has no rule for this encoder's {type(module).__name__}. Use the method 'generic'.")
