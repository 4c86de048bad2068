"""Applying a model to image files."""

from collections.abc import Sequence
from pathlib import Path

from napari_wsitx.analysis.columns import prediction_header, prediction_rows
from napari_wsitx.errors import WsitxError
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.learning.data import list_items
from napari_wsitx.learning.image_tiles import encode_files
from napari_wsitx.learning.mil.predict import write_predictions
from napari_wsitx.learning.segmentation.predict import write_masks
from napari_wsitx.learning.sources import Reading, resolve
from napari_wsitx.models.heads.head import Prediction
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.outputs import check_replaceable, has_header, staged, write_csv
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.trained import Classifier, Model, SlideModel, load_any_model


def predict(
    model: Model | StrPath,
    data: Project | StrPath,
    out: StrPath,
    *,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    progress: Progress = unwatched,
) -> Path:
    """Write a CSV with a row for each image or bag; for a segmenter, a folder of `<stem>.png` masks.

    Without `mpp`, the images are taken to be like those that the model was trained on.
    """
    source, out, loaded = resolve(data), Path(out), load_any_model(model)
    check_outside_inputs([out], [model, source], may_hold_inputs=True)
    reading = Reading(project, Runtime.choose(device, precision), mpp, progress)
    if isinstance(loaded, SlideModel):
        write_predictions(loaded, source, out, reading)
        return out
    if isinstance(source, Project):
        raise WsitxError(f"{source.folder} is a project. Apply a model to its slides with `wsitx analyze --model`.")
    items = list_items(source)
    if isinstance(loaded, Classifier):
        check_replaceable(out, has_header("path", "prediction", "p_"), inputs=[data])
        prediction = classify_files(loaded, [item.file for item in items], reading)
        rows = zip(items, prediction_rows(prediction, loaded.card.classes), strict=True)
        with staged(out) as partial:
            write_csv(
                partial, ["path", *prediction_header(loaded.card.classes)], ([item.name, *row] for item, row in rows)
            )
    else:
        write_masks(loaded, [item.file for item in items], out, reading)
    return out


def classify_files(model: Classifier, files: Sequence[Path], reading: Reading) -> Prediction:
    side, encoder = model.card.side_on_images(reading.mpp), model.encoder(reading.runtime, reading.progress)
    features = encode_files(as_project(reading.project), files, encoder, reading.mpp and side, reading.progress)
    return model.network.predict(features)
