"""TransUNet beside the U-Net on the same budget. Each trains on a set's training folder, and is scored on its test."""

import numpy as np
import torch
from PIL import Image

import napari_wsitx as wsitx
from benchmarks.kather import DATA
from benchmarks.measure import report, timed
from napari_wsitx.slides.images import read_pixels

SETS = {
    "glas": ({"mpp": 0.62, "minutes": 17}, "image_dice_1", "gland Dice per image"),
    "luad": ({"mpp": 1.0, "minutes": 7, "ignore": 3}, "iou", "pooled IoU, mean of classes"),
}


def changed_share(model, images, mpp, shift, scratch):
    """Of the masks' pixels, when mirrored pixels are put before each image, which moves the tiling over it."""
    masks = []
    for by in (0, shift):
        (folder := scratch / f"{model.card.id}-{shift}-{by}").mkdir()
        for file in images:
            padded = np.pad(read_pixels(file), ((by, 0), (by, 0), (0, 0)), "symmetric")
            Image.fromarray(padded).save(folder / f"{file.stem}.png", compress_level=1)
        out = wsitx.predict(model, folder, folder.with_name(folder.name + "-masks"), mpp=mpp)
        masks.append(
            np.concatenate([np.asarray(Image.open(out / f"{file.stem}.png"))[by:, by:].ravel() for file in images])
        )
    return np.mean(masks[0] != masks[1])


def on_set(name, arch, scratch):
    options, key, title = SETS[name]
    model, mpp = wsitx.train_segmenter(DATA / name / "train", scratch / arch, arch=arch, **options), options["mpp"]
    metrics = wsitx.evaluate(model, DATA / name / "test", scratch / f"{name}-{arch}", mpp=mpp)
    report(f"{name}, {arch}, {model.card.scores['steps']:.0f} steps: {title}", f"{metrics[key]:.4f}")
    report("  IoU of each class", ", ".join(f"{metrics[f'iou_{each}']:.3f}" for each in model.card.classes))
    third, images = (
        round(model.card.stride * model.card.mpp / mpp / 3),
        sorted((DATA / name / "test" / "images").iterdir()),
    )
    shares = (changed_share(model, images, mpp, shift, scratch) for shift in (third, third + 9))
    report("  pixels changed by moving the tiling a third of its stride / 9 px more", "{:.2%} / {:.2%}".format(*shares))


def published_size():
    on_gpu = torch.cuda.is_available()
    options = {"arch": "published", "scratch": True, "mpp": 0.62, "steps": 300 if on_gpu else 2}
    seconds, model = timed(lambda: wsitx.train_segmenter(DATA / "glas" / "train", **options))
    losses = model.card.history[0].loss, model.card.history[-1].loss
    report(
        f"published size at 512 px, {'GPU' if on_gpu else 'CPU'}: seconds for {options['steps']} steps, with set-up",
        f"{seconds:.0f}",
    )
    report("  first and last loss", "{:.3f} / {:.3f}".format(*losses))


def run(scratch):
    for name in SETS:
        for arch in ("compact", "unet"):
            on_set(name, arch, scratch)
    published_size()
