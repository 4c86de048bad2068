"""DINO on Kather's training slides. The k-NN classifier knows those tiles, and is asked about the test slides'."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report
from napari_wsitx.learning.image_tiles import encode_files
from napari_wsitx.learning.probes import nearest_neighbours
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.encoder_source import build
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched

MINUTES = {"nano": 11, "continued": 1.5}


def accuracy(name, training, test):
    encoder, tiles = load_encoder(Runtime.choose(encoder=name), 224), training + test
    features = encode_files(wsitx.Project(), [Path(row["path"]) for row in tiles], encoder, None, unwatched)
    features = features[:, : encoder.texture_start].astype(np.float32)
    _, labels = np.unique([row["label"] for row in tiles], return_inverse=True)
    known = len(training)
    return np.mean(nearest_neighbours(features[:known], labels[:known], features[known:]) == labels[known:])


def run(scratch):
    training, test = kather.split(kather.table())
    table = kather.write(scratch / "training.csv", [{"path": row["path"]} for row in training])
    trained = wsitx.train_dino(table, scratch / "nano", scratch="nano", minutes=MINUTES["nano"])
    with torch.random.fork_rng():  # the weights that it started from
        torch.default_generator.manual_seed(0)
        replace(trained, network=build(trained.design)).save(scratch / "random")
    scores = [accuracy(scratch / name, training, test) for name in ("random", "nano")]
    report(
        f"from scratch, {trained.card.scores['steps']:.0f} steps: k-NN accuracy before / after",
        "{:.3f} / {:.3f}".format(*scores),
    )

    continued = wsitx.train_dino(table, scratch / "continued", minutes=MINUTES["continued"])
    scores = [accuracy(name, training[::8], test[::4]) for name in (None, scratch / "continued")]
    report(
        f"from the pretrained weights, {continued.card.scores['steps']:.0f} steps: before / after",
        "{:.3f} / {:.3f}".format(*scores),
    )
