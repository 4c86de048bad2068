"""Large JPEG slides that repeat one block of real tissue, so that decoding costs what it does on a scanner's file."""

import os
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import tifffile
from PIL import Image

from benchmarks import tissue_slide

TILE_SIZE = 256
BLOCK_SIZE = 4096
_APPENDIX_BLOCK_ORIGIN = (4200, 8400)


def read_tissue_block():
    """Return a block of `appendix.svs` from the real test data, or the sample's tissue if that data is absent."""
    source_path = Path(os.environ.get("WSITX_TEST_DATA", "")) / "real" / "appendix.svs"
    if not source_path.is_file():
        return Image.fromarray(tissue_slide.pixels(BLOCK_SIZE, BLOCK_SIZE))
    with openslide.OpenSlide(source_path) as source:
        return source.read_region(_APPENDIX_BLOCK_ORIGIN, 0, (BLOCK_SIZE, BLOCK_SIZE)).convert("RGB")


def write_repeated_slide(path, blocks_per_side, mpp):
    """Write an Aperio-style pyramid with levels four times apart, and return `path`."""
    block = read_tissue_block()
    slide_size = blocks_per_side * BLOCK_SIZE
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16):
            encoded_tiles = _encode_tiles(np.asarray(block.reduce(downsample)))
            period = BLOCK_SIZE // downsample // TILE_SIZE
            tile_positions = np.ndindex(period * blocks_per_side, period * blocks_per_side)
            tiff.write(
                (encoded_tiles[row % period, column % period] for row, column in tile_positions),
                shape=(slide_size // downsample, slide_size // downsample, 3),
                dtype=np.uint8,
                tile=(TILE_SIZE, TILE_SIZE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=f"Aperio Image Library\n{slide_size}x{slide_size} JPEG/RGB|MPP = {mpp}",
                metadata=None,
            )
    return path


def _encode_tiles(pixels):
    encoded_tiles = {}
    for row, column in np.ndindex(len(pixels) // TILE_SIZE, len(pixels) // TILE_SIZE):
        tile = pixels[row * TILE_SIZE : (row + 1) * TILE_SIZE, column * TILE_SIZE : (column + 1) * TILE_SIZE]
        encoded_tiles[row, column] = imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), level=75)
    return encoded_tiles
