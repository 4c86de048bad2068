"""Training a segmenter."""

import logging
from contextlib import nullcontext
from pathlib import Path

import torch

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning.budget import Budget
from napari_wsitx.learning.checkpoint import Checkpoint, TrainingState
from napari_wsitx.learning.segmentation.crops import Crops
from napari_wsitx.learning.segmentation.holdout import Holdout
from napari_wsitx.learning.segmentation.mask_files import scenes_of_files
from napari_wsitx.learning.segmentation.run import SegmenterRun, Watch
from napari_wsitx.learning.segmentation.scale import choose_scale
from napari_wsitx.learning.segmentation.scenes import SceneSet, scenes_of_slides
from napari_wsitx.learning.sources import Slides, resolve
from napari_wsitx.learning.tile_set import require_two_classes
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.transunet import TransUNet
from napari_wsitx.presets import ARCHITECTURES, DEFAULT_ARCHITECTURE
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cards import Card, TrainedOn, check_model_folder
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import Segmenter, load_model

_log = logging.getLogger(__name__)
_USUAL_MINUTES = 5


def train_segmenter(
    data: Project | StrPath,
    out: StrPath | None = None,
    *,
    slides: Slides = None,
    arch: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    ignore: int | str | None = None,
    start: Segmenter | StrPath | None = None,
    scratch: bool = False,
    whole_slide: bool = False,
    model_mpp: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Segmenter:
    """Train on a project's labels or on `images/` and `masks/`, until `minutes` or `steps` run out.

    Unlabelled pixels, and those of the mask value or colour `ignore`, do not count. With `start`, it fine-tunes that
    model. A stopped run resumes from a checkpoint beside `out` when it is started again.
    """
    budget, runtime = Budget.of(minutes, steps, _USUAL_MINUTES), Runtime.choose(device, precision)
    if out is not None:
        check_model_folder(Path(out), [resolve(data), slides])
    if ignore is not None and isinstance(resolve(data), Project):
        raise WsitxError("--ignore is for mask files. In a project, what has no label is ignored.")
    earlier = None if start is None else load_model(start, Segmenter)
    ignore = earlier.card.ignored if ignore is None and earlier else ignore
    training = SegmenterTraining(
        read_scenes(data, slides, mpp, ignore, progress),
        budget,
        runtime,
        progress,
        arch=arch,
        earlier=earlier,
        scratch=scratch,
        whole_slide=whole_slide,
        model_mpp=model_mpp,
        mpp=mpp,
        seed=seed,
    )
    checkpoint = None if out is None else Checkpoint.beside(Path(out), training.settings)
    training.run(progress, checkpoint)
    segmenter = training.model()
    segmenter.card.ignored = None if ignore is None else str(ignore)
    if out is not None and checkpoint:
        segmenter.save(out)
        checkpoint.discard()
    return segmenter


def read_scenes(
    data: Project | StrPath, slides: Slides, mpp: float | None, ignore: int | str | None, progress: Progress
) -> SceneSet:
    progress("Reading labels", 0, 0)
    if isinstance(source := resolve(data, slides), Project):
        return scenes_of_slides(source, source.chosen_slides(slides, mpp))
    return scenes_of_files(source, ignore, progress)


class SegmenterTraining:
    """One training, whose best model so far can be taken at any time."""

    def __init__(
        self,
        data: SceneSet,
        budget: Budget,
        runtime: Runtime,
        progress: Progress,
        *,
        arch: str | None = None,
        earlier: Segmenter | None = None,
        scratch: bool = False,
        whole_slide: bool = False,
        model_mpp: float | None = None,
        mpp: float | None = None,
        seed: int = 0,
        resumes: bool = False,
    ) -> None:
        """If it `resumes`, `earlier` is what this training had reached, and `run` needs its checkpoint."""
        require_two_classes(data.classes, data.scenes[0].name if len(data.scenes) == 1 else data.source)
        self._data, self._seed, self._earlier = data, seed, earlier.card if earlier else None
        self._architecture = _architecture(arch, self._earlier, scratch or model_mpp is not None, whole_slide)
        self._scale = scale = choose_scale(data, self._architecture, mpp, model_mpp, whole_slide, self._earlier)
        self._holdout = Holdout(data, scale, self._earlier.trained_on.held_out if self._earlier else None)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = TransUNet(len(data.classes), self._architecture, scale.crop)
            if earlier:
                if dropped := [name for name in earlier.card.classes if name not in data.classes]:
                    _log.warning(f"These labels have no {some(dropped)}, so the new model will not have it either.")
                rows = {name: row for row, name in enumerate(earlier.card.classes)}
                network.start_from(earlier.network, [rows.get(name) for name in data.classes])
            elif not scratch:
                network.start_from_pretrained(runtime.weights, progress)
        crops, held_out = Crops(data, scale, self._holdout), self._holdout.examples()
        self._parent = self._earlier and (self._earlier.trained_on.started_from if resumes else self._earlier.id)
        self._run = SegmenterRun(network, crops, held_out, budget, runtime, seed, self._parent is not None)
        self.settings = digest_of((data.digest, self._architecture, scale, scratch, seed, earlier and earlier.card.id))
        """All that must be the same for it to resume."""

    @property
    def steps_taken(self) -> int:
        return self._run.state.budget.steps_taken

    @property
    def holdout(self) -> Holdout:
        return self._holdout

    @property
    def state(self) -> TrainingState:
        return self._run.state

    def run(
        self, progress: Progress, checkpoint: Checkpoint | None = None, watch: Watch = lambda history: None
    ) -> None:
        if checkpoint:
            checkpoint.resume(self._run.state)
        if not self._holdout.units and not self._earlier:
            _log.warning("There is no held-out Dice: that needs each class on several slides, or in several regions.")
        with checkpoint.saving_if_stopped(self.state) if checkpoint else nullcontext():
            self._run.train(progress, watch, checkpoint)

    def model(self) -> Segmenter:
        data, scale, history = self._data, self._scale, self._run.history
        network, best = self._run.best()
        scores = {"steps": self.steps_taken} | ({"training_loss": history[-1].loss} if history else {})
        card = Card(
            kind="segmenter",
            architecture=self._architecture,
            classes=data.classes,
            colors=data.colors,
            mask_values=data.mask_values,
            encoder=ARCHITECTURES[self._architecture].stem,
            tile_size=scale.window,
            stride=scale.stride,
            whole_slide=scale.whole_slide,
            mpp=scale.mpp,
            source_pixels=scale.window * scale.steps[0],
            preprocessing={"mean": network.mean.tolist(), "std": network.std.tolist()},
            network=network.settings,
            trained_on=TrainedOn(
                source=data.source,
                slides=data.label_digests,
                class_values=data.class_values,
                seed=self._seed,
                settings={"minutes": self._run.state.budget.minutes},
                digest=data.digest,
                held_out=self._holdout.units,
                started_from=self._parent or None,
            ),
            scores=scores | ({"held_out_dice": best.dice or 0, "best_step": best.step} if best else {}),
            history=history,
            stopped=self.state.budget.used < 1,
        )
        return Segmenter(card, network)


def _architecture(given: str | None, earlier: Card | None, has_other_start: bool, whole_slide: bool) -> str:
    if given is not None and given not in ARCHITECTURES:
        raise WsitxError(f"Unknown architecture {given!r}. Use one of: {', '.join(ARCHITECTURES)}.")
    if earlier and (given not in (None, earlier.architecture) or has_other_start or whole_slide > earlier.whole_slide):
        raise WsitxError("A fine-tuned model keeps the architecture and scale that it had. Leave those options out.")
    return earlier.architecture if earlier else given or DEFAULT_ARCHITECTURE
