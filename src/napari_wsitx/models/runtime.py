"""Where models run, and in what precision."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.int8 import is_supported
from napari_wsitx.models.onednn import supports_dtype
from napari_wsitx.presets import DEFAULT_ENCODER, PRECISIONS

_log = logging.getLogger(__name__)
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_AVX512_WITHOUT_BF16 = ("AVX512_CORE", "AVX512_CORE_VNNI")  # as oneDNN can be told to keep to
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    automatic: bool = False
    """Whether `dtype` was our choice, which a model may then raise to keep its answer."""
    weights: Path | None = None
    """A folder of pretrained weights, used instead of the Hugging Face hub."""
    encoder: str = DEFAULT_ENCODER
    """The one to use where no model names its own."""
    int8: bool = False
    """Whether an encoder's linear layers may use integers."""

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", encoder: str | os.PathLike[str] | None = None
    ) -> "Runtime":
        chosen = _device(device)
        name = _SHORT_NAMES.get(precision, precision)
        if name not in PRECISIONS:
            raise WsitxError(f"Unknown precision {precision!r}. Use {', '.join(PRECISIONS)}.")
        if name == "int8" and not is_supported(chosen):
            raise WsitxError("int8 is for x86 CPUs with AVX2. Use auto.")
        folder = os.environ.get("WSITX_WEIGHTS")
        dtype = _DTYPES.get(name) or _fastest_dtype(chosen)
        if chosen.type == "cpu" and name in ("bfloat16", "float16") and not supports_dtype(dtype):
            _log.warning(f"This CPU has no instructions for {name}, so float32 is used, which is faster and exact.")
            dtype = torch.float32
        weights, int8 = Path(folder) if folder else None, name in ("auto", "int8") and is_supported(chosen)
        return cls(chosen, dtype, name == "auto", weights, str(encoder or DEFAULT_ENCODER), int8)

    @property
    def precision(self) -> str:
        """As cached results are named. Automatic choices keep the answer, so a desktop can use a GPU's results."""
        return "auto" if self.automatic else "int8" if self.int8 else str(self.dtype)

    @property
    def wide_range_dtype(self) -> torch.dtype:
        """Gradients underflow in float16, and a CNN's sums may overflow. For those it is bfloat16 or float32."""
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                is_short = self.dtype != torch.float32 and torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_short = self.dtype == torch.bfloat16
        return torch.bfloat16 if is_short else torch.float32

    def mixed_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.wide_range_dtype == torch.bfloat16)


def _device(name: str) -> torch.device:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, number = name.partition(":")
    if not (number or "0").isdecimal() or int(number or 0) >= counts.get(kind, 0):
        present = ", ".join(kind for kind, count in counts.items() if count)
        raise WsitxError(f"There is no device {name!r} here. Use auto, {present}.")
    return torch.device(name)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cpu":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = torch.cpu._is_avx512_bf16_supported() and supports_dtype(torch.bfloat16)
    most = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    return torch.bfloat16 if native and most.upper() not in _AVX512_WITHOUT_BF16 else torch.float32
