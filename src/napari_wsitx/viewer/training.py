"""Training from the window. It goes on when another slide is opened."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import napari_wsitx as wsitx
from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.presets import DEFAULT_ARCHITECTURE
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import Card, Check, Kind, read_card, saved_models
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.tasks import Cancelled

if TYPE_CHECKING:
    from napari_wsitx.learning.segmentation.holdout import Holdout
    from napari_wsitx.project.trained import Segmenter
    from napari_wsitx.viewer.session import Session

RESUME, FINE_TUNE, WHOLE_SLIDE = "resume", "fine-tune", "whole slide"
"""How a segmenter starts, if not as a new one of some architecture."""
_MODEL_ID = re.compile("[0-9a-f]+")
Result = TypeVar("Result")


class Training:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._checkpoint_names: set[str] = set()
        self._stopped_models: list[tuple[Path, Card]] = []
        self.others: list[SlideRecord] = []
        """Slides to learn from besides the open one. A project may hold unrelated studies, so none at first."""
        if card := session.models.card("segmenter"):  # fine-tuning without them would unlearn them
            self.others = [
                each
                for each in session.project.labelled_slides()
                if each.key in card.trained_on.slides.keys() - {session.slide.key}
            ]

    def is_running(self, kind: Kind) -> bool:
        return (kind, self._session.slide.key) in self._session.tasks.running

    def class_names(self) -> set[str]:
        """Of the labels that it would learn from."""
        stores = self._session.store, *map(self._session.project.labels, self.others)
        return {name for store in stores for name in store.list_label_classes()}

    def other_slides(self) -> list[Slide]:
        return [self._session.project.reopen(record) for record in self.others]

    def curves(self) -> Sequence[Check]:
        """Of the segmenter in training, or else of the one in use."""
        if self.is_running("segmenter"):
            return self._session.workspace.curves.get(self._session.slide.key, ())
        return card.history if (card := self._session.models.card("segmenter")) else ()

    def find_resumable_model(self) -> tuple[Path, Card] | None:
        """Return a segmenter that was stopped here with the labels as they are now: the one in use, or the newest."""
        checkpoint_names = {file.name for file in self._checkpoint("").parent.glob("*.checkpoint")}
        if checkpoint_names != self._checkpoint_names:  # reading every card at each stroke would add up
            self._checkpoint_names, self._stopped_models = checkpoint_names, self._list_models_with_checkpoints()
        resumable = [model for model in self._stopped_models if self._has_same_labels(model[1])]
        card_in_use = self._session.models.card("segmenter")
        in_use = [model for model in resumable if card_in_use and model[1].id == card_in_use.id]
        return next(iter(in_use + resumable), None)

    def train_classifier(self, then: Callable[[], None] = lambda: None) -> None:
        session, compute, project = self._session, self._session.compute, self._session.project
        options: dict[str, Any] = {
            name: getattr(compute, name) for name in ("head", "search", "encoder", "device", "precision", "seed")
        }
        options["tile_size"] = project.tile_size(session.slide)

        def work(progress: Progress) -> Path:
            slides = [session.slide, *self.other_slides()]
            return wsitx.train_classifier(project, slides=slides, progress=progress, **options).save_in(project)

        self._start("classifier", work, partial(self._use_finished_model, then=then))

    def train_segmenter(self, minutes: float, steps: int | None = None, start: str = DEFAULT_ARCHITECTURE) -> None:
        session, project, compute = self._session, self._session.project, self._session.compute
        load_earlier: Callable[[], Segmenter] | None = None
        other_records = list(self.others)
        if start == FINE_TUNE:
            load_earlier = session.models.segmenter_loader()
        elif start == RESUME:
            if (resumable := self.find_resumable_model()) is None:
                raise WsitxError("No stopped training on this slide has the labels as they are now. Start a new one.")
            load_earlier = partial(_load_segmenter, *resumable)
            records_by_key = {record.key: record for record in project.slides()}
            other_records = [records_by_key[key] for key in resumable[1].trained_on.slides if key != session.slide.key]
        session.workspace.curves[session.slide.key] = ()

        def show(history: Sequence[Check]) -> None:
            session.workspace.curves[session.slide.key] = history
            session.workspace.changed.emit()

        def work(progress: Progress) -> "tuple[Path, Holdout]":
            from napari_wsitx.learning.budget import Budget
            from napari_wsitx.learning.checkpoint import Checkpoint
            from napari_wsitx.learning.segmentation.train import SegmenterTraining, read_scenes

            earlier = load_earlier() if load_earlier else None
            resumes = start == RESUME
            planned = earlier.card.trained_on.settings.get("minutes") if earlier and resumes else None
            training = SegmenterTraining(
                read_scenes(project, [session.slide, *map(project.reopen, other_records)], None, None, progress),
                Budget(planned or minutes, steps),
                compute.runtime(),
                progress,
                arch=None if start in (RESUME, FINE_TUNE, WHOLE_SLIDE) else start,
                earlier=earlier,
                whole_slide=start == WHOLE_SLIDE,
                seed=compute.seed,
                resumes=resumes,
            )
            if earlier and resumes:
                Checkpoint(self._checkpoint(earlier.card.id), earlier.card.id).resume(training.state)
            with suppress(Cancelled):
                training.run(progress, watch=lambda history: session.tasks.on_window_thread(partial(show, history)))
            if not training.steps_taken:
                raise Cancelled
            model = training.model()
            folder = model.save_in(project)
            if model.card.stopped:
                Checkpoint(self._checkpoint(model.card.id), model.card.id).save(training.state)
            self._remove_obsolete_checkpoints(model.card, earlier.card if earlier and resumes else None)
            return folder, training.holdout

        def handle_result(result: "tuple[Path, Holdout]") -> None:
            folder, holdout = result
            card = read_card(folder)
            if card.stopped:
                self._handle_stopped_segmenter(folder, card, holdout)
            else:
                self._use_finished_model(folder)

        self._start("segmenter", work, handle_result)

    def _handle_stopped_segmenter(self, folder: Path, card: Card, holdout: "Holdout") -> None:
        """Put it in use only if it beats the one in use on the labels that its own training held out."""
        session, workspace = self._session, self._session.workspace
        summary = f"The training on {session.slide.path.name} was stopped after {card.scores['steps']:.0f} steps."
        hint = "The stopped model is in the list, where you can choose it, and its training can be resumed."
        previous = self._get_segmenter_in_use()
        if previous is None:
            workspace.tell(f"{summary} It is not in use. {hint}")
            return
        previous_folder, previous_card = previous
        if previous_folder.parent == session.project.models_folder:  # classes may have been renamed since
            previous_card = previous_card.with_classes_of(
                list(map(TissueClass, card.trained_on.class_values, card.classes, card.colors))
            )
        unchanged = "The previous segmenter stays in use."
        workspace.tell(f"{summary} {unchanged} {hint}")

        def compute_scores(progress: Progress) -> list[float | None]:
            runtime = session.compute.runtime()
            return [
                holdout.score_segmenter(_load_segmenter(*model), runtime, progress)
                for model in ((folder, card), (previous_folder, previous_card))
            ]

        def decide(scores: list[float | None]) -> None:
            stopped_dice, previous_dice = scores
            if self._get_segmenter_in_use() != previous:  # the user has chosen meanwhile
                return
            if stopped_dice is None or previous_dice is None:
                workspace.tell(f"{summary} {unchanged} No held-out labels suit both, to compare them. {hint}")
                return
            comparison = f"Its held-out Dice is {stopped_dice:.3f}, against the previous one's {previous_dice:.3f}."
            if stopped_dice <= previous_dice:
                workspace.tell(f"{summary} {comparison} {unchanged} {hint}")
                return
            if open_session := self._find_open_session():
                open_session.models.use(folder, card)
            else:
                session.project.model_selection.select("segmenter", session.slide.key, folder)
            workspace.tell(f"{summary} {comparison} So it is now in use. Its training can be resumed.")

        key = "comparison", session.slide.key
        session.tasks.start("Comparing the segmenters", compute_scores, decide, key=key, lasting=True)

    def _use_finished_model(self, folder: Path, then: Callable[[], None] = lambda: None) -> None:
        session, card = self._session, read_card(folder)
        open_session = self._find_open_session()
        if open_session is None:
            session.workspace.tell(
                f"The {card.kind} for {session.slide.path.name} is trained, and saved in its project."
            )
            return
        open_session.models.use(folder, card)
        if open_session is session:
            then()

    def _find_open_session(self) -> "Session | None":
        """Return the session that now shows this training's slide, which may have been closed or reopened."""
        session, current = self._session, self._session.workspace.session
        is_same_slide = current and (current.slide.key, current.project) == (session.slide.key, session.project)
        return current if is_same_slide else None

    def _get_segmenter_in_use(self) -> tuple[Path, Card] | None:
        return (self._find_open_session() or self._session).models.chosen.get("segmenter")

    def _list_models_with_checkpoints(self) -> list[tuple[Path, Card]]:
        models = saved_models(self._session.project.models_folder, "segmenter")
        return [(folder, card) for folder, card in models if self._checkpoint(card.id).exists()]

    def _has_same_labels(self, card: Card) -> bool:
        """Return whether each slide that the model was trained on still has the labels that it had then."""
        project = self._session.project
        records = [record for record in project.slides() if record.key in card.trained_on.slides]
        return card.trained_on.slides == {record.key: project.labels(record).digest() for record in records}

    def _remove_obsolete_checkpoints(self, new_card: Card, resumed_card: Card | None) -> None:
        """Each takes hundreds of megabytes, so only those stay that can still be resumed."""
        kept_ids = {card.id for _, card in self._list_models_with_checkpoints() if self._has_same_labels(card)}
        kept_ids.add(new_card.id)
        if resumed_card:
            kept_ids.discard(resumed_card.id)
        for file in self._checkpoint("").parent.glob("*.checkpoint"):
            if _MODEL_ID.fullmatch(file.stem) and file.stem not in kept_ids:
                file.unlink(missing_ok=True)

    def _checkpoint(self, model_id: str) -> Path:
        return self._session.project.cache_folder / self._session.slide.key / f"{model_id}.checkpoint"

    def _start(self, kind: Kind, work: Callable[[Progress], Result], then: Callable[[Result], None]) -> None:
        key, keeps_work = (kind, self._session.slide.key), kind == "segmenter"
        self._session.tasks.start(f"Training the {kind}", work, then, key=key, lasting=True, keeps_work=keeps_work)


def _load_segmenter(folder: Path, card: Card) -> "Segmenter":
    from napari_wsitx.project.trained import Segmenter, load_model

    return replace(load_model(folder, Segmenter), card=card)
