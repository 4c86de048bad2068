"""Masks for image files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from napari_wsitx.analysis.blending import Blender
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.learning.data import by_stem
from napari_wsitx.learning.sources import Reading
from napari_wsitx.outputs import GENERATOR, check_replaceable, staged_folder
from napari_wsitx.project.trained import Segmenter
from napari_wsitx.slides.images import open_image

_CONFIDENCE = "confidence"


def write_masks(model: Segmenter, images: Sequence[Path], out: Path, reading: Reading) -> None:
    """`<stem>.png` holds the classes, and `confidence/<stem>.png` their probability, with 255 for 1."""
    files, side = by_stem(images).values(), model.card.side_on_images(reading.mpp)
    names = [name for file in files for name in (f"{file.stem}.png", f"{_CONFIDENCE}/{file.stem}.png")]
    check_outside_inputs([out / name for name in names], images)
    check_replaceable(out, Path.is_dir)
    for name in names:
        if (out / name).exists():
            check_replaceable(out / name)
    run, stamp = model.probabilities(reading.runtime), PngImagePlugin.PngInfo()
    stamp.add_text("Software", GENERATOR)
    with staged_folder(out, merged=[_CONFIDENCE]) as partial:
        (partial / _CONFIDENCE).mkdir()
        for number, file in enumerate(files):
            reading.progress("Segmenting", number, len(files))
            image = open_image(file)
            classes, confidence = Blender(image, model.card.grid_of(image.frame, side), run).mask(image.frame.window())
            planes = {partial: model.mask_values()[classes], partial / _CONFIDENCE: (confidence * 255).round()}
            for folder, values in planes.items():
                Image.fromarray(values.astype(np.uint8)).save(folder / f"{file.stem}.png", pnginfo=stamp)
