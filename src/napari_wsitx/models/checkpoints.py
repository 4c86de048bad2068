"""A ViT's weights from the files that people have, under timm's names. No file can run code."""

import argparse
import math
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from napari_wsitx.errors import WsitxError
from napari_wsitx.presets import GATED_MLP

Weights = dict[str, Tensor]
_HOLDERS = ("teacher", "model", "state_dict")
_NOT_THE_ENCODER = re.compile(r"(head|head_dist|dino_head|ibot_head|pooler|classifier)\.|mask_token")
# DINO's and DINOv2's training code, then Hugging Face's transformers.
_RENAMED = {
    r"^((module|backbone|vit|dinov2|embeddings)\.)+": "",
    r"^blocks\.\d+\.(\d+)\.": r"blocks.\1.",
    r"^register_tokens": "reg_token",
    r"\.(w12|weights_in)\.": ".fc1.",
    r"\.(w3|weights_out)\.": ".fc2.",
    r"^position_embeddings": "pos_embed",
    r"^patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.": "attn.",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}
_HEADS_BY_WIDTH = {1280: 16, 1408: 16, 1664: 16}  # all other published ViTs have heads 64 wide


def read_weights(file: Path) -> Weights:
    content = _load(file)
    while holder := next((key for key in _HOLDERS if isinstance(content.get(key), dict)), None):
        content = content[holder]
    weights = {_renamed(key): value for key, value in content.items() if isinstance(value, Tensor)}
    for key in [key for key in weights if ".attn.query." in key]:
        parts = [weights.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[key.replace("query", "qkv")] = torch.cat(parts)
    return {key: value for key, value in weights.items() if not _NOT_THE_ENCODER.match(key)}


def arguments_for(weights: Weights, file: Path) -> dict[str, Any]:
    """The ViT that these weights fit. Only the number of heads does not show in them."""
    try:
        width, _, patch, _ = weights["patch_embed.proj.weight"].shape
        wide, narrow = len(weights["blocks.0.mlp.fc1.weight"]), weights["blocks.0.mlp.fc2.weight"].shape[1]
        positions = weights["pos_embed"].shape[1]
    except (KeyError, ValueError) as error:
        raise WsitxError(f"{file} does not hold a plain ViT. Name its timm architecture: NAME@{file}.") from error
    side = math.isqrt(positions)
    return {
        "img_size": side * patch,
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", key)) for key in weights),
        "num_heads": _HEADS_BY_WIDTH.get(width, max(width // 64, 1)),
        "mlp_ratio": (wide + 0.5) / width,  # timm rounds down
        "qkv_bias": "blocks.0.attn.qkv.bias" in weights,
        "init_values": 1e-5 if "blocks.0.ls1.gamma" in weights else None,
        "class_token": "cls_token" in weights,
        "global_pool": "token" if "cls_token" in weights and "fc_norm.weight" not in weights else "avg",
        "fc_norm": "fc_norm.weight" in weights,
        "reg_tokens": weights["reg_token"].shape[1] if "reg_token" in weights else 0,
        "no_embed_class": positions == side**2,
        "pre_norm": "norm_pre.weight" in weights,
    } | (GATED_MLP if wide == 2 * narrow else {})


def with_class_position_folded(weights: Weights) -> Weights:
    """DINOv2 gives its class token a position and its registers none, which timm cannot express otherwise."""
    positions = weights.get("pos_embed")
    if positions is None or "reg_token" not in weights or weights["reg_token"].shape[1] == 0:
        return weights
    if positions.shape[1] != math.isqrt(positions.shape[1]) ** 2 + 1 or "cls_token" not in weights:
        return weights
    return weights | {"cls_token": weights["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMED.items():
        key = re.sub(pattern, replacement, key)
    return key


def _load(file: Path) -> dict[str, Any]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with torch.serialization.safe_globals([argparse.Namespace]):  # DINO saves its options beside the weights
            return dict(torch.load(file, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise WsitxError(
            f"{file} holds more than weights, or is damaged, and loading it could run code. Save it as safetensors."
        ) from error
    except (OSError, SafetensorError, RuntimeError, EOFError, TypeError, ValueError, LookupError) as error:
        raise WsitxError(
            f"{file} is damaged, or is not a file of weights. Delete it, then download or train it again."
        ) from error
