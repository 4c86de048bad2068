"""Refitting on 20,000 cached tiles, and auditing 200,000."""

import os
import resource
import subprocess
import sys

import numpy as np
from PIL import Image
from shapely import box

import napari_wsitx as wsitx
import synthetic
from benchmarks.measure import peak_gigabytes, report, timed
from napari_wsitx.learning.review.on_slides import SlideFinder
from napari_wsitx.learning.review.queue import ReviewQueue
from napari_wsitx.learning.review.slide_ledger import SlideLedger
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.project.file_cache import FileCache


def refit(scratch):
    """Small tiles, so that encoding them first is quick. Their features are as wide as any."""
    project, rng = wsitx.Project(), np.random.default_rng(0)
    regions = rng.integers(0, 3, (13, 13))
    slide = project.add(synthetic.write_slide(scratch / "slide.svs", regions.repeat(3, 0).repeat(3, 1)))
    project.set_tile_size(slide, 64)
    for (row, column), kind in np.ndenumerate(regions):
        name = str((kind + (rng.random() < 0.1)) % 3)
        project.labels(slide).paint(box(768 * column, 768 * row, 768 * column + 704, 768 * row + 704), name)
    finder = SlideFinder(project, [slide])
    queue, times = ReviewQueue(SlideLedger(project, [slide]), finder.find()), []
    for _ in range(5):
        queue.accept()
        times.append(timed(lambda: queue.reorder(finder.find()))[0])
    report(f"refit and reorder after a correction, {13 * 13 * 121:,} tiles, s", f"{np.median(times):.2f}")


def audit(scratch, count=200_000, classes=8):
    """The cache is filled with made-up features, as real ones would take an hour."""
    rng, files = np.random.default_rng(0), [scratch / "tiles" / f"{n // 5000}" / f"{n}.png" for n in range(count)]
    for number, file in enumerate(files):
        if number % 5000 == 0:
            file.parent.mkdir(parents=True)
            Image.fromarray(synthetic.textures()[synthetic.DERMIS, 0, :224, :224]).save(file)
        else:
            os.link(files[number - number % 5000], file)
    encoder = load_encoder(Runtime.choose(), 224)
    cache = FileCache(wsitx.Project().cache_folder, encoder.recipe | {"size": 224})
    centres, labels = rng.normal(size=(classes, encoder.feature_count)), np.arange(count) // 50 % classes
    for rows in np.array_split(np.arange(count), 100):
        features = 0.2 * centres[labels[rows]] + rng.normal(size=(len(rows), encoder.feature_count))
        cache.add(cache.keys([files[row] for row in rows]), np.c_[features, np.full(len(rows), 224)].astype(np.float16))
    lines = (
        f"{file},{label},s{n // 2000},r{n // 50}" for n, (file, label) in enumerate(zip(files, labels, strict=True))
    )
    (scratch / "tiles.csv").write_text("\n".join(["path,label,slide,region", *lines]))
    command = [sys.executable, "-m", "napari_wsitx", "audit", scratch / "tiles.csv", "--out", scratch / "audit.csv"]
    seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    report(
        f"wsitx audit, {count:,} cached tiles: s / peak GB",
        f"{seconds:.0f} / {peak_gigabytes(resource.RUSAGE_CHILDREN):.2f}",
    )


def run(scratch):
    audit(scratch)
    refit(scratch)
