"""The main job on the sample slide."""

from pathlib import Path
from typing import Any

from napari_wsitx import sample_data
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import Card, Kind, read_card, saved_models
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide

SEGMENTER_STEPS = 300


def open_sample(project: Project) -> Slide:
    """The sample slide. Its annotations are imported once, so the user's corrections stay."""
    slide = project.add(sample_data.SLIDE)
    if not (store := project.labels(slide)).journal.has_history():
        project.set_tile_size(slide, sample_data.TILE_SIZE)
        store.load(sample_data.ANNOTATIONS)
    return slide


def current_model(project: Project, slide: Slide, kind: Kind) -> Path | None:
    """Return a model that was trained on the slide's labels as they are now: the one in use, or a finished one."""
    labels = {slide.key: project.labels(slide).digest()}
    candidates = [(folder, card) for folder, card in saved_models(project.models_folder, kind) if not card.stopped]
    if model_in_use := project.model_selection.find_model_in_use(kind, slide.key):
        candidates.insert(0, model_in_use)
    return next((folder for folder, card in candidates if card.trained_on.slides == labels), None)


def explained_class(card: Card) -> str:
    return "epidermis" if "epidermis" in card.classes else card.classes[0]


def run_headless(
    project: Project,
    out: Path,
    *,
    minutes: float,
    device: str,
    precision: str,
    mpp: float | None,
    seed: int,
    progress: Progress,
) -> Path:
    """Train what is missing, analyse the sample into `out`, and return the folder of results."""
    from napari_wsitx import (
        analyze,
        train_classifier,
        train_segmenter,
    )  # the window's demo starts without torch

    slide = project.add(open_sample(project), mpp)
    options: dict[str, Any] = {"device": device, "precision": precision, "seed": seed, "progress": progress}
    if (classifier := current_model(project, slide, "classifier")) is None:
        classifier = train_classifier(project, slides=[slide], **options).save_in(project)
    if (segmenter := current_model(project, slide, "segmenter")) is None:
        trained = train_segmenter(project, slides=[slide], minutes=minutes, steps=SEGMENTER_STEPS, **options)
        segmenter = trained.save_in(project)
    explained = explained_class(read_card(classifier))
    [folder] = analyze(slide, out, models=[classifier, segmenter], relevancy=explained, project=project, **options)
    project.labels(slide).export(folder / "labels.geojson")
    return folder
