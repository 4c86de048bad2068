"""Training a slide model."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, softmax
from torch import Tensor

from napari_wsitx.classes import default_color
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.folds import spread_groups
from napari_wsitx.learning.mil.bags import Bag, list_bags
from napari_wsitx.learning.mil.reader import BagReader
from napari_wsitx.learning.mil.scores import auroc, bag_scores, groups_of
from napari_wsitx.learning.sources import Reading, resolve
from napari_wsitx.learning.tile_set import require_two_classes
from napari_wsitx.models.mil.fit import fit_head
from napari_wsitx.models.mil.network import MilNetwork, Whitening
from napari_wsitx.models.mil.pooling import POOLINGS
from napari_wsitx.models.mil.start import fit_whitening
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cards import Card, TrainedOn, check_model_folder
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.trained import SlideModel, describe_encoder

_log = logging.getLogger(__name__)
_NEGATIVE_NAMES = {"0", "0.0", "negative", "neg", "normal", "benign", "healthy", "control", "no", "false", "absent"}
_NO_NEGATIVE = "none"
_WEAKER = 0.1  # in AUROC than every other class, for one to have no evidence of its own
_SAMPLED_BAGS, _SAMPLED_TILES = 100, 10_000


def train_mil(
    data: Project | StrPath,
    out: StrPath | None = None,
    *,
    pooling: str = "certainty",
    negative: str | None = None,
    folds: int = 5,
    tile_size: int | None = None,
    encoder: StrPath | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> SlideModel:
    """Learn from one label for each bag: a slide, a folder of tiles or a file of features.

    `negative` is the class that means the absence of the others, or "none". By default it is told from the names,
    or else by cross-validation. `folds=0` skips cross-validation.
    """
    if pooling not in POOLINGS:
        raise WsitxError(f"Unknown pooling {pooling!r}. Use one of: {', '.join(POOLINGS)}.")
    if folds < 0 or folds == 1:
        raise WsitxError("Give at least 2 folds, or 0 for no cross-validation.")
    if out is not None:
        check_model_folder(Path(out), [resolve(data), encoder])
    source, runtime = resolve(data), Runtime.choose(device, precision, encoder)
    home, where = (source, source.folder) if isinstance(source, Project) else (as_project(project), source)
    bags = list_bags(source, labelled=True)
    _named_negative(negative, _list_classes(bags, where))  # validate before the encoder loads
    reader = BagReader(home, bags, Reading(home, runtime, mpp, progress), None, tile_size)
    if reader.encoder is None and (encoder or tile_size):
        _log.warning("The bags are already features, so --encoder and --tile-size have no effect.")
    bags = reader.drop_empty(bags)
    classes = _list_classes(bags, where)
    labels, groups = np.searchsorted(classes, [str(bag.label) for bag in bags]), groups_of(bags)
    absent = _named_negative(negative, classes)
    whitening = _whitening(reader, bags, seed)
    with _whitened(reader, bags, whitening, home.cache_folder, progress) as whitened:
        trainer = _Trainer(whitened, labels, whitening, pooling, seed, progress)
        held_out = trainer.cross_validated(absent, groups, folds)
        if held_out is not None and absent is None and negative is None:
            absent = _without_evidence(held_out, labels)
            held_out = held_out if absent is None else trainer.cross_validated(absent, groups, folds)
        network = trainer.fitted(absent, np.ones(len(bags), bool), "Training the slide model")
    if held_out is not None:
        _centre(network, held_out, labels)
    elif folds:
        _log.warning("There is no cross-validated score: that needs each class from at least two slides or patients.")
    scores = {} if held_out is None else bag_scores(held_out, labels, groups, seed)
    card = Card(
        kind="mil",
        architecture=pooling,
        classes=classes,
        colors=[default_color(index) for index in range(len(classes))],
        **describe_encoder(reader.encoder),
        mpp=reader.mpp,
        source_pixels=reader.source_pixels,
        network=network.settings,
        trained_on=TrainedOn(
            source=where.resolve().name,
            slides={reader.keys[bag]: str(bag.label) for bag in bags if bag in reader.keys},
            counts=dict(zip(classes, np.bincount(labels).tolist(), strict=True)),
            digest=digest_of([(bag.name, bag.label) for bag in bags]),
            seed=seed,
        ),
        scores={f"held_out_{name}": value for name, value in scores.items()},
        held_out_scores={
            reader.keys[bag]: softmax(logits).tolist()
            for bag, logits in zip(bags, () if held_out is None else held_out, strict=False)
            if bag in reader.keys
        },
    )
    model = SlideModel(card, network)
    if out is not None:
        model.save(out)
    return model


class _Trainer:
    def __init__(
        self,
        bags: Sequence[Tensor],
        labels: np.ndarray,
        whitening: Whitening,
        pooling: str,
        seed: int,
        progress: Progress,
    ) -> None:
        self._bags, self._labels, self._whitening = bags, labels, whitening
        self._pooling, self._seed, self._progress = pooling, seed, progress

    def fitted(self, negative: int | None, chosen: np.ndarray, stage: str) -> MilNetwork:
        features, width = self._whitening.axes.shape
        network = MilNetwork(features, width, int(self._labels.max()) + 1, negative, self._pooling)
        network.whitening = self._whitening
        bags = [self._bags[row] for row in np.flatnonzero(chosen).tolist()]
        generator = torch.Generator().manual_seed(self._seed)
        fit_head(network, bags, self._labels[chosen], generator, lambda done: self._progress(stage, done, 1))
        return network.requires_grad_(False)

    def cross_validated(self, negative: int | None, groups: np.ndarray, count: int) -> np.ndarray | None:
        """Each bag's logits from a head that has not seen its group. None if some fold would leave a class empty."""
        labels, classes = self._labels, self._labels.max() + 1
        folds = spread_groups(labels, groups, count) if count else np.zeros(len(labels), int)
        if any(len(np.unique(labels[folds != fold])) < classes for fold in np.unique(folds)):
            return None
        logits = np.empty((len(labels), classes))
        for number, fold in enumerate(used := np.unique(folds), 1):
            network = self.fitted(negative, folds != fold, f"Cross-validating, fold {number} of {len(used)}")
            for row in np.flatnonzero(folds == fold).tolist():
                logits[row] = network.pooled(network.scan(self._bags[row]))
        return logits


def _list_classes(bags: Sequence[Bag], source: Path) -> list[str]:
    classes = sorted({str(bag.label) for bag in bags})
    require_two_classes(classes, source)
    return classes


def _named_negative(given: str | None, classes: list[str]) -> int | None:
    names = [name.casefold() for name in classes]
    if given is None:
        found = [index for index, name in enumerate(names) if name in _NEGATIVE_NAMES]
        return found[0] if len(found) == 1 else None
    if given.casefold() not in (*names, _NO_NEGATIVE):
        raise WsitxError(f"There is no class {given!r}. Give one of {', '.join(classes)}, or {_NO_NEGATIVE}.")
    return names.index(given.casefold()) if given.casefold() in names else None


def _without_evidence(logits: np.ndarray, labels: np.ndarray) -> int | None:
    """No tile shows that a slide is free of something, so such a class's own output only adds noise."""
    scores = np.array([auroc(labels == index, own) for index, own in enumerate(logits.T)])
    weakest, following = np.sort(scores)[:2]
    return int(scores.argmin()) if weakest < following - _WEAKER else None


def _centre(network: MilNetwork, held_out: np.ndarray, labels: np.ndarray) -> None:
    """Move each output, and its held-out logits, to where it errs equally both ways on new bags.

    Its own bags always look clearer than new ones.
    """
    for output, index in enumerate(network.sought):
        own, others = held_out[labels == index, index], held_out[labels != index, index]
        reach = np.abs(held_out).max() + 1
        shift = brentq(lambda by, a, b: expit(-a - by).mean() - expit(b + by).mean(), -reach, reach, (own, others))
        held_out[:, index] += shift
        network.output.bias[output] += shift


def _whitening(reader: BagReader, bags: Sequence[Bag], seed: int) -> Whitening:
    rng = np.random.default_rng(seed)
    chosen = [bags[row] for row in np.sort(rng.permutation(len(bags))[:_SAMPLED_BAGS]).tolist()]
    each = _SAMPLED_TILES // len(chosen)
    return fit_whitening(
        np.concatenate([rows[np.sort(rng.permutation(len(rows))[:each])] for rows in reader.each(chosen)])
    )


@contextmanager
def _whitened(
    reader: BagReader, bags: Sequence[Bag], whitening: Whitening, folder: Path, progress: Progress
) -> Iterator[Sequence[Tensor]]:
    """They lie in a temporary file, as a cohort may not fit in memory."""
    try:
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            lengths = []
            for number, rows in enumerate(reader.each(bags)):
                progress("Reading bags", number, len(bags))
                file.write(whitening.apply_to(rows).numpy().data)
                lengths.append(len(rows))
            file.flush()
            yield torch.from_numpy(np.memmap(file, np.float16, "r+").reshape(sum(lengths), -1)).split(lengths)
    except OSError as error:
        raise WsitxError(
            f"Cannot work in {folder}: {error.strerror}. Free some space, or use another project."
        ) from error
