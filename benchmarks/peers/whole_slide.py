"""`analyze` on the CPU against LazySlide's embeddings alone: the same tiles and weights, with loading the model."""

import os

from benchmarks.measure import report, timed
from benchmarks.peers.sides import ours, ratio, theirs

ENCODER = "vit_small_patch16_224.dino"
TILES_ACROSS, TRIAL_TILES = 42, 128
WITHOUT_BF16 = {
    "AVX-512 without bf16": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"},
    "AVX2 alone": {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
}


def train(scratch):
    import napari_wsitx as wsitx
    from napari_wsitx import demo

    if not (scratch / "classifier").exists():
        project = wsitx.Project(scratch / "training")
        project.set_tile_size(demo.open_sample(project), 224)
        wsitx.train_classifier(project, scratch / "classifier")
    return scratch / "classifier"


def analyze(slide, model, folder, device="cpu"):
    from napari_wsitx import analyze
    from napari_wsitx.analysis.stored import finished_run

    seconds, [out] = timed(lambda: analyze(slide, f"{folder}/out", models=[model], project=folder, device=device))
    run = finished_run(out)
    return seconds, run["tiles"]["count"], run["encoder"]["arithmetic"]


def lazyslide(slide, count, choices):
    """Seconds with the fastest of the `choices` of settings, which a trial picks, and those settings."""
    import lazyslide as zs
    import numpy as np
    import torch
    from wsidata import TileSpec, open_wsi
    from wsidata.io import add_tiles

    def extract(count, settings):
        wsi = open_wsi(slide, store=None)
        corners = 224 * np.argwhere(np.ones((TILES_ACROSS, TILES_ACROSS)))[:count, ::-1]
        add_tiles(wsi, "tiles", corners, TileSpec.from_wsidata(wsi, 224, mpp=0.5), np.zeros(count, int))
        settings = settings | ({"autocast_dtype": torch.bfloat16} if settings.get("amp") else {})
        return timed(lambda: zs.tl.feature_extraction(wsi, ENCODER, device="cpu", pbar=False, **settings))[0]

    extract(2, {})  # it imports lazily
    best = min(choices, key=lambda settings: extract(TRIAL_TILES, settings)) if len(choices) > 1 else choices[0]
    return extract(count, best), best


def run(scratch):
    from benchmarks import tissue_slide

    slide, model = tissue_slide.write(scratch / "whole.svs", *[224 * TILES_ACROSS] * 2), train(scratch)
    seconds, count, arithmetic = ours(analyze, slide, model, scratch / "default")
    assert count == TILES_ACROSS**2
    report(f"analyze, {count:,} tiles, in {arithmetic}: tiles/s", f"{count / seconds:.0f}")
    ratio("against LazySlide's defaults", seconds, theirs(lazyslide, slide, count, [{}])[0], 5)
    workers = min(os.cpu_count() // 2, 4)
    choices = [{"amp": True, "batch_size": size, "num_workers": n} for size in (4, 8, 16, 32) for n in (0, workers)]
    their_seconds, best = theirs(lazyslide, slide, count, choices)
    ratio(f"against its best, {best}", seconds, their_seconds, 2)
    for number, (name, limits) in enumerate(WITHOUT_BF16.items()):
        seconds, _, arithmetic = ours(analyze, slide, model, scratch / f"limited{number}", **limits)
        ratio(f"{name}, in {arithmetic}", seconds, theirs(lazyslide, slide, count, [{}], **limits)[0], 2)
