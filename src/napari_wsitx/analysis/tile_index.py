"""The encoded tiles of some slides, held in memory for finding those that look alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_wsitx.analysis.embedding import Projection, most_similar
from napari_wsitx.analysis.job import TileJob, stored_blocks
from napari_wsitx.analysis.jobs import encoding_job
from napari_wsitx.analysis.spread import spread_sample
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide

_NEW_TILES, _LEAST_FOR_A_SLIDE = 300, 48  # encoded if need be: some seconds on two cores
_MOSTLY_TISSUE = 0.3


class Match(NamedTuple):
    slide: Slide
    bounds: Bounds
    similarity: float
    """A cosine: 1 is alike, and 0 unrelated."""


@dataclass
class IndexedSlide:
    job: TileJob
    wanted: np.ndarray
    cells: np.ndarray
    """(n, 2): row and column."""
    vectors: np.ndarray
    scope: object
    """What `wanted` was made from."""
    stamp: object = None


class TileIndex:
    """It holds an even sample of each slide, and whatever other work has encoded."""

    def __init__(self, project: Project, encoder: Encoder) -> None:
        self.project, self.encoder = project, encoder
        self.parts: dict[str, IndexedSlide] = {}
        self._sample = np.empty((0, encoder.feature_count), np.float16)
        self._projection: Projection | None = None

    @property
    def projection(self) -> Projection:
        assert self._projection
        return self._projection

    def include(self, slides: Sequence[Slide], progress: Progress = unwatched) -> list[IndexedSlide]:
        """Bring these slides up to date. Only those with new tiles are read again."""
        samples = [
            self._add(slide, max(_NEW_TILES // len(slides), _LEAST_FOR_A_SLIDE), progress)
            for slide in slides
            if slide.key not in self.parts or self.parts[slide.key].scope != self._scope_of(slide)
        ]
        if samples and len(sample := np.concatenate(samples)):  # directions that suit the new slides too
            self._sample = np.concatenate([self._sample, sample])
            self._projection = Projection(self._sample)
        if self._projection is None:
            raise WsitxError(f"There is no tissue on {slides[0].path.name}. Correct its tissue mask.")
        parts = [self.parts[slide.key] for slide in slides]
        for number, part in enumerate(parts):
            if (stamp := (part.job.cache.stamp(), len(self._sample))) != part.stamp:
                cells, vectors = [np.empty((0, 2), int)], [self.projection(self._sample[:0])]
                for block in stored_blocks(part.job.cache, part.wanted):
                    progress("Reading encoded tiles", number, len(parts))
                    cells.append(block.cells)
                    vectors.append(self.projection(block.values))
                part.cells, part.vectors, part.stamp = np.concatenate(cells), np.concatenate(vectors), stamp
        return parts

    def vector_at(self, slide: Slide, x: float, y: float) -> np.ndarray:
        """Of the tile that is centred there."""
        if not (0 <= x <= slide.width and 0 <= y <= slide.height):
            raise WsitxError(f"x {x:.0f}, y {y:.0f} is not on {slide.path.name}. Choose a place on its tissue.")
        side, size = default_grid(slide, self.encoder.size).side, self.encoder.size
        pixels = slide.read(Window(round(x - side / 2), round(y - side / 2), size, size, side / size))
        return self.projection(self.encoder.encode(pixels[None]))[0]

    def _scope_of(self, slide: Slide) -> object:
        return slide.get_fingerprint(), slide.mpp, self.project.scope(slide).reach()

    def _add(self, slide: Slide, count: int, progress: Progress) -> np.ndarray:
        job = encoding_job(self.project.cache_folder, slide, default_grid(slide, self.encoder.size), self.encoder)
        wanted = analysed_tissue(self.project, slide, progress).share(job.grid) >= _MOSTLY_TISSUE
        sample = job.gather(spread_sample(wanted, count), self.encoder.feature_count, progress)
        self.parts[slide.key] = IndexedSlide(
            job, wanted, np.empty((0, 2), int), np.empty((0, 0)), self._scope_of(slide)
        )
        return sample[~np.isnan(sample[:, 0])]


def best_matches(parts: Sequence[IndexedSlide], query: np.ndarray, count: int) -> list[Match]:
    matches = [
        Match(part.job.slide, part.job.grid.tile(*part.cells[row].tolist()).bounds, float(cosine))
        for part in parts
        if len(part.cells)
        for row, cosine in zip(*most_similar(part.vectors, query, count), strict=True)
    ]
    return sorted(matches, key=lambda match: -match.similarity)[:count]
