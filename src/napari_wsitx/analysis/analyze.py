"""Whole slides in, a folder of results for each out."""

import itertools
import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import shapely
from shapely import Geometry

from napari_wsitx.analysis import summary
from napari_wsitx.analysis.orders import Order, Outcome, Request, carry_out
from napari_wsitx.analysis.results import Plan
from napari_wsitx.analysis.stored import RUN, earlier_run, finished_run, list_result_files
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.labels import formats
from napari_wsitx.labels.annotation import checked_area, union
from napari_wsitx.labels.exchange.document import Source
from napari_wsitx.models.encoder_source import find_encoder
from napari_wsitx.outputs import check_replaceable, is_ours
from napari_wsitx.presets import DEFAULT_METHOD
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.trained import Model, TrainedModel, load_any_model
from napari_wsitx.slides.finding import slides_at
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_RESULTS_VERSION = 2  # raise it when the same settings come to give other results, so that older ones are not skipped


def analyze(
    slides: Slide | StrPath | Iterable[Slide | StrPath],
    out: StrPath,
    *,
    models: Sequence[Model | StrPath] = (),
    relevancy: str | None = None,
    relevancy_method: str = DEFAULT_METHOD,
    find: str | None = None,
    encoder: StrPath | None = None,
    tile_size: int | None = None,
    region: Geometry | StrPath | None = None,
    in_pixels: bool = False,
    tiff: bool = False,
    polygons: bool = False,
    scheduler: Any = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    seed: int = 0,
    progress: Progress = unwatched,
) -> list[Path]:
    """Write each slide's tiles, maps, regions and overview to a folder in `out`, and return those folders.

    `region`, an area or an annotation file, takes the place of one drawn in the window. `tiff` also writes each map
    as OME-TIFF, and `polygons` each map of classes as GeoJSON. `scheduler` is a dask cluster, or its address.

    Finished slides are skipped, and unfinished ones resume. A slide that fails does not stop the others: `summary.csv`
    has a row for each, and one error at the end names the failures.
    """
    model_sources = [models] if isinstance(models, str | PathLike | TrainedModel) else list(models)
    loaded = [load_any_model(model) for model in model_sources]
    named = None if encoder is None else str(Path(encoder).resolve() if Path(encoder).exists() else encoder)
    request = Request(device, precision, named, relevancy, relevancy_method, find, tile_size, seed)
    plan = (replace(request, device="cpu") if scheduler else request).plan(loaded)  # the GPUs are the workers'
    home, folder = as_project(project), Path(out)
    given = [slides] if isinstance(slides, Slide | str | PathLike) else slides
    sources = [slide for each in given for slide in ([each] if isinstance(each, Slide) else slides_at(Path(each)))]
    sources = list({(each.path if isinstance(each, Slide) else each).resolve(): each for each in sources}.values())
    inputs = [*sources, *model_sources, encoder, region]
    check_outside_inputs([folder], inputs, may_hold_inputs=True)
    summary.check_summary(folder)
    settings = _RESULTS_VERSION, _settings(request, plan, progress), tiff, polygons
    entries, taken = list[summary.Entry](), set[Path]()

    def order_for(slide: Slide) -> Order:
        slide = home.work_in_pixels(slide) if in_pixels and slide.mpp is None and not slide.in_pixels else slide
        reach = replace(home.scope(slide).reach(), region=_region(home, slide, region))
        size, title = tile_size or home.tile_size(slide), home.title_of(slide)
        taken.add(own := _folder_for(slide, folder / home.title_of(slide, stem=True), taken))
        check_outside_inputs(list_result_files(own), [slide, *model_sources, encoder, region])
        recipe = digest_of(
            (settings, slide.key, slide.get_fingerprint(), title, slide.mpp, slide.in_pixels, size, reach.digest())
        )
        return Order(
            slide.path,
            slide.key,
            slide.get_fingerprint(),
            title,
            slide.given_mpp,
            slide.in_pixels,
            size,
            reach,
            home.cache_folder,
            own.absolute(),
            tiff,
            polygons,
            recipe,
        )

    for number, source in enumerate(sources):
        progress("Opening slides", number, len(sources))
        path = source.path if isinstance(source, Slide) else source
        entries.append(entry := summary.Entry(f"input {number + 1}" if home.uses_codes else str(path)))
        try:
            entry.order = order_for(home.add(source, mpp))
        except Exception as error:
            entry.outcome = Outcome.of_failure(error, path)
            continue
        entry.listed_as = entry.order.title if home.uses_codes else entry.listed_as
        # A slide with unread tiles may have been copied again since.
        if (run := finished_run(entry.order.folder)).get("recipe") == entry.order.recipe and not run["tiles"]["unread"]:
            entry.outcome, entry.skipped = Outcome(run), True

    classes = plan.slide_model.card.classes if plan.slide_model else []
    summary.write_summary(folder, entries, classes, home.uses_codes)  # so that a killed run leaves no older one
    if waiting := {entry.order: entry for entry in entries if entry.order and not entry.skipped}:
        if scheduler:
            from napari_wsitx.analysis.cluster import run_on_cluster  # distributed is slow to import

            outcomes = run_on_cluster(scheduler, list(waiting), request, loaded, progress)
        else:
            outcomes = _run_here(list(waiting), plan, progress)
        done_with = set[str]()
        for order, outcome in outcomes:
            waiting[order].outcome = outcome
            done_with.add(order.key)
            home.cache.trim(done_with=done_with)
    summary.write_summary(folder, entries, classes, home.uses_codes)
    return _finished(entries, folder)


def _settings(request: Request, plan: Plan, progress: Progress) -> object:
    """All that decides the results of any slide."""
    runtime = plan.runtime
    weights = None if plan.leader else find_encoder(runtime.encoder, runtime.weights, progress).compute_digest()
    models = sorted(model.card.id for model in plan.models)
    return version("napari-wsitx"), replace(request, device="", precision=runtime.precision), models, weights


def _run_here(orders: Sequence[Order], plan: Plan, progress: Progress) -> Iterator[tuple[Order, Outcome]]:
    def numbered(number: int, stage: str, done: float, total: float) -> None:
        try:
            progress(f"{stage} (slide {number} of {len(orders)})" if len(orders) > 1 else stage, done, total)
        except Exception as error:
            raise _Stopped from error

    for number, order in enumerate(orders, 1):
        try:
            yield order, Outcome(carry_out(order, plan, partial(numbered, number)))
        except _Stopped as stop:
            raise stop.__cause__ or stop from None
        except Exception as error:
            yield order, Outcome.of_failure(error, order.path)


class _Stopped(BaseException):
    """Whoever watches has raised an error, which is no failure of the slide."""


def _finished(entries: Sequence[summary.Entry], out: Path) -> list[Path]:
    if skipped := sum(entry.skipped for entry in entries):
        _log.warning(f"Skipped {skipped} of {len(entries)} slides, whose results are up to date.")
    if errors := [entry.outcome.error for entry in entries if entry.outcome.error]:
        count = [f"{len(errors)} of {len(entries)} slides failed. See {out / summary.NAME}."] * (len(entries) > 1)
        raise WsitxError("\n".join([*dict.fromkeys(errors), *count]))
    return [out / entry.order.folder.name for entry in entries if entry.order]


def _region(project: Project, slide: Slide, given: Geometry | StrPath | None) -> Geometry | None:
    if given is None:
        if (drawn := project.scope(slide).region) is not None:
            _log.warning(f"{slide.path.name} is analysed only within the region that was drawn on it.")
        return drawn
    if not isinstance(given, Geometry):
        given = union(each for each in formats.read(Source(Path(given), slide.frame)) if each.geometry.area)
    if not ((area := checked_area(given)) & shapely.box(*slide.frame.bounds)).area:
        raise WsitxError(f"The region has no area on {slide.path.name}. Check that it is for this slide.")
    return area


def _folder_for(slide: Slide, wanted: Path, taken: Container[Path]) -> Path:
    """The one that is wanted, unless another slide's results are there."""
    out, stem = wanted.parent, wanted.name
    for name in itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2))):
        folder = out / name
        another_slide = earlier_run(folder).get("slide", {}).get("key", slide.key) != slide.key
        if folder not in taken and not another_slide:
            break
    check_replaceable(folder, lambda target: is_ours(target / RUN))
    return folder
