"""Whether the automatic precision keeps float32's answers, on tiles that took no part in choosing it."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report
from napari_wsitx.learning.data import images_in
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime

TILES = 600


def crops(folder, count):
    rng, files = np.random.default_rng(0), images_in(kather.DATA / folder)
    for file in rng.choice(files, count):
        image = Image.open(file).convert("RGB")
        image = image.resize(np.maximum(image.size, 224).tolist())
        x, y = (rng.integers(length - 223) for length in image.size)
        yield np.asarray(image)[y : y + 224, x : x + 224]


def run(scratch):
    rng, (training, test) = np.random.default_rng(0), kather.split(kather.table())
    head = wsitx.train_classifier(
        kather.write(scratch / "train.csv", rng.permutation(training)[:TILES].tolist())
    ).network
    exact, automatic = load_encoder(Runtime.choose(precision="float32"), 224), Runtime.choose()
    runtimes = dict.fromkeys((automatic, replace(automatic, dtype=torch.float32), replace(automatic, int8=False)))
    others = [load_encoder(each, 224) for each in runtimes]
    report("", "lowest cosine; lowest correlation of attention; predictions that agree")
    sets = {
        "Kather's test slides": (Image.open(row["path"]).resize((224, 224)) for row in rng.permutation(test)[:TILES]),
        "GlaS": crops("glas/test/images", 100),
        "LUAD": crops("luad/test/images", 100),
        "other organs": crops("other_organs", 100),
    }
    for name, tiles in sets.items():
        tiles, width = np.stack(list(tiles)), exact.feature_count
        first = exact.encode(tiles).astype(np.float32)
        for encoder in others:
            second = encoder.encode(tiles).astype(np.float32)
            cosine = torch.cosine_similarity(torch.tensor(first[:, :384]), torch.tensor(second[:, :384])).min()
            correlation = min(
                np.corrcoef(*pair)[0, 1] for pair in zip(first[:, width:], second[:, width:], strict=True)
            )
            agree = np.equal(*(head.predict(each[:, :width]).classes for each in (first, second))).mean()
            report(
                f"{name}, {len(tiles)} tiles, in {encoder.arithmetic}", f"{cosine:.4f}; {correlation:.3f}; {agree:.1%}"
            )
