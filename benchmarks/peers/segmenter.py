"""The compact TransUNet over a slide, against the same network in MONAI's sliding window, in float32."""

from pathlib import Path

import numpy as np

from benchmarks.measure import report, timed
from benchmarks.peers.sides import ours, ratio, theirs

WINDOW, STRIDE, ACROSS = 512, 384, 9
SIDE = STRIDE * ACROSS - (WINDOW - STRIDE)  # both sides then run the same windows
MARGIN = WINDOW - STRIDE


def with_wsitx(path, model, cache, mask_file):
    from napari_wsitx import open_slide
    from napari_wsitx.analysis.jobs import segmentation_job
    from napari_wsitx.models.runtime import Runtime
    from napari_wsitx.project.trained import load_any_model

    segmenter = load_any_model(model)
    assert (segmenter.card.tile_size, segmenter.card.stride, segmenter.card.mpp) == (WINDOW, STRIDE, 1)

    def segment():
        job = segmentation_job(Path(cache), open_slide(path), segmenter, Runtime.choose("cpu"))
        return job.gather(np.ones((ACROSS, ACROSS), bool), STRIDE**2)

    seconds, tiles = timed(segment)
    mask = tiles.reshape(ACROSS, ACROSS, STRIDE, STRIDE).swapaxes(1, 2).reshape(ACROSS * STRIDE, -1)
    np.save(mask_file, mask[:SIDE, :SIDE].astype(np.uint8))
    return seconds


def with_monai(path, model, mask_file):
    import json

    import openslide
    import torch
    from monai.inferers import sliding_window_inference
    from safetensors.torch import load_file

    from napari_wsitx.models.transunet import TransUNet

    network = TransUNet(**json.loads((Path(model) / "card.json").read_text())["network"]).eval()
    network.load_state_dict(load_file(Path(model) / "weights.safetensors"))

    @torch.inference_mode()
    def segment():
        pixels = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (SIDE, SIDE)).convert("RGB"))
        mirrored = np.pad(pixels, ((MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)), "symmetric")
        found = sliding_window_inference(
            torch.tensor(mirrored).permute(2, 0, 1)[None].float(),
            WINDOW,
            1,
            lambda windows: network(windows.permute(0, 2, 3, 1)).softmax(1),
            overlap=MARGIN / WINDOW,
            mode="gaussian",
        )
        return found[0, :, MARGIN:-MARGIN, MARGIN:-MARGIN].max(0).indices.byte().numpy()

    seconds, mask = timed(segment)
    np.save(mask_file, mask)
    return seconds


def train(scratch):
    import napari_wsitx as wsitx
    from napari_wsitx import demo

    if not (scratch / "segmenter").exists():
        demo.open_sample(project := wsitx.Project(scratch / "segmenting"))
        wsitx.train_segmenter(project, scratch / "segmenter", steps=30)
    return scratch / "segmenter"


def run(scratch):
    from benchmarks import tissue_slide

    path, model = tissue_slide.write(scratch / "for-masks.svs", SIDE, SIDE, mpp=1), train(scratch)
    masks = scratch / "our-mask.npy", scratch / "their-mask.npy"
    seconds = ours(with_wsitx, path, model, scratch / "cache", masks[0])
    ratio(f"TransUNet, {ACROSS**2} windows", seconds, theirs(with_monai, path, model, masks[1]), 3)
    report("  pixels that agree", f"{(np.load(masks[0]) == np.load(masks[1])).mean():.2%}")
