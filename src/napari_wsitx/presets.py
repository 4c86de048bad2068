"""What can be chosen by name: pathology encoders with their published settings, and relevancy methods."""

from dataclasses import dataclass, field
from typing import Any

Statistics = tuple[float, float, float]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GATED_MLP = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}


@dataclass(frozen=True)
class Design:
    """How to build an encoder, and what to feed it."""

    architecture: str
    arguments: dict[str, Any] = field(default_factory=dict)
    mean: Statistics = IMAGENET_MEAN
    std: Statistics = IMAGENET_STD
    shrink: float = 1
    """It was trained on tiles that were scaled by this much, to be quick."""
    adds_patch_mean: bool = False
    """Its embedding is the class token and the mean patch token together."""


_LAYER_SCALE = {"init_values": 1e-5, "img_size": 224}
PRESETS: dict[str, tuple[str, Design]] = {
    "uni": ("MahmoodLab/uni", Design("vit_large_patch16_224", _LAYER_SCALE)),
    "uni2-h": (
        "MahmoodLab/UNI2-h",
        Design(
            "vit_giant_patch14_224",
            {
                "embed_dim": 1536,
                "depth": 24,
                "num_heads": 24,
                "mlp_ratio": 5.33334,
                "no_embed_class": True,
                "reg_tokens": 8,
            }
            | _LAYER_SCALE
            | GATED_MLP,
        ),
    ),
    "virchow2": (
        "paige-ai/Virchow2",
        Design(
            "vit_huge_patch14_224",
            {"mlp_ratio": 5.3375, "reg_tokens": 4} | _LAYER_SCALE | GATED_MLP,
            adds_patch_mean=True,
        ),
    ),
    "h-optimus-0": (
        "bioptimus/H-optimus-0",
        Design(
            "vit_giant_patch14_reg4_dinov2",
            _LAYER_SCALE,
            (0.707223, 0.578729, 0.703617),
            (0.211883, 0.230117, 0.177517),
        ),
    ),
    "gigapath": ("prov-gigapath/prov-gigapath", Design("vit_giant_patch14_dinov2", {"patch_size": 16} | _LAYER_SCALE)),
    "lunit-dino": (
        "1aurent/vit_small_patch8_224.lunit_dino",
        Design("vit_small_patch8_224", {}, (0.70323, 0.53606, 0.66097), (0.21717, 0.26082, 0.20723)),
    ),
}
DEFAULT_ENCODER = "vit_small_patch16_224.dino"
METHODS = ("libra", "generic", "lrp")
"""Of relevancy."""
DEFAULT_METHOD = METHODS[0]


@dataclass(frozen=True)
class Architecture:
    """Of a segmenter."""

    stem: str
    """A timm model. A hybrid ViT gives both the stem and the blocks."""
    vit: str | None
    """The timm model whose first `depth` blocks it has."""
    depth: int
    decoder: tuple[int, ...]
    """Channels at 1/16, and after each doubling."""
    crop: int
    """The side of what it trains on."""


_HYBRID = "vit_base_r50_s16_224.orig_in21k"
ARCHITECTURES = {
    "compact": Architecture("resnet18.a1_in1k", DEFAULT_ENCODER, 4, (128, 128, 64, 32), 224),
    "medium": Architecture("resnet50.a1_in1k", DEFAULT_ENCODER, 12, (256, 128, 64, 32, 16), 320),
    "published": Architecture(_HYBRID, _HYBRID, 12, (512, 256, 128, 64, 16), 512),
    "unet": Architecture("resnet18.a1_in1k", None, 0, (128, 128, 64, 32), 224),
}
DEFAULT_ARCHITECTURE = "compact"
PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
