"""Training the tile classifier."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning import finetune as finetuning
from napari_wsitx.learning.budget import Budget
from napari_wsitx.learning.sources import Reading, Slides, resolve
from napari_wsitx.learning.tile_set import TileSet
from napari_wsitx.models.heads.geometry import FoldedMoments
from napari_wsitx.models.heads.head import Head
from napari_wsitx.models.heads.postnet_fit import Hyperparameters, PostNetFitter
from napari_wsitx.models.heads.sampled import fit_sampled
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cards import Card, TrainedOn, check_model_folder
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.trained import Classifier, describe_encoder

_log = logging.getLogger(__name__)

MOST_TILES_PER_CLASS = 2000
"""Of a project's labels. More adds minutes of encoding, and little to a head this small."""
_SAMPLED_HEADS = {"dropout": (1, 20, 0.5), "ensemble": (5, 1, 0.0)}  # members, samples, dropout
_FEW_TILES = 5
_FINETUNING_MINUTES = 10


def train_classifier(
    data: Project | StrPath,
    out: StrPath | None = None,
    *,
    slides: Slides = None,
    tile_size: int | None = None,
    head: str = "postnet",
    search: int = 0,
    encoder: StrPath | None = None,
    finetune: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Classifier:
    """Train on a project (all of its labelled slides, or `slides`), on class folders or on a CSV.

    `head` is "postnet", "dropout" or "ensemble". `search` tries that many settings of PostNet.
    With `finetune`, the encoder is trained too, for `minutes` or `steps`.
    """
    if head != "postnet" and head not in _SAMPLED_HEADS:
        raise WsitxError(f"Unknown head {head!r}. Use postnet, {' or '.join(_SAMPLED_HEADS)}.")
    if search and head != "postnet":
        raise WsitxError("The hyper-parameter search is PostNet's. Leave out --search, or --head.")
    if (minutes or steps) and not finetune:
        raise WsitxError("A training time is for fine-tuning. Give --finetune, or leave it out.")
    budget = Budget.of(minutes, steps, _FINETUNING_MINUTES)
    if out is not None:
        check_model_folder(Path(out), [resolve(data), slides, encoder])
    reading = Reading(project, Runtime.choose(device, precision, encoder), mpp, progress)
    tiles = reading.tiles(data, slides, tile_size, MOST_TILES_PER_CLASS)
    if few := [
        name for name, count in zip(tiles.classes, np.bincount(tiles.labels), strict=True) if count < _FEW_TILES
    ]:
        _log.warning(f"There are fewer than {_FEW_TILES} tiles of {some(few)}. Label more, or it will seldom be found.")
    scored = None
    if finetune:
        home = data if isinstance(data, Project) else as_project(data if Project.exists(Path(data)) else project)
        tuned = finetuning.finetune(tiles, budget, home.cache_folder, seed, progress)
        reading = replace(reading, runtime=replace(reading.runtime, encoder=str(tuned)))
        tiles = reading.tiles(data, slides, tile_size, MOST_TILES_PER_CLASS)
        scored = finetuning.unseen_tiles(tiles)
    progress("Training the classifier", 0, 0)
    classifier = fit(tiles, seed, head, search, progress, scored)
    if finetune:
        classifier.card.has_own_encoder = True
    if not classifier.card.scores:
        _log.warning("There is no held-out score: that needs each class on several slides, or in several regions.")
    if out is not None:
        classifier.save(out)
    return classifier


def fit(
    tiles: TileSet,
    seed: int = 0,
    head: str = "postnet",
    search: int = 0,
    progress: Progress = unwatched,
    scored: np.ndarray | None = None,
) -> Classifier:
    """Only the tiles that are `scored` count in the held-out accuracy."""
    examples, separated = tiles.examples(tiles.groupings)
    network: Head
    training: dict[str, float | None] = {}
    if head == "postnet":
        by_region = tiles.examples(tiles.by_region)[0]
        splits = [by_region] if np.array_equal(by_region.folds, examples.folds) else [by_region, examples]
        fitter = PostNetFitter(*(FoldedMoments(each, tiles.encoder.texture_start) for each in splits))
        settings = Hyperparameters()
        if search:
            from napari_wsitx.learning.search import search as best_settings  # scikit-learn is slow to import

            settings = best_settings(fitter, examples, search, seed, progress)
        (network, held_out), training = fitter.fit(seed, settings), asdict(settings)
    else:
        network, held_out = fit_sampled(examples, seed, *_SAMPLED_HEADS[head])
    # Neighbours flatter a score, and so does agreement with another model.
    fair, scores = (separated if scored is None else scored) & ~tiles.from_model, {}
    if fair.any():
        scores = {"held_out_accuracy": (held_out.classes == tiles.labels)[fair].mean(), "held_out_tiles": fair.sum()}
    counts = dict(zip(tiles.classes, np.bincount(tiles.labels).tolist(), strict=True))
    card = Card(
        kind="classifier",
        architecture=head,
        classes=tiles.classes,
        colors=tiles.colors,
        **describe_encoder(tiles.encoder),
        mpp=tiles.mpp,
        source_pixels=tiles.source_pixels,
        network=network.settings,
        trained_on=TrainedOn(
            source=tiles.source,
            slides=tiles.label_digests,
            counts=counts,
            class_values=tiles.class_values,
            seed=seed,
            settings=training,
        ),
        scores=scores,
    )
    return Classifier(card, network)
