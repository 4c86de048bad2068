"""Scoring any kind of model."""

from pathlib import Path
from typing import Any

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning import report
from napari_wsitx.learning.evaluate_classifier import evaluate_classifier
from napari_wsitx.learning.evaluate_encoder import evaluate_encoder
from napari_wsitx.learning.mil.predict import evaluate_slide_model
from napari_wsitx.learning.segmentation.evaluate import evaluate_segmenter
from napari_wsitx.learning.segmentation.train import read_scenes
from napari_wsitx.learning.sources import Reading, Slides, resolve
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.outputs import staged_folder
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cards import TITLES
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import Classifier, Model, Segmenter, is_encoder, load_any_model


def evaluate(
    model: Model | StrPath,
    data: Project | StrPath,
    out: StrPath,
    *,
    ood: StrPath | None = None,
    ignore: int | str | None = None,
    slides: Slides = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """Write `metrics.json` and `report.html`, and return the metrics.

    For a classifier, `ood` holds images of foreign tissue. For a segmenter, `ignore` is the masks' unlabelled value,
    by default the one that it was trained with. An encoder gets its k-NN and linear accuracy and a t-SNE map.
    """
    report.check_folder(out := Path(out), [model, resolve(data), slides, ood])
    dataset = resolve(data, slides)
    loaded = None if is_encoder(model) else load_any_model(model)
    if ood is not None and not isinstance(loaded, Classifier):
        raise WsitxError("Only a classifier tells foreign tissue apart. Leave out --ood.")
    if ignore is not None and (not isinstance(loaded, Segmenter) or isinstance(dataset, Project)):
        raise WsitxError("--ignore applies only to a segmenter that is scored on mask files. Leave it out.")
    if loaded is None:
        reading = Reading(project, Runtime.choose(device, precision, str(model)), mpp, progress)
        return evaluate_encoder(reading.tiles(dataset, slides), out, seed, progress)
    reading = Reading(project, Runtime.choose(device, precision), mpp, progress)
    if isinstance(loaded, Classifier):
        metrics, sections = evaluate_classifier(loaded, dataset, slides, ood, reading)
    elif isinstance(loaded, Segmenter):
        scenes = read_scenes(dataset, slides, mpp, loaded.card.ignored if ignore is None else ignore, progress)
        metrics, sections = evaluate_segmenter(loaded, scenes, reading)
    else:
        metrics, sections = evaluate_slide_model(loaded, dataset, slides, reading, seed)
    source = (data.folder if isinstance(data, Project) else Path(data)).name
    with staged_folder(out, last=report.METRICS) as partial:
        report.write(
            partial, f"{TITLES[loaded.card.kind].capitalize()} {loaded.card.id} on {source}", metrics, sections
        )
    return metrics
