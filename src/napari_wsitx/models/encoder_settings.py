"""The settings of an encoder that its weights do not determine, and how transformers' layout publishes them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from napari_wsitx.errors import WsitxError
from napari_wsitx.presets import IMAGENET_MEAN, IMAGENET_STD, Statistics

PREPROCESSOR_CONFIG = "preprocessor_config.json"
TRANSFORMERS_MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_TIMM_NORM_EPS = 1e-6
# transformers' `hidden_act`, and timm's `act_layer` of the same formula.
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    **{name: name for name in ("quick_gelu", "relu", "relu6", "leaky_relu", "mish")},
}
_ARGUMENT_NAMES = {"act_layer", "norm_eps", "antialias_positions", "global_pool"}


@dataclass(frozen=True)
class EncoderSettings:
    """A model's card records these, so that the model keeps the features that it was trained on."""

    mean: Statistics = IMAGENET_MEAN
    std: Statistics = IMAGENET_STD
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Overrides of the design's arguments. Each one that is absent has timm's default."""

    @classmethod
    def from_card(cls, preprocessing: Mapping[str, Any]) -> "EncoderSettings":
        """Return the settings in a card's `preprocessing`. Raise ValueError, LookupError or TypeError if invalid."""
        arguments = dict(preprocessing.get("arguments", {}))
        if unknown_names := arguments.keys() - _ARGUMENT_NAMES:  # others could make timm load a file
            raise ValueError(f"unknown encoder arguments {sorted(unknown_names)}")
        return cls(*parse_statistics(preprocessing["mean"], preprocessing["std"]), arguments)


def parse_statistics(mean: Any, std: Any) -> tuple[Statistics, Statistics]:
    """Return `mean` and `std` with one value for each channel. Each may be given as a scalar."""
    means, stds = (tuple(np.broadcast_to(np.array(values, float), 3).tolist()) for values in (mean, std))
    if not all(map(math.isfinite, means + stds)) or min(stds) <= 0:
        raise ValueError(f"the mean must be finite and the std positive, got mean={mean}, std={std}")
    return means, stds


def read_preprocessor_statistics(file: Path, model_type: str | None) -> tuple[Statistics, Statistics]:
    """Return the mean and std, for pixels from 0 to 1, that equal the rescaling and normalization in `file`."""
    try:
        content = {key: value for key, value in json.loads(file.read_bytes()).items() if value is not None}
        default_processor = "Bit" if model_type in ("dinov2", "dinov2_with_registers") else "ViT"
        processor = content.get("image_processor_type", content.get("feature_extractor_type", default_processor))
        has_clip_defaults = processor.startswith(("Bit", "CLIP"))
        mean = content.get("image_mean", OPENAI_CLIP_MEAN if has_clip_defaults else 0.5)
        std = content.get("image_std", OPENAI_CLIP_STD if has_clip_defaults else 0.5)
        if not content.get("do_normalize", True):
            mean, std = 0, 1
        white_level = 255 * content.get("rescale_factor", 1 / 255) if content.get("do_rescale", True) else 255
        return parse_statistics(*(np.array(values, float) / white_level for values in (mean, std)))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise WsitxError(f"Cannot read the image statistics in {file} ({error}). Download it again.") from error


def convert_transformers_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments in which the model of a transformers `config` differs from timm's defaults."""
    arguments: dict[str, Any] = {}
    norm_eps = float(config.get("layer_norm_eps", 1e-12 if config["model_type"] == "vit" else 1e-6))
    if norm_eps != _TIMM_NORM_EPS:
        arguments["norm_eps"] = norm_eps
    if not config.get("use_swiglu_ffn"):  # the gated MLP uses SiLU, whatever `hidden_act` is
        activation = config.get("hidden_act", "gelu")
        if activation not in _ACTIVATIONS:
            raise ValueError(f"hidden_act must be one of {', '.join(_ACTIVATIONS)}, got {activation!r}")
        if _ACTIVATIONS[activation] != "gelu":
            arguments["act_layer"] = _ACTIVATIONS[activation]
    if config["model_type"] != "dinov2_with_registers" and not config.get("num_register_tokens"):
        arguments["antialias_positions"] = False
    return arguments
