"""From what users call an encoder to its design and its weights."""

import inspect
import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import LayerNorm, SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.models.checkpoints import Weights, arguments_for, read_weights, with_class_position_folded
from napari_wsitx.models.encoder_settings import (
    PREPROCESSOR_CONFIG,
    TRANSFORMERS_MODEL_TYPES,
    EncoderSettings,
    convert_transformers_arguments,
    parse_statistics,
    read_preprocessor_statistics,
)
from napari_wsitx.models.weights import WEIGHT_FILES, file_digest, find_hub_file, hub_file
from napari_wsitx.presets import IMAGENET_MEAN, IMAGENET_STD, PRESETS, Design
from napari_wsitx.progress import Progress

_log = logging.getLogger(__name__)
CONFIG = "config.json"
PLAIN_VIT = "vit_small_patch16_224"
# A configuration may set these and nothing else. Others would make timm load files.
_ARGUMENTS = {*inspect.signature(VisionTransformer).parameters} - {"device", "dtype"}
# Arguments of a design that timm does not take. `build` and `fit_to_tiles` apply them.
_NON_TIMM_ARGUMENTS = ("norm_eps", "antialias_positions")
# A model card on the hub may tell its users to pass these, and leave them out of the configuration.
_IMPLIED_ARGUMENTS = (
    *("img_size", "patch_size", "mlp_ratio", "mlp_layer", "act_layer"),
    *("qkv_bias", "init_values", "reg_tokens", "no_embed_class"),
)


@dataclass(frozen=True)
class EncoderSource:
    name: str
    """As a card records it."""
    file: Path
    design: Design | None
    """None where it must be told from the weights."""
    settings: EncoderSettings
    """They override the design."""
    heads: int | None = None
    allows_implied_arguments: bool = False
    """Whether the weights may supply arguments that `design` omits."""

    def __hash__(self) -> int:
        return hash((self.name, self.file))

    def compute_digest(self) -> str:
        """Return a digest of the weights and of the settings that they run with."""
        return digest_of((file_digest(self.file), self.settings))

    def load(self) -> tuple[Any, Design]:
        """Strictly: every weight must fit."""
        weights = read_weights(self.file)
        design = self.design or self._told_from(weights := with_class_position_folded(weights))
        if self.allows_implied_arguments:
            design = _add_implied_arguments(design, weights, self.file)
        arguments = design.arguments | dict(self.settings.arguments)
        design = replace(design, arguments=arguments, mean=self.settings.mean, std=self.settings.std)
        with torch.device("meta"):  # random weights take longer to draw than real ones to load
            network = build(design)
        if type(network) is not VisionTransformer:  # others compute buffers as they are built
            network = build(design)
        elif network.no_embed_class:
            weights = with_class_position_folded(weights)
        try:
            network.load_state_dict(
                {key: value.float() if value.is_floating_point() else value for key, value in weights.items()},
                assign=True,
            )
        except RuntimeError as error:
            raise WsitxError(
                f"{self.file} does not hold the weights of a {design.architecture}. Check both."
            ) from error
        return network, design

    def _told_from(self, weights: Weights) -> Design:
        arguments = arguments_for(weights, self.file) | ({"num_heads": self.heads} if self.heads else {})
        if not self.heads:
            _log.warning(
                f"{self.file.name} is taken to have {arguments['num_heads']} heads, the mean {self.settings.mean} and "
                f"the std {self.settings.std}. If it has others, give its folder with a {CONFIG}, or name a preset or "
                f"a timm model before it: NAME@{self.file.name}."
            )
        return Design(PLAIN_VIT, arguments)


def find_encoder(
    name: str, folder: Path | None, progress: Progress, settings: EncoderSettings | None = None
) -> EncoderSource:
    """`name` is a preset, a timm model, a hub id, a folder, a file, or `NAME@FILE`. `folder` stands in for the hub.

    `settings`, from the card of a model that was trained on this encoder, replace the published ones.
    """
    if (path := Path(name).expanduser()).exists():
        return _local(path.resolve(), settings)
    kind, _, file = name.removeprefix("hf-hub:").removeprefix("hf_hub:").partition("@")
    presets = {key: each for short, each in PRESETS.items() for key in (short, each[0].lower())}
    repository, design = presets.get(kind.lower()) or _timm_model(kind) or (kind, None)
    if file:
        if design is None or not (path := Path(file).expanduser().resolve()).is_file():
            raise WsitxError(f"{name} needs a preset or a timm model before the @, and an existing file after it.")
        return EncoderSource(f"{kind}@{path}", path, design, settings or EncoderSettings(design.mean, design.std))
    if repository is None:
        raise WsitxError(f"timm has no weights for {kind}. Give a file of them: {kind}@FILE.")
    if design is None and (
        kind.count("/") != 1
        or kind.startswith((".", "/"))
        or Path(kind).suffix in (".pt", ".pth", ".bin", ".safetensors")
    ):
        raise WsitxError(
            f"There is no encoder {name!r}. Give a timm ViT, a hub id, a folder or file of weights, "
            f"or one of: {', '.join(PRESETS)}."
        )
    if design:
        weights_file = hub_file(repository, WEIGHT_FILES, folder, progress)
        return EncoderSource(kind, weights_file, design, settings or EncoderSettings(design.mean, design.std))
    config = hub_file(repository, (CONFIG,), folder, progress)
    find_preprocessor = partial(find_hub_file, repository, (PREPROCESSOR_CONFIG,), folder, progress)
    return _configured(kind, hub_file(repository, WEIGHT_FILES, folder, progress), config, find_preprocessor, settings)


def build(design: Design, **options: Any) -> Any:
    arguments = _get_timm_arguments(design)
    if "mlp_layer" in arguments:
        arguments["mlp_layer"] = SwiGLUPacked
    if "norm_eps" in design.arguments:
        arguments["norm_layer"] = partial(LayerNorm, eps=design.arguments["norm_eps"])
    try:
        network = timm.create_model(design.architecture, num_classes=0, **arguments | options)
    except (TypeError, ValueError, AssertionError, RuntimeError, LookupError) as error:
        raise WsitxError(f"A {design.architecture} cannot be built with {design.arguments} ({error}).") from error
    if not (
        hasattr(network, "patch_embed")
        and hasattr(network, "num_prefix_tokens")
        and hasattr(network, "forward_intermediates")
    ):
        raise WsitxError(f"{design.architecture} is not a vision transformer. Choose a ViT.")
    return network


def config_for(design: Design) -> str:
    """In timm's layout, so that other programs load it too."""
    statistics = {"mean": design.mean, "std": design.std}
    ours = {key: value for key, value in asdict(design).items() if key in ("shrink", "adds_patch_mean")}
    ours |= {key: value for key, value in design.arguments.items() if key in _NON_TIMM_ARGUMENTS}
    return json.dumps(
        {
            "architecture": design.architecture,
            "num_classes": 0,
            "model_args": _get_timm_arguments(design),
            "pretrained_cfg": statistics,
            **ours,
        },
        indent=2,
    )


@cache
def _timm_model(name: str) -> tuple[str | None, Design] | None:
    if "/" in name or not timm.is_model(name):
        return None
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise WsitxError(
            f"timm has no {name}. It has: {', '.join(timm.list_pretrained(name.split('.')[0]))}."
        ) from error
    design = Design(name.split(".")[0], {}, tuple(settings.mean), tuple(settings.std))
    with torch.device("meta"):
        build(design)  # refuse what is no ViT before downloading it
    return settings.hf_hub_id, design


def _get_timm_arguments(design: Design) -> dict[str, Any]:
    return {key: value for key, value in design.arguments.items() if key not in _NON_TIMM_ARGUMENTS}


def _add_implied_arguments(design: Design, weights: Weights, file: Path) -> Design:
    """Return `design` if `weights` fit it, and else with the omitted arguments that their shapes imply."""
    with torch.device("meta"):
        network = build(design)
    if type(network) is not VisionTransformer:
        return design
    if network.no_embed_class:
        weights = with_class_position_folded(weights)
    expected_shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    if expected_shapes == {key: tensor.shape for key, tensor in weights.items()}:
        return design
    inferred_arguments = arguments_for(with_class_position_folded(weights), file)
    implied_arguments = {key: value for key, value in inferred_arguments.items() if key in _IMPLIED_ARGUMENTS}
    return replace(design, arguments=implied_arguments | design.arguments)


def _local(path: Path, settings: EncoderSettings | None) -> EncoderSource:
    file = next((path / name for name in ("weights.safetensors", *WEIGHT_FILES) if (path / name).is_file()), path)
    if not file.is_file() or (path.is_dir() and not (path / CONFIG).is_file() and (path / "card.json").is_file()):
        raise WsitxError(f"{path} holds no encoder. Give a folder from `wsitx train dino`, or a file of weights.")
    config, preprocessor = file.with_name(CONFIG), file.with_name(PREPROCESSOR_CONFIG)
    has_preprocessor = file.name in WEIGHT_FILES and preprocessor.is_file()
    if path.is_dir() and config.is_file():
        return _configured(str(path), file, config, lambda: preprocessor if has_preprocessor else None, settings)
    if settings is None and has_preprocessor:
        settings = EncoderSettings(*read_preprocessor_statistics(preprocessor, None))
    return EncoderSource(str(path), file, None, settings or EncoderSettings())


def _configured(
    name: str, file: Path, config: Path, find_preprocessor: Callable[[], Path | None], settings: EncoderSettings | None
) -> EncoderSource:
    try:
        content = json.loads(config.read_bytes())
        if content.get("model_type") in TRANSFORMERS_MODEL_TYPES:
            settings = settings or _read_transformers_settings(name, content, find_preprocessor())
            return EncoderSource(name, file, None, settings, heads=int(content["num_attention_heads"]))
        design = _parse_timm_config(content)
    except OSError as error:
        raise WsitxError(f"Cannot read {config}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WsitxError(
            f"{config} describes neither a timm ViT nor a ViT or DINOv2 of transformers that can be built "
            f"({type(error).__name__}: {error})."
        ) from error
    # A network with no pooling leaves the choice to its caller, and the class token is the conventional embedding.
    is_unpooled = design.arguments.get("global_pool") == "" and design.arguments.get("class_token", True)
    settings = settings or EncoderSettings(design.mean, design.std, {"global_pool": "token"} if is_unpooled else {})
    return EncoderSource(name, file, design, settings, allows_implied_arguments=True)


def _read_transformers_settings(name: str, config: dict[str, Any], preprocessor: Path | None) -> EncoderSettings:
    arguments = convert_transformers_arguments(config)
    if preprocessor is None:
        _log.warning(f"{name} has no {PREPROCESSOR_CONFIG}, so ImageNet's statistics are used. Add it if it has one.")
        return EncoderSettings(arguments=arguments)
    return EncoderSettings(*read_preprocessor_statistics(preprocessor, config["model_type"]), arguments)


def _parse_timm_config(content: dict[str, Any]) -> Design:
    architecture, arguments = content["architecture"], dict(content.get("model_args") or {})
    if ":" in architecture or not timm.is_model(architecture):
        raise ValueError(f"timm has no architecture {architecture!r}")
    if unknown_names := arguments.keys() - _ARGUMENTS:
        raise ValueError(f"model_args must be arguments of VisionTransformer, got {sorted(unknown_names)}")
    arguments.pop("num_classes", None)  # an encoder has no classification head
    arguments |= {key: content[key] for key in _NON_TIMM_ARGUMENTS if key in content}
    pretrained_config = content.get("pretrained_cfg", content)
    if "input_size" in pretrained_config:
        arguments = {"img_size": pretrained_config["input_size"][-1]} | arguments
    mean, std = parse_statistics(
        pretrained_config.get("mean", IMAGENET_MEAN), pretrained_config.get("std", IMAGENET_STD)
    )
    return Design(
        architecture, arguments, mean, std, float(content.get("shrink", 1)), bool(content.get("adds_patch_mean"))
    )
