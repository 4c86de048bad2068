"""Labelled tiles from a project's slides."""

import logging
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import shapely

from napari_wsitx.analysis.job import TileJob
from napari_wsitx.analysis.jobs import encoding_job
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning.slide_tiles import TileLabels, label_tiles
from napari_wsitx.learning.tile_set import VARIED_TILES, SlidePlace, TileSet, require_two_classes
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress
from napari_wsitx.project.project import Project
from napari_wsitx.slides.grid import DEFAULT_MPP, TileGrid
from napari_wsitx.slides.slide import Slide, shared_mpp

_log = logging.getLogger(__name__)


class SlideTiles:
    """One slide's tiles. It keeps labels and features in memory, so that a refit reads only what changed."""

    def __init__(self, project: Project, slide: Slide, grid: TileGrid, encoder: Encoder) -> None:
        self.slide, self.grid = slide, grid
        self.store = project.labels(slide)
        listed_as = project.path_for_tables(slide)
        self.place = cache(lambda row, column: SlidePlace(slide, grid.tile(row, column), listed_as))
        self._project, self._encoder = project, encoder
        self._rows = np.full((grid.rows, grid.columns), -1)
        self._features = np.empty((0, encoder.feature_count), np.float16)
        self._labels: tuple[object, TileLabels] | None = None
        self._settled: dict[str | None, shapely.Geometry] = {}

    @cached_property
    def job(self) -> TileJob:
        return encoding_job(self._project.cache_folder, self.slide, self.grid, self._encoder)

    def labels(self) -> TileLabels:
        revision = self.store.journal.version()
        if self._labels is None or self._labels[0] != revision:
            self._settled = {}
            self._labels = revision, label_tiles(self.store.training_labels(), self.grid)
        return self._labels[1]

    def settled(self, name: str | None) -> shapely.Geometry:
        """Where a reviewer's decision has left that class, as of the last `labels`."""
        if name not in self._settled:
            self._settled[name] = self.store.decisions.settled(name)
        return self._settled[name]

    def features(self, cells: np.ndarray, progress: Progress) -> np.ndarray:
        """For (row, column) cells."""
        wanted = np.zeros(self._rows.shape, bool)
        wanted[*cells.T] = self._rows[*cells.T] < 0
        if wanted.any():
            new = self.job.gather(wanted, self._encoder.feature_count, progress)
            self._rows[wanted] = len(self._features) + np.arange(len(new))
            self._features = np.concatenate([self._features, new])
        return self._features[self._rows[*cells.T]]

    def confirmed(self, cells: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Whether a reviewer has decided on each tile's class."""
        confirmed = np.zeros(len(cells), bool)
        for name in np.unique(names).tolist():
            if not (area := self.store.decisions.confirmed(name)).is_empty:
                centres = shapely.points((cells[names == name, ::-1] + 0.5) * self.grid.side)
                shapely.prepare(area)
                confirmed[names == name] = shapely.dwithin(area, centres, self.grid.side / 4)
        return confirmed


class SlideSource:
    def __init__(self, project: Project, slides: Sequence[Slide], grids: Sequence[TileGrid], encoder: Encoder) -> None:
        self._project, self._encoder = project, encoder
        self._varied = [SlideTiles(project, *pair, encoder.varying()) for pair in zip(slides, grids, strict=True)]
        self.slides = [SlideTiles(project, slide, grid, encoder) for slide, grid in zip(slides, grids, strict=True)]

    @classmethod
    def for_training(
        cls, project: Project, slides: Sequence[Slide], tile_size: int, runtime: Runtime, progress: Progress
    ) -> "SlideSource":
        names = sorted({name for slide in slides for name in project.labels(slide).class_names()})
        require_two_classes(names, slides[0].path.name if len(slides) == 1 else "the project")
        grids = [default_grid(slide, tile_size) for slide in slides]
        shared_mpp(slides, DEFAULT_MPP)  # refuse a mix of scales before the long work
        return cls(project, slides, grids, load_encoder(runtime, tile_size, progress))

    def tiles(self, progress: Progress, most_per_class: int | None = None, training: bool = True) -> TileSet:
        progress("Reading labels", 0, 0)
        digests = {each.slide.key: each.store.digest() for each in self.slides}
        labels = [each.labels() for each in self.slides]
        cells = np.concatenate([np.insert(np.argwhere(each.values), 0, n, axis=1) for n, each in enumerate(labels)])
        values, regions, from_model = (
            np.concatenate([getattr(each, name)[each.values > 0] for each in labels])
            for name in ("values", "regions", "from_model")
        )
        classes = [each for each in self._project.classes.all() if each.value in values]
        self._report_left_out([each.name for each in classes], least_classes=2 if training else 1)
        kept = np.zeros(len(cells), bool)
        for each in classes:
            kept[stable_sample(cells, np.flatnonzero(values == each.value), most_per_class)] = True
        features = _gathered(self.slides, cells[kept], progress)
        is_read = ~np.isnan(features[:, 0])
        kept[kept], features = is_read, features[is_read]
        cells, regions, from_model = cells[kept], regions[kept], from_model[kept]
        indices = np.searchsorted([each.value for each in classes], values[kept])
        names = np.array([each.name for each in classes])[indices]
        own = [(each, cells[:, 0] == number) for number, each in enumerate(self.slides)]
        sample = stable_sample(cells, np.arange(len(cells)), VARIED_TILES if training else 0)
        regions = cells[:, 0] * (regions.max() + 1) + regions
        return TileSet(
            source=self._project.folder.name,
            encoder=self._encoder,
            mpp=shared_mpp([each.slide for each in self.slides], DEFAULT_MPP),
            source_pixels=self.slides[0].grid.side,
            classes=[each.name for each in classes],
            colors=[each.color for each in classes],
            features=features,
            nuisance=_gathered(self._varied, cells[sample], progress).astype(np.float32) - features[sample],
            labels=indices,
            places=[self.slides[n].place(row, column) for n, row, column in cells.tolist()],
            groupings=[cells[:, 0], regions],
            regions=regions,
            from_model=from_model,
            confirmed=np.concatenate([each.confirmed(cells[rows, 1:], names[rows]) for each, rows in own]),
            label_digests=digests,
            class_values=[each.value for each in classes],
        )

    def _report_left_out(self, names: Sequence[str], least_classes: int) -> None:
        left_out = sorted({name for each in self.slides for name in each.store.class_names()} - set(names))
        message = (
            f"No tile of {self._encoder.size} px is labelled {some(left_out)} alone. "
            "Label more of it, away from other classes, or choose a smaller tile size."
        )
        if len(names) < least_classes:
            raise WsitxError(message if left_out else "Label at least two classes first.")
        if left_out:
            _log.warning(f"{message} It is left out.")


def _gathered(slides: Sequence[SlideTiles], cells: np.ndarray, progress: Progress) -> np.ndarray:
    """Features for (slide number, row, column) cells, which are in the order of the slides."""
    return np.concatenate([each.features(cells[cells[:, 0] == n, 1:], progress) for n, each in enumerate(slides)])


def stable_sample(cells: np.ndarray, rows: np.ndarray, most: int | None) -> np.ndarray:
    """Of `rows` of `cells`. A tile's chance depends on its place alone, so after an edit the sample is still cached."""
    scattered = cells[rows] @ (0.6180339887, 0.7548776662, 0.5698402910)[-cells.shape[1] :] % 1
    return np.sort(rows[np.argsort(scattered)[:most]])
