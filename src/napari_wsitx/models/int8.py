"""Linear layers in 8-bit integers, which x86 CPUs multiply at twice the rate of bfloat16.

Ranges are measured once on sample tiles, or for each token. So a tile's result does not depend on its batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from napari_wsitx.models.onednn import GELU, NO_ACTIVATION

_HEADROOM = 1.3  # over the widest channel's measured range
_GELU_MINIMUM = -0.17


class Seen(NamedTuple):
    """Of each of a layer's input channels."""

    low: Tensor
    high: Tensor
    mean: Tensor


def is_supported(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


@contextmanager
def watching(network: nn.Module) -> Iterator[dict[nn.Module, Seen]]:
    """What each linear layer is given in one pass."""
    seen: dict[nn.Module, Seen] = {}

    def note(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        seen[layer] = Seen(rows.amin(0), rows.amax(0), rows.mean(0))

    hooks = [layer.register_forward_pre_hook(note) for layer in network.modules() if isinstance(layer, nn.Linear)]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


class _Product(nn.Module):
    """Of a layer's weights with inputs that are `origin + step * byte` in each channel."""

    def __init__(self, layer: nn.Linear, origin: Tensor | float, step: Tensor | float, mean: Tensor) -> None:
        super().__init__()
        weight = layer.weight * step
        scales = weight.abs().amax(1).clamp(min=1e-12) / _largest_weight()
        integers = weight.div_(scales[:, None]).round_()
        # The bias takes up what rounding the weights does to the mean input.
        self._bias = layer(mean) - integers @ ((mean - origin) / step) * scales
        self._weights = _packed(integers, scales)


class Int8Linear(_Product):
    """By SmoothQuant (Xiao et al. 2023): inputs and weights share the burden of a channel with a wide range."""

    def __init__(self, layer: nn.Linear, seen: Seen, dtype: torch.dtype, gelu: bool) -> None:
        reach = ((seen.high - seen.low) / 2).clamp(min=1e-4)
        scale = (reach / layer.weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
        step = scale * (reach / scale).max() * _HEADROOM / 127
        origin = (seen.high + seen.low) / 2 - 128 * step
        super().__init__(layer, origin, step, seen.mean)
        self._gain, self._offset = 1 / step, 0.5 - origin / step  # a cast rounds down
        self._dtype, self._activation = dtype, GELU if gelu else NO_ACTIVATION

    def taking_over(self, norm: nn.LayerNorm) -> nn.Module:
        """The norm before this layer, made to give bytes in the same pass."""
        return _NormToBytes(norm.weight * self._gain, torch.addcmul(self._offset, norm.bias, self._gain), norm.eps)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.uint8:
            inputs = _bytes(torch.addcmul(self._offset, inputs.float(), self._gain).clamp_(0, 255))
        return _multiply(inputs, self._weights, self._bias, self._dtype, self._activation)


class Int8AfterGelu(_Product):
    """Most of a GELU's values are near zero and a few are large, so each token gets a range of its own.

    That costs what it saves over bfloat16, so it is for float32 alone. It overwrites its input.
    """

    def __init__(self, layer: nn.Linear, seen: Seen) -> None:
        super().__init__(layer, _GELU_MINIMUM, 1.0, seen.mean)

    def forward(self, inputs: Tensor) -> Tensor:
        steps = (inputs.amax(-1, keepdim=True).clamp_(min=0) - _GELU_MINIMUM) / 255
        coded = _bytes(inputs.mul_(1 / steps).add_(0.5 - _GELU_MINIMUM / steps))
        return _multiply(coded, self._weights, None, torch.float32, NO_ACTIVATION).mul_(steps).add_(self._bias)


class _NormToBytes(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, eps: float) -> None:
        super().__init__()
        self._arguments = weight.shape, weight, bias, eps

    def forward(self, tokens: Tensor) -> Tensor:
        return _bytes(nn.functional.layer_norm(tokens.float(), *self._arguments).clamp_(0, 255))


def _bytes(values: Tensor) -> Tensor:
    return torch.from_numpy(values.numpy().astype("uint8"))  # four times as fast as torch's cast


def _packed(integers: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    zero_points = torch.zeros(len(integers), dtype=torch.int64)
    return torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None), scales, zero_points


def _multiply(
    coded: Tensor, weights: tuple[Tensor, ...], bias: Tensor | None, dtype: torch.dtype, activation: tuple[object, ...]
) -> Tensor:
    """The bytes must be unsigned: for signed ones, oneDNN may take a way that is thousands of times slower."""
    return torch.ops.onednn.qlinear_pointwise(coded, 1.0, 0, *weights, bias, 1.0, 0, dtype, *activation)


@cache
def _largest_weight() -> int:
    """Without VNNI instructions, pairs of products are summed in 16 bits, and saturate unless weights keep to 7."""
    coded, weights = torch.full((64, 64), 255, dtype=torch.uint8), _packed(torch.full((64, 64), 127), torch.ones(64))
    return 127 if _multiply(coded, weights, None, torch.float32, NO_ACTIVATION)[0, 0] == 64 * 255 * 127 else 63
