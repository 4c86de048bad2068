"""Everything that the models say about one slide."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_wsitx.analysis import jobs, views
from napari_wsitx.analysis.evidence import Verdict, judge_slide
from napari_wsitx.analysis.job import Block, TileJob
from napari_wsitx.analysis.maps import MapSpec, TileMap
from napari_wsitx.analysis.regions import Region
from napari_wsitx.analysis.survey import Survey
from napari_wsitx.analysis.tile_table import TileTable
from napari_wsitx.analysis.tissue import tissue_in
from napari_wsitx.errors import WsitxError
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.relevancy import check_method
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.vit import require_openable
from napari_wsitx.presets import DEFAULT_METHOD
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import TITLES
from napari_wsitx.project.scope import Reach
from napari_wsitx.project.trained import Classifier, Model, Segmenter, SlideModel
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.slide import Slide
from napari_wsitx.slides.tissue import TissueMask

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What to run on each slide."""

    runtime: Runtime
    classifier: Classifier | None = None
    segmenter: Segmenter | None = None
    slide_model: SlideModel | None = None
    relevancy: str | None = None
    relevancy_method: str = DEFAULT_METHOD
    tile_size: int | None = None
    seed: int = 0
    find: str | None = None
    """The class whose regions to list. Otherwise that of `relevancy`, or whatever is unusual."""

    def __post_init__(self) -> None:
        check_method(self.relevancy_method)
        for name in filter(None, (self.relevancy, self.find)):
            if self.classifier is None:
                raise WsitxError("Relevancy needs a classifier, as does finding a class. Give one with --model.")
            self.classifier.card.class_index(name)
        if self.slide_model:
            self.slide_model.card.require_encoder()
        if self.leader and self.tile_size not in (None, (card := self.leader.card).tile_size):
            raise WsitxError(f"The {TITLES[card.kind]} takes tiles of {card.tile_size} px. Leave out --tile-size.")

    @property
    def leader(self) -> Classifier | SlideModel | None:
        """The model whose encoder and tiles make the table."""
        return self.classifier or self.slide_model

    @property
    def models(self) -> list[Model]:
        return [model for model in (self.classifier, self.segmenter, self.slide_model) if model]


@dataclass
class Results:
    tissue: TissueMask
    grid: TileGrid
    encoder: Encoder
    table: TileTable
    maps: list[TileMap] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    verdict: Verdict | None = None

    def draw(self, job: TileJob, specs: Sequence[MapSpec], progress: Progress) -> Iterable[Block]:
        """Run `job` over the tissue into new maps, passing each block on."""
        maps = [TileMap(spec, job.cache, self.tissue) for spec in specs]
        self.maps += maps
        for block in job.run(self.tissue.tiles(job.grid), progress):
            for each in maps:
                each.add(block)
            yield block


def compute(cache_folder: Path, slide: Slide, reach: Reach, tile_size: int, plan: Plan, progress: Progress) -> Results:
    classifier, segmenter = plan.classifier, plan.segmenter
    for model in plan.models:
        model.card.grid(slide)  # refuse a mismatch of scales before the long work
    if plan.leader:
        grid, encoder = plan.leader.card.grid(slide), plan.leader.encoder(plan.runtime, progress)
    else:
        grid = views.default_grid(slide, tile_size)
        encoder = load_encoder(plan.runtime, grid.size, progress)
    tissue = tissue_in(cache_folder, slide, reach, progress)
    results = Results(tissue, grid, encoder, TileTable(grid, tissue, classifier.card.classes if classifier else ()))
    if not encoder.heads:
        _log.warning(f"Attention does not apply to {encoder.name}, so there is no map of it.")
    if plan.relevancy:
        require_openable(encoder.vit, "Relevancy")  # refuse before the long work
    _encode(cache_folder, results, jobs.encoding_job(cache_folder, slide, grid, encoder), plan, progress)
    later: list[tuple[TileJob, Sequence[MapSpec]]] = []
    if slide_model := plan.slide_model:
        job = jobs.encoding_job(
            cache_folder, slide, slide_model.card.grid(slide), slide_model.encoder(plan.runtime, progress)
        )
        results.verdict = judge_slide(slide_model, job, results.tissue.tiles(job.grid), progress)
        if results.verdict:
            later.append((job, results.verdict.specs))
            results.regions = results.regions if plan.find or plan.relevancy else results.verdict.regions
        if job.grid == grid:
            results.table.add_evidence(results.verdict)
    if classifier and plan.relevancy is not None:
        job = jobs.relevancy_job(cache_folder, slide, classifier, encoder, plan.relevancy, plan.relevancy_method)
        later.append((job, [views.relevancy_map(job.cache)]))
    if segmenter:
        job = jobs.segmentation_job(cache_folder, slide, segmenter, plan.runtime)
        later.append((job, views.mask_maps(segmenter.card, job.grid)))
    for job, specs in later:
        for _ in results.draw(job, specs, progress):
            pass
    return results


def _encode(cache_folder: Path, results: Results, job: TileJob, plan: Plan, progress: Progress) -> None:
    """Attention, classes, the table of tiles and the regions, all from one pass."""
    attention = [views.attention_map(job.cache)] if results.encoder.heads else []
    class_maps = views.ClassMaps(plan.classifier) if plan.classifier else None
    for block in results.draw(job, [*attention, *(class_maps.specs if class_maps else [])], progress):
        if class_maps:
            results.table.add_prediction(block.cells, class_maps.predict(block.values))
    survey = Survey(
        cache_folder, job.slide, results.tissue, results.encoder, plan.classifier, plan.find or plan.relevancy
    )
    results.regions = survey.regions(progress)
    results.table.finish(survey.rarity, job.unread)
