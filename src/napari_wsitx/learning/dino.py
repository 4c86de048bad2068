"""Training an encoder with no labels."""

import logging
from collections import deque
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.budget import Budget
from napari_wsitx.learning.checkpoint import Checkpoint
from napari_wsitx.learning.corpus import Corpus, gather_corpus
from napari_wsitx.learning.dino_run import DinoRun
from napari_wsitx.learning.folds import assign_folds
from napari_wsitx.learning.pixels import TilePixels
from napari_wsitx.learning.probes import held_out_accuracy, nearest_neighbours
from napari_wsitx.learning.processes import Processes, joined_processes
from napari_wsitx.learning.sources import resolve
from napari_wsitx.models.batches import Batched
from napari_wsitx.models.dino import Dino
from napari_wsitx.models.encoder import fit_to_tiles
from napari_wsitx.models.encoder_source import PLAIN_VIT, build, find_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.vit import normalized, require_openable
from napari_wsitx.presets import Design
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cards import Card, TrainedOn, check_model_folder
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import TrainedEncoder
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE

_log = logging.getLogger(__name__)
_STAINED = (0.7, 0.54, 0.68), (0.22, 0.25, 0.2)  # about the mean and deviation of H&E
SIZES = {
    "nano": Design(
        PLAIN_VIT,
        {"img_size": 64, "patch_size": 8, "embed_dim": 64, "depth": 3, "num_heads": 2},
        *_STAINED,
        shrink=64 / 224,
    ),
    "tiny": Design("vit_tiny_patch16_224", {}, *_STAINED),
    "small": Design("vit_small_patch16_224", {}, *_STAINED),
    "small-8": Design("vit_small_patch8_224", {}, *_STAINED),
    "base": Design("vit_base_patch16_224", {}, *_STAINED),
}
_USUAL_MINUTES = 30
_CHECKS = 10  # over a run
_CHECKED_TILES = {"small": 2000, "large": 400}
_COLLAPSED, _COLLAPSED_STEPS = 0.001, 20  # a spread of embeddings, and for how long


def train_dino(
    data: Project | StrPath,
    out: StrPath | None = None,
    *,
    encoder: StrPath | None = None,
    scratch: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    batch: int | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> TrainedEncoder:
    """Go on from `encoder`, or start a network of the size `scratch` from random weights.

    A stopped run resumes from a checkpoint beside `out` when it is started again.
    Under torchrun, `batch` is each process's.
    """
    budget, runtime = Budget.of(minutes, steps, _USUAL_MINUTES), Runtime.choose(device, precision, encoder)
    if scratch is not None and (scratch not in SIZES or encoder):
        raise WsitxError(f"Give either an encoder to go on from, or one of these sizes: {', '.join(SIZES)}.")
    if out is not None:
        check_model_folder(Path(out), [resolve(data), encoder])
    corpus = gather_corpus(data, project, mpp, progress)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), joined_processes(runtime.device) as processes:
        torch.default_generator.manual_seed(seed)
        vit, design = _starting_network(scratch, runtime, progress)
        side = fit_to_tiles(vit, design, DEFAULT_TILE_SIZE)
        run = DinoRun(Dino(vit), design, side, scratch is None, budget, runtime, processes)
        is_light = processes.device.type != "cpu" or design.shrink < 1
        batch = batch or (64 if is_light else 8)
        # Views are cut from somewhat larger tiles, so that the small ones are not all enlarged.
        pixels = TilePixels(corpus.places, min(3 * side // 2, DEFAULT_TILE_SIZE))
        watch = _Watch(corpus, pixels, design, side, _CHECKED_TILES["small" if is_light else "large"], processes.device)
        settings = repr((_digest(corpus), design, runtime.encoder, scratch, batch, seed))
        checkpoint = None if out is None else Checkpoint.beside(Path(out), settings)
        if checkpoint:
            checkpoint.resume(run.state)
        with checkpoint.saving_if_stopped(run.state) if checkpoint and processes.is_first else nullcontext():
            _train(run, watch, pixels, batch, seed, processes, progress, checkpoint)
    trained = TrainedEncoder(_card(run, corpus, design, scratch or runtime.encoder, seed), run.dino.teacher.vit, design)
    if out is not None and checkpoint and processes.is_first:
        trained.save(out)
        checkpoint.discard()
    return trained


def _starting_network(scratch: str | None, runtime: Runtime, progress: Progress) -> tuple[Any, Design]:
    """It takes views of two sizes."""
    if scratch:
        return build(SIZES[scratch], dynamic_img_size=True), SIZES[scratch]
    pretrained, design = find_encoder(runtime.encoder, runtime.weights, progress).load()
    require_openable(pretrained, "DINO training")
    side = fit_to_tiles(pretrained, design, DEFAULT_TILE_SIZE)
    vit = build(design := replace(design, arguments=design.arguments | {"img_size": side}), dynamic_img_size=True)
    vit.load_state_dict(pretrained.state_dict())
    return vit, design


class _Watch:
    """The k-NN accuracy of a sample of the labelled tiles, if there are any."""

    def __init__(
        self, corpus: Corpus, pixels: TilePixels, design: Design, side: int, most: int, device: torch.device
    ) -> None:
        labelled = np.flatnonzero([label is not None for label in corpus.labels])
        self._rows = np.sort(np.random.default_rng(0).permutation(labelled)[:most])
        _, self._labels = np.unique([str(corpus.labels[row]) for row in self._rows], return_inverse=True)
        self._groups = np.unique([str(corpus.groups[row]) for row in self._rows], return_inverse=True)[1]
        self._pixels, self._side, self._device = pixels, side, device
        self._statistics = torch.tensor([design.mean, design.std], device=device)

    def scores(self, vit: torch.nn.Module) -> dict[str, float]:
        if not self._labels.any():
            return {}

        @torch.no_grad()
        def embed(tiles: torch.Tensor) -> torch.Tensor:
            images = normalized(tiles, *self._statistics)
            return vit(torch.nn.functional.interpolate(images, self._side, mode="bilinear", antialias=True))

        features = Batched(embed, self._device)(self._pixels.batch(self._rows))
        folds, _ = assign_folds(self._labels, [self._groups])
        accuracy = held_out_accuracy(nearest_neighbours, features, self._labels, folds)
        return {} if np.isnan(accuracy) else {"knn_accuracy": accuracy}


def _train(
    run: DinoRun,
    watch: _Watch,
    pixels: TilePixels,
    batch: int,
    seed: int,
    processes: Processes,
    progress: Progress,
    checkpoint: Checkpoint | None,
) -> None:
    spreads, has_warned, loss = deque[float](maxlen=_COLLAPSED_STEPS), False, None
    while True:
        used = processes.agreed(run.budget.used)
        if processes.is_first:
            if not run.history or used >= 1 or int(used * _CHECKS) > int(run.history[-1]["used"] * _CHECKS):
                with run.budget:
                    run.history.append(
                        {"used": used, **watch.scores(run.dino.teacher.vit), **({"loss": loss} if loss else {})}
                    )
            accuracy = run.history[-1].get("knn_accuracy")
            progress("Training the encoder" + (f", k-NN accuracy {accuracy:.1%}" if accuracy else ""), used, 1)
            if checkpoint:
                checkpoint.save_now_and_then(run.state)
        if used >= 1:
            return
        with run.budget:
            loss, spread = run.step(pixels, batch, seed, used)
        spreads.append(spread)
        if len(spreads) == _COLLAPSED_STEPS and max(spreads) < _COLLAPSED and not has_warned:
            has_warned = True
            _log.warning(
                "Training has collapsed: all tiles get the same answer. Give more varied tiles, or a larger --batch."
            )


def _digest(corpus: Corpus) -> str:
    names = (getattr(place, "name", None) or (place.slide.key, place.window) for place in corpus.places)  # type: ignore[union-attr]
    return digest_of(list(names))


def _card(run: DinoRun, corpus: Corpus, design: Design, start: str, seed: int) -> Card:
    first, last = run.history[0], run.history[-1]
    scores = {"steps": run.budget.steps_taken} | {key: last[key] for key in ("loss", "knn_accuracy") if key in last}
    if "knn_accuracy" in first:
        scores["knn_accuracy_at_start"] = first["knn_accuracy"]
        if last["knn_accuracy"] < first["knn_accuracy"] - 0.02:
            _log.warning("The k-NN accuracy fell. The encoder that you started from may serve better.")
    return Card(
        kind="encoder",
        architecture=design.architecture,
        classes=[],
        colors=[],
        encoder=start,
        tile_size=DEFAULT_TILE_SIZE,
        mpp=None,
        source_pixels=DEFAULT_TILE_SIZE,
        preprocessing={"mean": design.mean, "std": design.std, "shrink": design.shrink},
        network=design.arguments,
        trained_on=TrainedOn(source=corpus.name, counts={"tiles": len(corpus.places)}, seed=seed),
        scores=scores,
    )
