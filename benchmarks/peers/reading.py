"""Reading a JPEG slide's tiles for a 20x model, against OpenSlide's `read_region`, and how that scales with threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from benchmarks.measure import report, timed
from benchmarks.peers.sides import ours, ratio, theirs

ACROSS, BLOCK, REPEATS = 42, 6, 3


def _blocks():
    """In the order of the job, which suits OpenSlide's cache too."""
    cells = np.argwhere(np.ones((BLOCK, BLOCK)))
    return [(cells + BLOCK * corner).tolist() for corner in np.argwhere(np.ones((ACROSS // BLOCK,) * 2))]


def _best_seconds(reader, threads, sample_file):
    """`reader` opens the slide afresh, and returns a function from a cell to its pixels."""

    def once():
        read = reader()
        with ThreadPoolExecutor(threads) as pool:
            return timed(lambda: [len(each) for each in pool.map(lambda cells: [read(*c) for c in cells], _blocks())])[
                0
            ]

    read = reader()
    np.save(sample_file, [read(n, n) for n in range(ACROSS)])
    return min(once() for _ in range(REPEATS))


def with_wsitx(path, threads, sample_file):
    from napari_wsitx import open_slide
    from napari_wsitx.analysis.views import default_grid

    def reader():
        grid = default_grid(slide := open_slide(path), 224)
        return lambda row, column: slide.read(grid.tile(row, column))

    return _best_seconds(reader, threads, sample_file)


def with_openslide(path, side, sample_file):
    import openslide

    def reader():
        slide = openslide.OpenSlide(path)

        def read(row, column):
            tile = slide.read_region((column * side, row * side), 0, (side, side)).convert("RGB")
            return np.asarray(tile.reduce(2) if side == 448 else tile.resize((224, 224), Image.Resampling.BICUBIC))

        return read

    return _best_seconds(reader, 1, sample_file)


def run(scratch):
    from benchmarks import tissue_slide

    samples = scratch / "ours.npy", scratch / "theirs.npy"
    for mpp in (0.5, 0.504, 0.25, 0.2527):
        side = round(112 / mpp)
        path = tissue_slide.write(scratch / f"read-{mpp}.svs", side * ACROSS, side * ACROSS, mpp)
        seconds = ours(with_wsitx, path, 1, samples[0])
        ratio(f"reading at {mpp} um/px, on one thread", seconds, theirs(with_openslide, path, side, samples[1]), 5)
        difference = np.abs(np.load(samples[0]).astype(int) - np.load(samples[1])).mean()
        threads = min(os.cpu_count(), 8)
        rates = (ACROSS**2 / each for each in (seconds, ours(with_wsitx, path, threads, samples[0])))
        report(
            f"  tiles/s on 1 / {threads} threads; mean difference in grey levels",
            "{:.0f} / {:.0f}; ".format(*rates) + f"{difference:.2f}",
        )
