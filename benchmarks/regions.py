"""Regions of interest and similar tiles, on slides made of Kather's test tiles."""

import subprocess
import sys

import numpy as np
import shapely

import napari_wsitx as wsitx
from benchmarks import kather, mosaics
from benchmarks.measure import report, timed
from napari_wsitx.analysis.similar import shared_index
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime
from readers import rows


def rank_of(focus, regions):
    return next((each.rank for each in regions if focus.contains(shapely.Point(each.centre))), None)


def by_chance(focus, tissue_area, count):
    return 1 - (1 - focus.area / tissue_area) ** count


def small_slides(scratch, training, test):
    classifier = wsitx.train_classifier(
        kather.write(scratch / "training.csv", training[::3]), mpp=kather.MPP, tile_size=112
    )
    unlabelled, classified = [], []
    for number, rare in enumerate(mosaics.CLASSES):
        focus = mosaics.small(path := scratch / f"{number}.tif", test, rare, seed=number)
        unlabelled.append(rank_of(focus, wsitx.find_regions(path)))
        classified.append(rank_of(focus, wsitx.find_regions(path, model=classifier, find=rare)))
        report(
            f"a focus of {rare}: its rank with no labels / with the classifier", f"{unlabelled[-1]} / {classified[-1]}"
        )
    report(
        "no labels: among the top 10 (by chance)",
        f"{np.mean([bool(each) for each in unlabelled]):.2f} ({by_chance(focus, 6300**2, 10):.2f})",
    )
    report(
        "classifier: first (by chance)",
        f"{np.mean([each == 1 for each in classified]):.2f} ({by_chance(focus, 6300**2, 1):.3f})",
    )


def large_slides(scratch, test):
    times, found = [], []
    for number, rare in enumerate(mosaics.CLASSES):
        focus = mosaics.large(path := scratch / "large.tif", test, rare, seed=number)
        command = [sys.executable, "-m", "napari_wsitx", "regions", path, "--quick", "--out", scratch / "first"]
        times.append(timed(lambda: subprocess.run(command, check=True, capture_output=True))[0])  # noqa: B023
        boxes = [
            [int(row[name]) for name in ("x", "y", "width", "height")] for row in rows(scratch / "first" / "rois.csv")
        ]
        found.append(any(focus.contains(shapely.Point(x + width / 2, y + height / 2)) for x, y, width, height in boxes))
    report(
        "100,000 x 80,000: `wsitx regions --quick`, s: median / longest", f"{np.median(times):.1f} / {max(times):.1f}"
    )
    report("that list holds a focus of 2% (by chance)", f"{sum(found)} of {len(found)} ({1 - 0.98**10:.2f})")


def similar_tiles(scratch):
    """A real index, filled up with made-up tiles."""
    slide = wsitx.open_slide(scratch / "0.tif")
    wsitx.find_similar(slide, 3000, 3000, slides=[slide])
    index = shared_index(wsitx.Project(), load_encoder(Runtime.choose(), 224))
    part = index.parts[slide.key]
    part.cells = np.resize(part.cells, (1_000_000, 2))
    part.vectors = np.random.default_rng(0).standard_normal((1_000_000, part.vectors.shape[1]), np.float32)
    report(
        "`find_similar` among 1,000,000 tiles, s",
        f"{timed(lambda: wsitx.find_similar(slide, 900, 900, slides=[slide]))[0]:.2f}",
    )


def run(scratch):
    training, test = kather.split(kather.table())
    large_slides(scratch, test)
    small_slides(scratch, training, test)
    similar_tiles(scratch)
