"""The ViT that turns tiles into features and attention."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.batches import Batched
from napari_wsitx.models.encoder_settings import EncoderSettings
from napari_wsitx.models.encoder_source import EncoderSource, find_encoder
from napari_wsitx.models.features import default_taps, other_features
from napari_wsitx.models.fused import FusedViT
from napari_wsitx.models.onednn import fast_linears
from napari_wsitx.models.precision import fastest_faithful
from napari_wsitx.models.relevancy import check_method, head_relevancy
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.variation import varied
from napari_wsitx.models.vit import can_be_opened, normalized, require_openable
from napari_wsitx.models.weights import file_digest
from napari_wsitx.presets import Design
from napari_wsitx.progress import Progress, unwatched

_LARGEST_TILE = 1024
_BATCH_WIDTH = 384  # batches are sized for an encoder of this width
_loading = threading.Lock()


class Encoder:
    def __init__(self, source: EncoderSource, size: int, runtime: Runtime) -> None:
        self.name = source.name
        self.size = size
        self.settings = source.settings
        self.digest = file_digest(source.file)
        network, self.design = source.load()
        self.vit: Any = network.to(runtime.device).eval().requires_grad_(False)
        self._input_size = fit_to_tiles(self.vit, self.design, size)
        self.taps = default_taps(self.vit, self.design.adds_patch_mean)
        self.feature_count: int = len(self.taps) * self.vit.embed_dim
        self.texture_start: int = self.feature_count - 2 * self.vit.embed_dim
        """Where the usual embedding ends, and the features of the middle blocks begin."""
        self.heads: int = self.vit.blocks[-1].attn.num_heads if can_be_opened(self.vit) else 0
        """Of attention, which some encoders do not offer."""
        self.patches: int = self.vit.patch_embed.grid_size[0]
        self.mean, self.std = self.design.mean, self.design.std
        self._statistics = torch.tensor([self.mean, self.std], device=runtime.device)
        self._fused: FusedViT | None
        self._fused, self.arithmetic = (
            fastest_faithful(self.vit, self.taps, runtime, size, self.prepared) if self.heads else (None, "float32")
        )
        if self.arithmetic == "float32":
            runtime = replace(runtime, dtype=torch.float32, int8=False)
        self.runtime = runtime
        self._cost = self.vit.embed_dim / _BATCH_WIDTH * (16 * self.patches / size) ** 2
        self._batched = Batched(self._encode, runtime.device, self._cost)
        self._varies = False

    def appetite(self) -> int:
        """How many tiles keep its device busy."""
        return self._batched.appetite(self.size)

    def varying(self) -> "Encoder":
        """The same encoder, for a turned and restained version of each tile."""
        other = copy.copy(self)
        other._varies = True
        return other

    @property
    def recipe(self) -> dict[str, object]:
        """All that decides its output for a tile."""
        return {
            "weights": self.digest,
            "design": repr(self.design),
            "taps": self.taps,
            "precision": self.runtime.precision,
            "varied": self._varies,
        }

    def encode(self, tiles: np.ndarray) -> np.ndarray:
        """(n, size, size, 3) uint8 -> a float16 row per tile: its features, then each head's attention."""
        return self._batched(np.stack([varied(tile) for tile in tiles]) if self._varies else tiles).astype(np.float16)

    def attention(self, tile: np.ndarray) -> np.ndarray:
        """(heads, patches, patches), of one tile."""
        require_openable(self.vit, "Attention")
        return self._batched(tile[None])[0, self.feature_count :].reshape(self.heads, self.patches, -1)

    def explainer(self, score: Callable[[Tensor], Tensor], method: str) -> Batched:
        """Tiles -> their relevancy (n, patches * patches) for a class, whose log-odds `score` gives.

        Raw relevancy compares patches within a tile only, so each tile's is scaled to average its probability.
        What speaks against the class counts as 0.
        """
        check_method(method)
        require_openable(self.vit, "Relevancy")
        # lrp divides by small sums, and in bfloat16 it is noise.
        runtime = replace(self.runtime, dtype=torch.float32) if method == "lrp" else self.runtime

        def explain(tiles: Tensor) -> Tensor:
            images = self.prepared(tiles)
            with runtime.mixed_precision(), fast_linears(images):
                raw, log_odds = head_relevancy(self.vit, images, self.taps, score, method)
            raw = raw.flatten(1).clamp(min=0)
            return raw / raw.mean(1, keepdim=True).clamp(min=1e-30) * log_odds.sigmoid()[:, None]

        return Batched(explain, runtime.device, 1.5 * self._cost)

    def prepared(self, tiles: Tensor) -> Tensor:
        """(n, size, size, 3) from 0 to 255 -> the network's input."""
        images = normalized(tiles, *self._statistics)
        if images.shape[-1] == self._input_size:
            return images
        return nn.functional.interpolate(images, self._input_size, mode="bilinear", antialias=True)

    def _encode(self, tiles: Tensor) -> Tensor:
        if self._fused is None:
            return other_features(self.vit, self.taps, self.prepared(tiles))
        features, attention = self._fused(self.prepared(tiles))
        return torch.cat([features, attention.flatten(1)], 1)


def load_encoder(
    runtime: Runtime,
    size: int,
    progress: Progress = unwatched,
    name: str | None = None,
    settings: EncoderSettings | None = None,
) -> Encoder:
    """The encoder `name`, or the runtime's, for tiles of `size` pixels. The last few stay loaded.

    `settings` replace those that the encoder publishes.
    """
    source = find_encoder(name or runtime.encoder, runtime.weights, progress, settings)
    progress("Loading the encoder", 0, 0)
    with _loading:
        return _loaded(source, source.file.stat().st_mtime_ns, size, replace(runtime, encoder=source.name))


@lru_cache(4)
def _loaded(source: EncoderSource, changed: int, size: int, runtime: Runtime) -> Encoder:
    return Encoder(source, size, runtime)


def fit_to_tiles(vit: Any, design: Design, size: int) -> int:
    """Returns the side of the network's input: the nearest number of whole patches."""
    patch = vit.patch_embed.patch_size[0]
    if not 32 <= size <= _LARGEST_TILE or (size % 16 and size % patch):
        raise WsitxError(f"The tile size must be a multiple of {patch}, from 32 to {_LARGEST_TILE}: not {size}.")
    if not can_be_opened(vit):
        return vit.patch_embed.img_size[0]
    side = max(round(size * design.shrink / patch), 2) * patch
    positions, previous_grid = vit.pos_embed, vit.patch_embed.grid_size
    vit.set_input_size(img_size=(side, side))
    if not design.arguments.get("antialias_positions", True):  # timm always antialiases, and transformers seldom
        prefix_count = 0 if vit.no_embed_class else vit.num_prefix_tokens
        vit.pos_embed.data = resample_abs_pos_embed(
            positions.data, vit.patch_embed.grid_size, previous_grid, prefix_count, antialias=False
        )
    return side
