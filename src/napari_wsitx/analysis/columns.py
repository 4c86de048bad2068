"""A classifier's columns, the same in every table."""

from collections.abc import Iterator, Sequence

from napari_wsitx.models.heads.head import Prediction


def class_header(classes: Sequence[str]) -> list[str]:
    return ["prediction", *(f"p_{name}" for name in classes)]


def prediction_header(classes: Sequence[str]) -> list[str]:
    return [*class_header(classes), "aleatoric", "epistemic", "unfamiliar"]


def prediction_rows(prediction: Prediction, classes: Sequence[str]) -> Iterator[list[object]]:
    columns = (
        prediction.classes,
        prediction.probabilities,
        prediction.aleatoric,
        prediction.epistemic,
        prediction.unfamiliar,
    )
    for index, probabilities, aleatoric, epistemic, unfamiliar in zip(*columns, strict=True):
        yield [classes[index], *probabilities, aleatoric, epistemic, int(unfamiliar)]
