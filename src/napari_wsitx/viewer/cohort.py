"""The project's slides together: stepping through them, and the model that learns from their labels."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import napari_wsitx as wsitx
from napari_wsitx.analysis.slide_scores import remember_score, remembered_score
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.errors import WsitxError
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import Card, read_card, saved_models
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.styles import STYLES

if TYPE_CHECKING:
    from napari_wsitx.analysis.evidence import Verdict
    from napari_wsitx.analysis.job import TileJob
    from napari_wsitx.project.trained import SlideModel
    from napari_wsitx.viewer.workspace import Workspace

_log = logging.getLogger(__name__)
EVIDENCE = "Evidence"
TRAINING, SCORING = "Training the slide model", "Scoring slides"


class Cohort:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._chosen: tuple[Project, tuple[Path, Card] | None] | None = None
        self._shows_evidence = False
        self.verdict = ""
        """On the open slide, in words."""

    @property
    def model(self) -> tuple[Path, Card] | None:
        """At first, the project's newest."""
        project = self._workspace.project
        if self._chosen is None or self._chosen[0] is not project:
            self._chosen = project, next(iter(saved_models(project.models_folder, "mil")), None)
        return self._chosen[1]

    def step(self, by: int) -> None:
        """Open the next slide, or an earlier one."""
        workspace = self._workspace
        records, session = workspace.project.slides(), workspace.session
        keys = [each.key for each in records]
        target = keys.index(session.slide.key) + by if session else 0
        if not 0 <= target < len(records):
            workspace.tell(f"This is the project's {'last' if by > 0 else 'first'} slide." if records else "")
        elif not workspace.opener.busy:
            # One that has gone missing must not bar the way to the rest.
            ahead = records[target :: 1 if by > 0 else -1]
            workspace.opener.open([next(filter(workspace.project.is_at_hand, ahead), ahead[0])])

    def train(self, pooling: str) -> None:
        workspace, project, compute = self._workspace, self._workspace.project, self._workspace.compute
        labelled = {key for key, own in project.slide_labels.all().items() if own.label}

        def work(progress: Progress) -> Path:
            size = min((project.tile_size(each) for each in project.slides() if each.key in labelled), default=None)
            return wsitx.train_mil(
                project,
                pooling=pooling,
                tile_size=size,
                encoder=compute.encoder,
                device=compute.device,
                precision=compute.precision,
                seed=compute.seed,
                progress=progress,
            ).save_in(project)

        workspace.tasks.start(
            TRAINING,
            work,
            lambda folder: self.use(folder) if project is workspace.project else None,
            key=TRAINING,
            lasting=True,
        )

    def use(self, folder: Path) -> None:
        if (card := read_card(folder)).kind != "mil":
            raise WsitxError(f"{folder} is no slide model. Choose one that `wsitx train mil` wrote.")
        card.require_encoder()
        self._chosen = self._workspace.project, (folder, card)
        self.score_all()
        if self._workspace.session:
            self.set_evidence(True)

    def score_all(self) -> None:
        """Labelled slides come first, as they are encoded already."""
        workspace, project = self._workspace, self._workspace.project
        folder, card = self._require_model()

        def work(progress: Progress) -> None:
            model = _loaded(folder)
            for record in sorted(project.slides(), key=lambda each: each.key not in card.trained_on.slides):
                progress(SCORING, 0, 0)
                try:
                    slide = project.reopen(record)
                    if remembered_score(project.cache_folder, slide, project.scope(slide).reach(), card) is None:
                        self._judge(project, slide, model, progress)
                except WsitxError as error:
                    _log.warning(f"{record.path.name} has no score. {error}")

        workspace.tasks.start(SCORING, work, key=SCORING, lasting=True, urgent=lambda: False)

    def set_evidence(self, on: bool) -> None:
        """It stays on from slide to slide."""
        self._shows_evidence = on
        if on:
            self.follow_slide()
        elif session := self._workspace.session:
            session.models.hide(EVIDENCE)
            session.regions.clear()

    def follow_slide(self) -> None:
        if not (self._shows_evidence and self.model and (session := self._workspace.session)):
            return
        (folder, card), self.verdict = self.model, ""
        session.models.hide(EVIDENCE)

        def show(found: "tuple[TileJob, Verdict]") -> None:
            job, verdict = found
            self.verdict = f"The slide model says {score_in_words(card.classes, verdict.probabilities)}."
            evidence = replace(
                STYLES["evidence"],
                title=f"evidence: {verdict.explained}",
                meaning=f"How far each tile alone shows {verdict.explained}.",
            )
            session.models.show_job(
                EVIDENCE, job, list(zip(verdict.specs, (evidence, STYLES["certainty"]), strict=True))
            )
            session.regions.take(verdict.regions)

        session.tasks.start(
            "Weighing the evidence",
            lambda progress: self._judge(session.project, session.slide, _loaded(folder), progress),
            show,
            key=EVIDENCE,
        )

    def _require_model(self) -> tuple[Path, Card]:
        if self.model is None:
            raise WsitxError("Train a slide model first, or choose one.")
        return self.model

    def _judge(
        self, project: Project, slide: Slide, model: "SlideModel", progress: Progress
    ) -> "tuple[TileJob, Verdict]":
        from napari_wsitx.analysis.evidence import judge_slide
        from napari_wsitx.analysis.jobs import encoding_job

        reach = project.scope(slide).reach()
        grid, encoder = model.card.grid(slide), model.encoder(self._workspace.compute.runtime(), progress)
        job = encoding_job(project.cache_folder, slide, grid, encoder)
        if (
            verdict := judge_slide(model, job, analysed_tissue(project, slide, progress).tiles(grid), progress)
        ) is None:
            raise WsitxError(f"There is no tissue on {slide.path.name}. Correct its tissue mask.")
        remember_score(project.cache_folder, slide, reach, model.card, verdict.probabilities)
        self._workspace.tasks.on_window_thread(lambda: self._workspace.slide_worked_on.emit(slide.key))
        return job, verdict


def _loaded(folder: Path) -> "SlideModel":
    from napari_wsitx.project.trained import SlideModel, load_model

    return load_model(folder, SlideModel)


def score_in_words(classes: list[str], probabilities: list[float]) -> str:
    best = int(np.argmax(probabilities))
    return f"{classes[best]} ({probabilities[best]:.2f})"
