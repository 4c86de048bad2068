"""The analysis of one slide, in a form that a process with no project database can carry out."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from napari_wsitx.analysis.result_files import described, write_results
from napari_wsitx.analysis.results import Plan, compute
from napari_wsitx.analysis.slide_scores import remember_score
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.formats import geojson, label_images
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress
from napari_wsitx.project.cache_space import holding
from napari_wsitx.project.scope import Reach
from napari_wsitx.project.trained import Classifier, Model, Segmenter, SlideModel
from napari_wsitx.slides.opening import open_slide

_log = logging.getLogger(__name__)
Wanted = TypeVar("Wanted")


@dataclass(frozen=True)
class Request:
    """The options that all slides share."""

    device: str
    precision: str
    encoder: str | None
    relevancy: str | None
    relevancy_method: str
    find: str | None
    tile_size: int | None
    seed: int

    def plan(self, models: Sequence[Model]) -> Plan:
        if len({model.card.kind for model in models}) < len(models):
            raise WsitxError("Give at most one model of each kind. Run others into another folder.")

        def one(kind: type[Wanted]) -> Wanted | None:
            return next((model for model in models if isinstance(model, kind)), None)

        runtime, given = (
            Runtime.choose(self.device, self.precision, self.encoder),
            (one(Classifier), one(Segmenter), one(SlideModel)),
        )
        plan = Plan(runtime, *given, self.relevancy, self.relevancy_method, self.tile_size, self.seed, self.find)
        if plan.leader and self.encoder:
            raise WsitxError("That model brings its own encoder. Leave out --encoder.")
        return plan


@dataclass(frozen=True)
class Order:
    path: Path
    key: str
    fingerprint: str
    title: str
    mpp: float | None
    """As given, in place of the file's."""
    in_pixels: bool
    tile_size: int
    reach: Reach
    cache_folder: Path
    folder: Path
    tiff: bool
    polygons: bool
    recipe: str
    """A digest of all that decides the results."""


@dataclass(frozen=True)
class Outcome:
    run: dict[str, Any] | None = None
    error: str | None = None

    @classmethod
    def of_failure(cls, error: BaseException, slide: Path) -> "Outcome":
        if isinstance(error, WsitxError):
            return cls(error=str(error))
        _log.debug("Unexpected failure", exc_info=error)
        return cls(error=f"{slide} could not be analysed ({type(error).__name__}: {error}).")


def carry_out(order: Order, plan: Plan, progress: Progress) -> dict[str, Any]:
    """Returns what `run.json` says."""
    started, slide = (
        time.perf_counter(),
        replace(open_slide(order.path, order.mpp), key=order.key, in_pixels=order.in_pixels),
    )
    if slide.get_fingerprint() != order.fingerprint:
        raise WsitxError(f"{order.path} has changed, or is another file where the work runs. Run it again.")
    with holding(order.cache_folder / slide.key):
        results = compute(order.cache_folder, slide, order.reach, order.tile_size, plan, progress)
        progress(f"Writing {order.folder}", 0, 0)
        run = described(slide, order.title, plan, results, order.reach.region, time.perf_counter() - started)
        formats = [label_images.OME_TIFF] * order.tiff + [geojson.FORMAT] * order.polygons
        write_results(order.folder, slide, results, run | {"recipe": order.recipe}, formats)
    if plan.slide_model and results.verdict:
        remember_score(order.cache_folder, slide, order.reach, plan.slide_model.card, results.verdict.probabilities)
    return run
