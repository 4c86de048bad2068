"""JPEG slides of any size that are tissue throughout, as the sample's is, with no two tiles of a model alike."""

import numpy as np
import openslide
import tifffile
from PIL import Image

from napari_wsitx import sample_data

TILE = 240  # as Aperio's scanners write


def pixels(width, height):
    """The sample's tissue, mirrored on and on. Its period is no multiple of a tile."""
    piece = openslide.OpenSlide(sample_data.SLIDE).read_region((930, 880), 0, (571, 1901)).convert("RGB")
    return np.pad(np.asarray(piece), ((0, max(height - 1901, 0)), (0, max(width - 571, 0)), (0, 0)), "symmetric")[
        :height, :width
    ]


def write(path, width, height, mpp=0.5):
    """With levels four times apart."""
    if not path.exists():
        image = Image.fromarray(pixels(width, height))
        with tifffile.TiffWriter(path, bigtiff=True) as tiff:
            for by in (1, 4, 16):
                tiff.write(
                    np.asarray(image.reduce(by)),
                    tile=(TILE, TILE),
                    compression="jpeg",
                    compressionargs={"level": 70},
                    description=f"Aperio Image Library\n{width}x{height} JPEG/RGB Q=70|MPP = {mpp}",
                    metadata=None,
                )
    return path
