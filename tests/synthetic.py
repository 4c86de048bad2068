"""Slides of any size with known content, made from pieces of the sample slide."""

from functools import cache

import imagecodecs
import numpy as np
import openslide
import shapely
import tifffile
from PIL import Image

from napari_wsitx import sample_data

TILE = 256
GLASS, DERMIS, EPIDERMIS = range(3)
_CORNERS = {GLASS: (150, 1450), DERMIS: (1290, 2420), EPIDERMIS: (1110, 1800)}
VARIANTS = 8


@cache
def textures():
    """(kind, variant, TILE, TILE, 3)."""
    slide, rng = openslide.OpenSlide(sample_data.SLIDE), np.random.default_rng(0)
    pieces = np.empty((3, VARIANTS, TILE, TILE, 3), np.uint8)
    for kind, variant in np.ndindex(3, VARIANTS):
        corner = np.add(_CORNERS[kind], rng.integers(0, 40, 2)).tolist()
        piece = np.asarray(slide.read_region(corner, 0, (128, 128)).convert("RGB"))
        pieces[kind, variant] = np.rot90(np.pad(piece, ((0, 128), (0, 128), (0, 0)), "symmetric"), variant)
    return pieces


def write_slide(path, kinds, size=None, mpp=0.5, downsamples=(1, 4, 16, 64)):
    """An Aperio JPEG pyramid. `kinds` says what each 256 px square shows."""
    rows, columns = kinds.shape
    width, height = size or (columns * TILE, rows * TILE)
    y, x = np.indices(kinds.shape)
    layout = kinds * VARIANTS + (3 * y + x) % VARIANTS
    description = f"Aperio Image Library\n{width}x{height} JPEG/RGB" + (f"|MPP = {mpp}" if mpp else "")
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for by in downsamples:
            if by == 1 or min(width, height) // by >= 64:
                tiff.write(
                    _jpeg_tiles(layout, by, width // by, height // by),
                    shape=(height // by, width // by, 3),
                    dtype=np.uint8,
                    tile=(TILE, TILE),
                    compression="jpeg",
                    photometric="ycbcr",
                    subsampling=(2, 2),
                    description=description,
                    metadata=None,
                )
    return path


def halves(rows=8, columns=12):
    """Dermis on the left and epidermis on the right, with a border of glass one square wide."""
    kinds = np.full((rows, columns), GLASS)
    kinds[1:-1, 1 : columns // 2] = DERMIS
    kinds[1:-1, columns // 2 : -1] = EPIDERMIS
    return kinds


def write_large_slide(path, width=100_000, height=80_000, tissue=0.6):
    """Bands of both tissues in a central ellipse that spans the share `tissue` of each side."""
    y, x = np.indices((-(-height // TILE), -(-width // TILE)))
    inside = np.hypot(2 * x / x.max() - 1, 2 * y / y.max() - 1) < tissue
    return write_slide(path, np.where(inside, DERMIS + x // 16 % 2, GLASS), (width, height))


def _jpeg_tiles(layout, by, width, height):
    pieces = np.stack([Image.fromarray(piece).reduce(by) for piece in textures().reshape(-1, TILE, TILE, 3)])
    padded, encoded = np.pad(layout, (0, by)), {}
    for row, column in np.ndindex(-(-height // TILE), -(-width // TILE)):
        part = padded[row * by : (row + 1) * by, column * by : (column + 1) * by]
        if (key := part.tobytes()) not in encoded:
            encoded[key] = imagecodecs.jpeg8_encode(pieces[part].swapaxes(1, 2).reshape(TILE, TILE, 3), level=80)
        yield encoded[key]


def through_an_eyepiece(pixels):
    """The picture as a phone sees it: a warm, vignetted disc in a noisy black surround. Also each pixel's radius."""
    height, width = pixels.shape[:2]
    y, x = np.indices((height, width))
    radius = np.hypot(x - 0.52 * width, y - 0.48 * height) / (0.46 * min(height, width))
    light = (1 - 0.25 * radius**2) * np.clip((1 - radius) / 0.03, 0, 1)
    noise = np.random.default_rng(0).normal(0, 3, pixels.shape)
    photo = pixels * light[..., None] * (0.92, 0.86, 0.7) + 18 + noise
    return photo.clip(0, 255).astype(np.uint8), radius


def damage_tile(path, index):
    with tifffile.TiffFile(path) as tiff:
        offset, length = tiff.pages[0].dataoffsets[index], tiff.pages[0].databytecounts[index]
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(length))
    return path


def ragged_disc(vertices, centre, radius, seed=0):
    """An intricate outline, as tracing a mask gives."""
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    spacing = 2 * np.pi * radius / vertices
    radii = radius * (1 + 0.05 * np.sin(23 * angles)) + np.random.default_rng(seed).uniform(-3, 3, vertices) * spacing
    return shapely.Polygon(centre + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
