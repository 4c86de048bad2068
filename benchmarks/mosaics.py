"""Slides laid out from Kather tiles: five classes in bands, and one focus of a sixth."""

import imagecodecs
import numpy as np
import shapely
import tifffile
from PIL import Image

from benchmarks import kather

TILE = 150
CLASSES = ("adipose", "complex", "debris", "lympho", "mucosa", "stroma", "tumor")


def _pictures(tiles):
    by_class = {}
    for row in tiles:
        by_class.setdefault(row["label"], []).append(np.asarray(Image.open(row["path"])))
    return by_class


def _layout(rare, shape, focus, rng):
    """The class of each cell, and the focus's corner."""
    bands = rng.permutation([name for name in CLASSES if name != rare])[:5]
    names = np.tile(bands[np.arange(shape[1]) * 5 // shape[1]], (shape[0], 1)).astype(object)
    row, column = (rng.integers(length - focus + 1) for length in shape)
    names[row : row + focus, column : column + focus] = rare
    return names, row, column


def small(path, tiles, rare, seed):
    """6,300 px, with a focus of 600 px, which it returns."""
    rng, pictures = np.random.default_rng(seed), _pictures(tiles)
    names, row, column = _layout(rare, (42, 42), 4, rng)
    cells = [
        [np.rot90(pictures[name][rng.integers(len(pictures[name]))], rng.integers(4)) for name in line]
        for line in names
    ]
    pixels = np.concatenate([np.concatenate(line, axis=1) for line in cells])
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", compressionargs={"level": 90}, **_resolution(1))
    return shapely.box(column * TILE, row * TILE, (column + 4) * TILE, (row + 4) * TILE)


def large(path, tiles, rare, seed, width=100_000, height=80_000):
    """The middle 60% of each side is tissue, and 2% of that the focus. The file repeats 40 squares of each class."""
    rng, pictures, side = np.random.default_rng(seed), _pictures(tiles), 512
    shape = -(-height // side), -(-width // side)
    inner = [round(0.6 * length) for length in shape]
    focus = round((0.02 * inner[0] * inner[1]) ** 0.5)
    names, row, column = _layout(rare, inner, focus, rng)
    top, left = ((whole - part) // 2 for whole, part in zip(shape, inner, strict=True))
    layout = np.zeros(shape, int)
    kinds = np.vectorize(CLASSES.index)(names)
    layout[top : top + inner[0], left : left + inner[1]] = 1 + kinds * 40 + rng.integers(40, size=inner)
    squares = [np.full((side, side, 3), 243, np.uint8)]
    for name in np.repeat(CLASSES, 40):
        drawn = np.array([np.rot90(pictures[name][n], n) for n in rng.integers(len(pictures[name]), size=16)])
        squares.append(drawn.reshape(4, 4, TILE, TILE, 3).swapaxes(1, 2).reshape(600, 600, 3)[:side, :side])
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for by in (1, 16, 64):
            options = {"tile": (side, side), "compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
            size = height // by, width // by, 3
            tiff.write(
                _encoded(layout, squares, by),
                shape=size,
                dtype="uint8",
                subfiletype=int(by > 1),
                metadata=None,
                **options,
                **_resolution(by),
            )
    return shapely.box(*(side * np.array([left + column, top + row, left + column + focus, top + row + focus])))


def _encoded(layout, squares, by):
    reduced, known = np.array([Image.fromarray(each).reduce(by) for each in squares]), {}
    padded = np.pad(layout, (0, by))
    for row, column in np.ndindex(*(-(-length // by) for length in layout.shape)):
        part = padded[row * by : (row + 1) * by, column * by : (column + 1) * by]
        if (key := part.tobytes()) not in known:
            known[key] = imagecodecs.jpeg8_encode(reduced[part].swapaxes(1, 2).reshape(512, 512, 3), level=70)
        yield known[key]


def _resolution(by):
    return {"resolution": (1e4 / kather.MPP / by,) * 2, "resolutionunit": "CENTIMETER"}
