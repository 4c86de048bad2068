"""Relevancy against its authors' code, which costs 12.8 float32 forward passes of timm for a tile."""

from benchmarks.measure import timed
from benchmarks.peers.sides import ours, ratio, theirs
from benchmarks.peers.whole_slide import ENCODER, train

PASSES, ACROSS = 12.8, 8


def forward_passes():
    import timm
    import torch

    vit, images = timm.create_model(ENCODER, pretrained=True).eval(), torch.randn(ACROSS**2, 3, 224, 224)
    with torch.inference_mode():
        vit(images[:4])
        return min(timed(lambda size=size: list(map(vit, images.split(size))))[0] for size in (4, 16))


def over_a_slide(path, model, cache, method):
    from pathlib import Path

    import numpy as np

    from napari_wsitx import open_slide
    from napari_wsitx.analysis.jobs import relevancy_job
    from napari_wsitx.models.runtime import Runtime
    from napari_wsitx.progress import unwatched
    from napari_wsitx.project.trained import load_any_model

    classifier = load_any_model(model)
    encoder = classifier.encoder(Runtime.choose("cpu"), unwatched)
    job = relevancy_job(Path(cache), open_slide(path), classifier, encoder, "epidermis", method)
    return timed(lambda: list(job.run(np.ones((ACROSS, ACROSS), bool))))[0]


def on_tensors(method):
    import timm
    import torch

    from napari_wsitx import relevancy

    vit, images = timm.create_model(ENCODER, pretrained=True, num_classes=4), torch.randn(ACROSS**2, 3, 224, 224)
    return timed(lambda: [relevancy(vit, each, 0, method) for each in images.split(16)])[0]


def run(scratch):
    from benchmarks import tissue_slide

    path, original = tissue_slide.write(scratch / "small.svs", *[224 * ACROSS] * 2), PASSES * theirs(forward_passes)
    for method, goal in (("libra", 10), ("lrp", 4)):
        ratio(
            f"{method} over a slide",
            ours(over_a_slide, path, train(scratch), scratch / "cache", method),
            original,
            goal,
        )
        ratio(f"{method} through wsitx.relevancy, in float32", ours(on_tensors, method), original, goal)
