"""Finding wrong labels on Kather, beside cleanlab on the same features."""

import warnings
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report
from napari_wsitx.learning.review.on_files import FileReview
from napari_wsitx.learning.review.queue import ReviewQueue
from napari_wsitx.learning.sources import Reading
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched
from readers import rows

_REFIT_EVERY = 25  # decisions


def truth(path):
    return Path(path).parent.name


def average_precisions(table, scratch):
    """Ours, cleanlab's with its defaults, and its best over a small grid that sees the answers."""
    ours = rows(wsitx.audit(table, scratch / "audit.csv"))
    scores = [
        average_precision_score(
            [row["label"] != truth(row["path"]) for row in ours], [float(row["suspicion"]) for row in ours]
        )
    ]
    tiles = Reading(None, Runtime.choose(), None, unwatched).tiles(table)
    wrong, features = (
        [each.label != truth(each.file) for each in tiles.places],
        scale(tiles.features.astype(float)).astype(np.float32),
    )

    def cleanlab(strength, folds, method):
        model = LogisticRegression(C=strength)
        groups = tiles.groupings[-1] if isinstance(folds, GroupKFold) else None
        probabilities = cross_val_predict(
            model, features, tiles.labels, cv=folds, groups=groups, method="predict_proba"
        )
        return max(
            average_precision_score(wrong, -get_label_quality_scores(tiles.labels, probabilities, method=each))
            for each in method
        )

    shuffled, both = StratifiedKFold(5, shuffle=True, random_state=0), ("self_confidence", "normalized_margin")
    tuned = max(cleanlab(0.001, folds, both) for folds in (shuffled, GroupKFold(5)))
    return [*scores, cleanlab(1, shuffled, both[:1]), tuned]


def inspected_until_fixed(table, share=0.8):
    """A reviewer who always answers truly works down the queue. Tiles inspected, over what random order needs."""
    tiles = rows(table)
    left = int(np.ceil(share * sum(row["label"] != truth(row["path"]) for row in tiles)))
    review = FileReview(wsitx.Project(), table)
    queue, inspected = ReviewQueue(review, review.find()), 0
    while left and queue.current:
        left -= queue.current.given != truth(queue.current.place)
        queue.relabel(truth(queue.current.place))
        if (inspected := inspected + 1) % _REFIT_EVERY == 0 or not queue.current:
            queue.reorder(review.find())
    return np.inf if left else inspected / (share * len(tiles))


def run(scratch):
    warnings.filterwarnings("ignore", module="sklearn")  # cleanlab's recipe leaves the regression unconverged

    def show(what, scores):
        report(
            f"average precision, {what}: ours / cleanlab / cleanlab tuned", " / ".join(f"{each:.3f}" for each in scores)
        )

    for noise in ("uniform", "lookalike", "region"):
        show(
            noise, average_precisions(kather.write(scratch / "noisy.csv", kather.table(f"noisy_{noise}.csv")), scratch)
        )
    draws = [kather.write(scratch / f"regions-{seed}.csv", kather.with_wrong_regions(seed)) for seed in range(5)]
    show("regions, mean of 5 draws", np.mean([average_precisions(table, scratch) for table in draws], axis=0))
    given = kather.write(scratch / "regions.csv", kather.table("noisy_region.csv"))
    shares = [inspected_until_fixed(table) for table in (given, *draws[:2])]
    report(
        "inspected to fix 80% of wrong regions' tiles, over random order", ", ".join(f"{each:.2f}" for each in shares)
    )

    training, test = kather.split(
        [{key: row[key] for key in ("path", "label", "slide")} for row in kather.table()]
    )  # as the noisy table has
    noisy = kather.write(scratch / "train.csv", next(kather.split(kather.table("noisy_lookalike.csv"))))
    chosen = wsitx.clean(noisy, scratch / "cleaned")["percent"]
    models = (
        wsitx.train_classifier(kather.write(scratch / "true.csv", training)),
        wsitx.train_classifier(noisy),
        scratch / "cleaned" / "model",
    )
    accuracies = [
        wsitx.evaluate(model, kather.write(scratch / "test.csv", test), scratch / "report")["accuracy"]
        for model in models
    ]
    report(
        f"test accuracy: true labels / lookalike noise / cleaned by {chosen}%",
        " / ".join(f"{each:.3f}" for each in accuracies),
    )
