"""Training the encoder itself on labelled tiles."""

import copy
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from napari_wsitx.learning.budget import Budget, warm_then_cosine
from napari_wsitx.learning.pixels import TilePixels
from napari_wsitx.learning.probes import linear_model
from napari_wsitx.learning.tile_set import TileSet
from napari_wsitx.models.augment import random_views
from napari_wsitx.models.batches import smaller_batch
from napari_wsitx.models.encoder_source import CONFIG, config_for
from napari_wsitx.models.weights import WEIGHT_FILES, save_weights
from napari_wsitx.outputs import staged_folder
from napari_wsitx.progress import Progress

_BATCH = {"cpu": 16, "mps": 32, "cuda": 64}
_ENCODER_RATE, _HEAD_RATE = 3e-5, 3e-4
_RATE_BY_DEPTH = 0.75  # each block learns this much more slowly than the next
_AREA = (0.6, 1.0)
_HELD_OUT_EVERY = 4  # folds


def unseen_tiles(tiles: TileSet) -> np.ndarray:
    """Those that the encoder does not learn from, so that the classifier's score means something."""
    examples, separated = tiles.examples(tiles.groupings)
    return separated & (examples.folds % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1)


@torch.enable_grad()
def finetune(tiles: TileSet, budget: Budget, folder: Path, seed: int, progress: Progress) -> Path:
    """Train the tiles' encoder through a linear head, and save it in a new folder within `folder`."""
    encoder, runtime, seen = tiles.encoder, tiles.encoder.runtime, ~unseen_tiles(tiles)
    vit, width = copy.deepcopy(encoder.vit).requires_grad_(True), encoder.vit.embed_dim
    # Starting from a fitted head keeps the first gradients from undoing what the encoder knows.
    head = nn.Linear(width, len(tiles.classes)).to(runtime.device)
    with torch.no_grad():
        weights, biases = linear_model(
            tiles.features[seen, :width].astype(np.float32), tiles.labels[seen], len(tiles.classes)
        )
        head.weight[:], head.bias[:] = torch.tensor(weights), torch.tensor(biases)
    groups = [{"params": list(head.parameters()), "rate": _HEAD_RATE}]
    groups += [
        {"params": list(block.parameters()), "rate": _ENCODER_RATE * _RATE_BY_DEPTH**back}
        for back, block in enumerate(vit.blocks[::-1])
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    chances = tiles.examples(tiles.groupings)[0].balanced_weights() * torch.tensor(seen)
    pixels, generator = TilePixels(tiles.places, encoder.size), torch.Generator().manual_seed(seed)
    batch, labels = _BATCH[runtime.device.type], torch.tensor(tiles.labels, device=runtime.device).long()
    while (used := budget.used) < 1:
        progress("Fine-tuning the encoder", used, 1)
        with budget:
            for group in optimizer.param_groups:
                group["lr"] = group["rate"] * warm_then_cosine(used, 0.1)
            rows = torch.multinomial(chances, batch, True, generator=generator)
            views = random_views(
                torch.tensor(pixels.batch(rows.numpy()), device=runtime.device), encoder.size, _AREA, generator
            )
            vit.zero_grad()
            head.zero_grad()
            try:
                with runtime.mixed_precision():
                    logits = head(vit(encoder.prepared(views)))
                nn.functional.cross_entropy(logits.float(), labels[rows], label_smoothing=0.1).backward()
            except RuntimeError as error:
                batch = smaller_batch(batch, error)
                continue
            optimizer.step()
            budget.steps_taken += 1
    design = replace(encoder.design, arguments=encoder.design.arguments | {"img_size": vit.patch_embed.img_size[0]})
    with staged_folder(target := folder / f"encoder-{uuid.uuid4().hex[:8]}") as partial:
        save_weights(vit.state_dict(), partial / WEIGHT_FILES[0])
        (partial / CONFIG).write_text(config_for(design))
    return target
