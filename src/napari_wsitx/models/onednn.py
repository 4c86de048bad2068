"""Linear layers through oneDNN, which on many CPUs is twice as fast as the library that torch would use."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

GELU, NO_ACTIVATION = ("gelu", list[float](), "none"), ("none", list[float](), "")


def supports_dtype(dtype: torch.dtype) -> bool:
    """Return whether oneDNN has kernels for `dtype` on this CPU. Without them, torch emulates 16-bit arithmetic."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float32:
        return True
    if torch.backends.cpu.get_cpu_capability() == "AVX2":  # some of these CPUs have forward kernels, but no backward
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_fp16_supported()


def is_faster(device: torch.device, dtype: torch.dtype) -> bool:
    """With AVX2 alone, the ordinary float32 product is as fast."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    suits = dtype == torch.bfloat16 or (dtype == torch.float32 and is_wide)
    return device.type == "cpu" and suits and supports_dtype(dtype)


class PackedLinear(nn.Module):
    """Its weights are laid out once, instead of at every call."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, gelu: bool) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype), 2048)
        self._bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self._activation = GELU if gelu else NO_ACTIVATION

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *self._activation)


def fast_linears(like: Tensor) -> AbstractContextManager[Any]:
    """Within it, this thread's float32 linear layers take the faster way. Their weights get no gradients."""
    applies = like.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _FastLinears() if applies and is_faster(like.device, like.dtype) else nullcontext()


class _FastLinears(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_linear = function is nn.functional.linear and not kwargs
        return _Linear.apply(*args) if is_linear and args[0].ndim > 1 else function(*args, **kwargs or {})


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, *NO_ACTIVATION)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.mkldnn._linear_pointwise(gradient, context.weight.T, None, *NO_ACTIVATION), None, None
