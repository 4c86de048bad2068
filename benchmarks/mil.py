"""Bags of 100 instances, of which the positive bags have one that is sought. Test bags come from other slides."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report, timed
from napari_wsitx.learning.image_tiles import encode_files
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.mil.pooling import POOLINGS
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched
from readers import rows

SEEDS, TEST_BAGS, INSTANCES = range(10), 400, 100


def write_bags(folder, features, is_sought, count, rng):
    """The sought instance is the first of each odd bag."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        chosen = rng.choice(np.flatnonzero(~is_sought), INSTANCES, replace=False)
        chosen[: number % 2] = rng.choice(np.flatnonzero(is_sought))
        np.save(folder / f"{number}.npy", features[chosen])
    return kather.write(folder / "bags.csv", [{"path": f"{n}.npy", "label": n % 2} for n in range(count)])


def aurocs(scratch, training, test, count, seed, poolings=("certainty",)):
    """For each pooling: over the test bags, and over the instances of the positive ones."""
    rng, found = np.random.default_rng(seed), []
    known, asked = (
        write_bags(scratch / "train", *training, count, rng),
        write_bags(scratch / "test", *test, TEST_BAGS, rng),
    )
    positive = np.concatenate([np.load(scratch / "test" / f"{n}.npy") for n in range(1, TEST_BAGS, 2)])
    for pooling in poolings:
        model = wsitx.train_mil(known, pooling=pooling, folds=0, seed=seed)
        scores = [float(row["p_1"]) for row in rows(wsitx.predict(model, asked, scratch / "scores.csv"))]
        say = model.network.pooling.log_priority(model.network.scan(model.network.whitening.apply_to(positive)))
        found.append(
            (
                roc_auc_score(np.arange(TEST_BAGS) % 2, scores),
                roc_auc_score(np.arange(len(positive)) % INSTANCES == 0, say),
            )
        )
    return found


def on_kather(scratch):
    encoder, sides = load_encoder(Runtime.choose(), 224), []
    for tiles in kather.split([row for row in kather.table() if row["label"] != "complex"]):
        features = encode_files(wsitx.Project(), [Path(row["path"]) for row in tiles], encoder, None, unwatched)
        sides.append((features, np.array([row["label"] == "tumor" for row in tiles])))
    for title, width in (("our features", None), ("the class token alone", encoder.texture_start)):
        for count in (50, 200):
            cut = [(features[:, :width], is_sought) for features, is_sought in sides]
            scores = [aurocs(scratch, *cut, count, seed)[0][0] for seed in SEEDS]
            report(f"Kather, {title}, {count} bags: AUROC, mean / worst", f"{np.mean(scores):.3f} / {min(scores):.3f}")


def on_mnist(scratch):
    digits, encoder, sides = np.load(kather.DATA / "mnist.npz"), load_encoder(Runtime.choose(), 64), []
    for part, count in (("train", 10_000), ("test", 5000)):
        tiles = [Image.fromarray(each).resize((64, 64)).convert("RGB") for each in digits[f"x_{part}"][:count]]
        sides.append((encoder.encode(np.stack(tiles))[:, : encoder.feature_count], digits[f"y_{part}"][:count] == 9))
    for count in (50, 200):
        scores = np.array([aurocs(scratch, *sides, count, seed, POOLINGS) for seed in SEEDS])
        for name, (bags, instances) in zip(POOLINGS, scores.transpose(1, 2, 0), strict=True):
            report(
                f"MNIST, {count} bags, {name}: bag AUROC, mean / worst; instance AUROC",
                f"{bags.mean():.3f} / {bags.min():.3f}; {instances.mean():.3f}",
            )


def at_scale(scratch):
    generator = torch.Generator().manual_seed(0)
    for tiles in (20_000, 200_000):
        for number in range(10):
            bag = torch.randn(tiles, 384, generator=generator)
            bag[: 5 * (number % 2), :40] += 3
            np.save(scratch / f"{number}.npy", bag.half().numpy())
        table = kather.write(scratch / "large.csv", [{"path": f"{n}.npy", "label": n % 2} for n in range(10)])
        command = [sys.executable, "-m", "napari_wsitx", "train", "mil", table, "--out", scratch / "model"]
        seconds, (_, _, usage) = timed(
            lambda command=command: os.wait4(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
            )
        )
        report(
            f"`train mil` with five folds on 10 made-up bags of {tiles:,}",
            f"{seconds:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB",
        )


def run(scratch):
    on_kather(scratch)
    on_mnist(scratch)
    at_scale(scratch)
