"""The relevancy methods on Kather's test slides, through a logistic head on the class token, and through PostNet."""

from functools import partial

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report, timed
from napari_wsitx.learning.probes import linear_model
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.presets import METHODS

PICTURES, TILES, EACH_CLASS = 200, 16, 70
REMOVED = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
QUADRANT = (np.arange(14)[:, None] // 7 * 2 + np.arange(14) // 7).ravel()


def enlarged(row):
    return np.asarray(Image.open(row["path"]).resize((224, 224), Image.Resampling.BICUBIC))


def by_class(tiles, rng):
    return {
        name: rng.permutation([row for row in tiles if row["label"] == name])
        for name in sorted({row["label"] for row in tiles})
    }


def four_class_pictures(tiles, classes, rng):
    """The asked class is in quadrant 0, 1, 2, 3, 0, ..."""
    pictures, targets = [], []
    for number in range(PICTURES):
        names = rng.permutation(list(tiles))[:4]
        parts = [enlarged(rng.choice(tiles[name]))[56:168, 56:168] for name in names]
        pictures.append(np.concatenate([np.concatenate(parts[:2], 1), np.concatenate(parts[2:], 1)]))
        targets.append(classes.index(names[number % 4]))
    return torch.tensor(np.stack(pictures)), torch.tensor(targets)


def quadrant_auroc(maps):
    return np.mean([roc_auc_score(number % 4 == QUADRANT, each) for number, each in enumerate(maps)])


def correlations(first, second):
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(first, second, strict=True)])


@torch.no_grad()
def curve_area(vit, images, targets, maps, deleting):
    """The class's mean probability as patches, most relevant first, are blurred out or brought in."""
    ranks = (
        torch.tensor((-maps).argsort(1).argsort(1))
        .view(-1, 1, 14, 14)
        .repeat_interleave(16, 2)
        .repeat_interleave(16, 3)
    )
    flat = images.mean((2, 3), keepdim=True)
    shown = [torch.where((ranks < 196 * share) == deleting, flat, images) for share in REMOVED]
    return np.mean([vit(each).softmax(1).gather(1, targets[:, None]).mean() for each in shown])


def run(scratch):
    rng, encoder = np.random.default_rng(0), load_encoder(Runtime.choose(precision="float32"), 224)
    training, test = (by_class(each, rng) for each in kather.split(kather.table()))
    classes, fitted = list(training), [row for own in training.values() for row in own[:EACH_CLASS]]
    features = encoder.encode(np.stack([enlarged(row) for row in fitted]))[:, :384].astype(np.float32)
    weights, biases = linear_model(features, np.array([classes.index(row["label"]) for row in fitted]), len(classes))
    vit = encoder.vit
    vit.head = torch.nn.Linear(384, len(classes)).requires_grad_(False)
    vit.head.weight[:], vit.head.bias[:] = torch.tensor(weights), torch.tensor(biases)
    pictures, targets = four_class_pictures(test, classes, rng)

    def maps_of(method, pixels):
        batches = zip(pixels.split(8), targets.split(8), strict=False)
        return (
            torch.cat([wsitx.relevancy(vit, encoder.prepared(each), own, method) for each, own in batches])
            .flatten(1)
            .numpy()
        )

    few, images = pictures[:TILES], encoder.prepared(pictures[:TILES])
    noisy = few + 0.5 * torch.randn(few.shape, generator=torch.Generator().manual_seed(0))
    for method in ("random order", *METHODS):
        if method in METHODS:
            seconds, maps = timed(partial(maps_of, method, pictures))
            report(
                f"{method}: quadrant AUROC; pictures a second", f"{quadrant_auroc(maps):.3f}; {PICTURES / seconds:.1f}"
            )
            stability = correlations(maps[:TILES], maps_of(method, noisy))
            report(
                "  correlation under half a grey level of noise: median / worst",
                f"{np.median(stability):.4f} / {stability.min():.4f}",
            )
            vit.head.weight[:] = torch.tensor(rng.normal(0, weights.std(), weights.shape))
            report(
                "  correlation with the map of a randomised head",
                f"{correlations(maps[:TILES], maps_of(method, few)).mean():.2f}",
            )
            vit.head.weight[:] = torch.tensor(weights)
        else:
            maps = rng.random((TILES, 196))
        areas = (curve_area(vit, images, targets[:TILES], maps[:TILES], deleting) for deleting in (True, False))
        report(f"  {method}: area under deletion / insertion", "{:.3f} / {:.3f}".format(*areas))
