"""`audit` from cached features, against cleanlab with five-fold logistic regression on the same features."""

import os

import numpy as np

from benchmarks.measure import report, timed
from benchmarks.peers.sides import ours, ratio, theirs


def with_wsitx(table, out):
    from napari_wsitx import audit

    return timed(lambda: audit(table, out))[0]


def with_cleanlab(file):
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    def audit():
        with np.load(file) as stored:
            features, labels = stored["features"].astype(np.float32), stored["labels"]
        probabilities = cross_val_predict(LogisticRegression(), features, labels, cv=5, method="predict_proba")
        find_label_issues(labels, probabilities, n_jobs=1)
        get_label_quality_scores(labels, probabilities)

    return timed(audit)[0]


def _copies(tiles, features, times, folder):
    """More files with cached features: each tile's own, with noise."""
    from napari_wsitx import Project
    from napari_wsitx.models.encoder import load_encoder
    from napari_wsitx.models.runtime import Runtime
    from napari_wsitx.project.file_cache import FileCache

    folder.mkdir()
    more = [
        row | {"path": folder / f"{n}-{k}.jpg", "region": f"{n}-{row['region']}"}
        for n in range(times)
        for k, row in enumerate(tiles)
    ]
    for row, original in zip(more, tiles * times, strict=True):
        os.link(original["path"], row["path"])
    noisy = np.tile(features, (times, 1)) + 0.2 * features.std(0, dtype=float) * np.random.default_rng(0).normal(
        size=(len(more), features.shape[1])
    )
    cache = FileCache(Project().cache_folder, load_encoder(Runtime.choose(), 224).recipe | {"size": 224})
    cache.add(cache.keys([row["path"] for row in more]), np.c_[noisy, np.full(len(more), 150)].astype(np.float16))
    return more


def run(scratch):
    if "WSITX_TEST_DATA" not in os.environ:
        return report("audit", "skipped: WSITX_TEST_DATA does not name the folder of real data")
    import shutil

    from benchmarks import kather
    from napari_wsitx.learning.sources import Reading
    from napari_wsitx.models.runtime import Runtime
    from napari_wsitx.progress import unwatched

    (scratch / "kather").mkdir(exist_ok=True)
    tiles = [
        row | {"path": scratch / "kather" / f"{n}.jpg", "from": row["path"]}
        for n, row in enumerate(kather.table("noisy_region.csv"))
    ]
    for row in tiles:
        if not row["path"].exists():
            shutil.copyfile(row["from"], row["path"])
    for times in (1, 10):
        table = kather.write(scratch / "noisy.csv", tiles)
        encoded = Reading(None, Runtime.choose(), None, unwatched).tiles(table)
        np.savez(scratch / "features.npz", features=encoded.features, labels=encoded.labels)
        seconds = ours(with_wsitx, table, scratch / "audit.csv")
        ratio(f"audit, {len(tiles):,} tiles", seconds, theirs(with_cleanlab, scratch / "features.npz"), 2)
        if times == 1:
            tiles = _copies(tiles, encoded.features, 10, scratch / "copies")
