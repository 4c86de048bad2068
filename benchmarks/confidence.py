"""Accuracy, calibration and foreign tissue on Kather's two test slides, with default settings."""

import numpy as np

import napari_wsitx as wsitx
from benchmarks import kather
from benchmarks.measure import report


def run(scratch):
    training, test = kather.split(kather.table())
    test_table = kather.write(scratch / "test.csv", test)

    def scores(tiles, ood=None, **options):
        model = wsitx.train_classifier(kather.write(scratch / "train.csv", tiles), mpp=kather.MPP, **options)
        return wsitx.evaluate(model, test_table, scratch / "report", ood=ood, mpp=kather.MPP)

    def show(what, metrics):
        report(
            f"{what}: accuracy / ECE / AUROC for other organs",
            "{accuracy:.3f} / {ece:.3f} / {auroc:.3f}".format(**metrics),
        )

    foreign = kather.DATA / "other_organs"
    show("PostNet", default := scores(training, foreign))
    report(
        "called unfamiliar: test tiles / other organs", "{unfamiliar:.2f} / {foreign_unfamiliar:.2f}".format(**default)
    )
    left_out = {
        name: scores([row for row in training if row["label"] != name])["auroc"]
        for name in sorted({row["label"] for row in test})
    }
    report("AUROC for a class left out, mean", f"{np.mean(list(left_out.values())):.3f}")
    report("", ", ".join(f"{name} {score:.2f}" for name, score in left_out.items()))
    show("PostNet, best of 20 settings", scores(training, foreign, search=20))
    for head in ("dropout", "ensemble"):
        show(head, scores(training, foreign, head=head))

    def few(seed):
        shuffled = np.random.default_rng(seed).permutation(training).tolist()
        return [row for name in kather.LOOKALIKES for row in [each for each in shuffled if each["label"] == name][:10]]

    draws = [scores(few(seed), foreign) for seed in range(5)]
    show("10 tiles a class, mean of 5 draws", {key: np.mean([each[key] for each in draws]) for key in draws[0]})
