"""Layer-wise relevance propagation through a transformer block (Chefer et al. 2021).

Softmax, GELU and LayerNorm pass relevance through unchanged.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.trace import BlockTrace
from napari_wsitx.models.vit import merge_heads, split_heads


def through_block(step: BlockTrace, relevance: Tensor) -> tuple[Tensor, Tensor]:
    """The relevance of a block's output -> that of its input, and that of its attention matrix."""
    block, attention = step.block, step.block.attn
    if not isinstance(block.ls1, nn.Identity) or (hidden := step.hidden) is None:
        raise WsitxError("lrp has no rule for this encoder's LayerScale or gated MLP. Use the method 'libra'.")

    skip, branch = through_sum(step.tokens_mid, step.mlp_out, relevance)
    normed = block.norm2(step.tokens_mid)
    branch = through_linear(block.mlp.fc2, block.mlp.act(hidden), step.mlp_out, branch)
    relevance = skip + through_linear(block.mlp.fc1, normed, hidden, branch)

    skip, branch = through_sum(step.tokens_in, step.attention_out, relevance)
    branch = through_linear(attention.proj, merge_heads(step.mixed), step.attention_out, branch)
    branch = branch.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
    queries, keys, values = split_heads(attention, step.qkv)
    of_attention, of_values = through_product(step.attention, values, step.mixed, branch)
    keys = keys.transpose(-1, -2)
    of_queries, of_keys = through_product(queries, keys, queries @ keys, of_attention)
    branch = torch.cat([merge_heads(each) for each in (of_queries, of_keys.transpose(-1, -2), of_values)], -1)
    return skip + through_linear(attention.qkv, step.normed, step.qkv, branch), of_attention


def through_linear(layer: nn.Linear, inputs: Tensor, outputs: Tensor, relevance: Tensor) -> Tensor:
    """Only positive contributions count, and the bias is ignored."""
    weight, magnitude = layer.weight, layer.weight.abs()
    product = outputs if layer.bias is None else outputs - layer.bias
    sizes = inputs.abs()
    share = _divide(relevance, linear(sizes, magnitude).add_(product).div_(2))
    return linear(share, weight.T).mul_(inputs).addcmul_(sizes, linear(share, magnitude.T)).div_(2)


def through_sum(first: Tensor, second: Tensor, relevance: Tensor) -> tuple[Tensor, Tensor]:
    """Each term's share, rescaled so that each image's total relevance is conserved."""
    share = _divide(relevance, first + second)
    first, second = first * share, second * share
    first_total, second_total, total = (each.sum((1, 2), keepdim=True) for each in (first, second, relevance))
    both = first_total.abs() + second_total.abs()
    return (
        first * _divide(_divide(first_total.abs(), both) * total, first_total),
        second * _divide(_divide(second_total.abs(), both) * total, second_total),
    )


def through_product(left: Tensor, right: Tensor, product: Tensor, relevance: Tensor) -> tuple[Tensor, Tensor]:
    share = _divide(relevance, product)
    return left * (share @ right.transpose(-1, -2)) / 2, right * (left.transpose(-1, -2) @ share) / 2


def _divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """0 where the denominator is."""
    return (numerator / (denominator + 1e-9)).mul_(denominator.sign().abs_()).nan_to_num_(0, 0, 0)
