"""Cheap models, for tests in which the default's size and accuracy do not matter."""

from dataclasses import replace

from napari_wsitx.presets import ARCHITECTURES, Design

CROP_SIZE = 112


def write_tiny_encoder(directory):
    """Save a ViT of three narrow blocks with seeded random weights, in timm's layout, and return `directory`."""
    import torch
    from safetensors.torch import save_file

    from napari_wsitx.models.encoder_source import PLAIN_VIT, build, config_for

    design = Design(PLAIN_VIT, {"embed_dim": 48, "depth": 3, "num_heads": 1})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build(design)
    directory.mkdir(parents=True)
    save_file(network.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(config_for(design))
    return directory


def use_half_resolution(monkeypatch, batch_size=6):
    """Make new segmenters work at 2 um per pixel. Crops and windows keep the field of view of the default's."""
    from napari_wsitx.learning.segmentation import run, scale  # they import torch

    for name, architecture in ARCHITECTURES.items():
        monkeypatch.setitem(ARCHITECTURES, name, replace(architecture, crop=CROP_SIZE))
    monkeypatch.setattr(scale, "_USUAL_MPP", 2.0)
    monkeypatch.setattr(scale, "_WINDOW", 256)
    monkeypatch.setattr(scale, "_STRIDE", 192)
    monkeypatch.setitem(run._BATCH_PIXELS, "cpu", batch_size * CROP_SIZE**2)
