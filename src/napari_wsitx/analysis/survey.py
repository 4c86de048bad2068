"""Going over a slide for regions of interest: a sparse pass first, then ever denser ones."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy.special import expit

from napari_wsitx.analysis import views
from napari_wsitx.analysis.artefacts import Artefacts
from napari_wsitx.analysis.embedding import Projection, unit_rows
from napari_wsitx.analysis.jobs import encoding_job
from napari_wsitx.analysis.rarity import Rarity
from napari_wsitx.analysis.regions import Places, Region, pick_regions
from napari_wsitx.analysis.spread import spread_sample
from napari_wsitx.frame import Window
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.progress import Progress
from napari_wsitx.project.trained import Classifier
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE, TileGrid
from napari_wsitx.slides.slide import Slide
from napari_wsitx.slides.tissue import TissueMask

_FIRST_TILES = 70  # of the usual size. Evenly spread, they lie closer than a focus of 2% of the tissue is wide.
_GROWTH = 3
_REFERENCE_TILES, _USUAL_TILES = 768, 16
_TILES_ACROSS = 3
_COARSER = (4, 14)  # tiles of these many times the side
_ATTENTION_WEIGHT, _MUCH_ATTENTION = 0.1, 1.5
_CANDIDATES, _WITH_ATTENTION = 3000, 200  # the best places; more would make time and memory grow with the slide
_LEAST_PROBABILITY = 0.1
_LOG_ODDS, _UNFAMILIAR_COST = (-4, 8), 1


class Survey:
    """With a classifier and the `name` of a class, it looks for that. Otherwise, for whatever is unusual."""

    def __init__(
        self,
        cache_folder: Path,
        slide: Slide,
        tissue: TissueMask,
        encoder: Encoder,
        classifier: Classifier | None = None,
        name: str | None = None,
    ) -> None:
        self._cache_folder, self._slide, self._tissue, self._encoder = cache_folder, slide, tissue, encoder
        self._grid = classifier.card.grid(slide) if classifier else views.default_grid(slide, encoder.size)
        self._asked = (classifier.network, classifier.card.class_index(name), name) if classifier and name else None
        self._job = encoding_job(cache_folder, slide, self._grid, encoder)
        self._wanted, self._share = tissue.tiles(self._grid), tissue.share(self._grid)
        self.rarity = np.full(self._wanted.shape, np.nan, np.float32)
        """Of each tile that has been looked at."""

    def refining(self, progress: Progress) -> Iterator[tuple[float, list[Region]]]:
        """Each list, with the share of the tissue that it rests on."""
        total, count = int(self._wanted.sum()), round(_FIRST_TILES * DEFAULT_TILE_SIZE / self._grid.size)
        is_first = True
        while 1.5 * count < total:
            yield (
                count / total,
                self._regions(spread_sample(self._wanted, count), 0 if is_first else count / 4, progress),
            )
            count, is_first = count * _GROWTH, False
        yield 1, self.regions(progress)

    def regions(self, progress: Progress) -> list[Region]:
        """From all of the tissue."""
        return self._regions(self._wanted, np.inf, progress)

    def _regions(self, tiles: np.ndarray, most_coarse_tiles: float, progress: Progress) -> list[Region]:
        sample = spread_sample(tiles, _REFERENCE_TILES)
        features = self._job.gather(sample, self._encoder.feature_count, progress)
        if not (is_read := ~np.isnan(features[:, 0])).any():
            return []
        rarity = Rarity(features[is_read], np.argwhere(sample)[is_read], int(self._wanted.sum()))
        log_odds, unfamiliar = np.full((2, *tiles.shape), np.nan, np.float32)
        for block in self._job.run(tiles, progress):
            self.rarity[*block.cells.T] = rarity(block.values, block.cells)
            if self._asked:
                head, target, _ = self._asked
                own = block.values[:, : self._encoder.feature_count]
                log_odds[*block.cells.T] = head.log_odds(torch.tensor(own).float(), target).detach().numpy()
                unfamiliar[*block.cells.T] = head.predict(own).unfamiliar
        places = (
            self._of_class(log_odds, unfamiliar)
            if self._asked
            else self._unusual(
                tiles & ~np.isnan(self.rarity), Projection(features[is_read]), most_coarse_tiles, progress
            )
        )
        side = _TILES_ACROSS * self._grid.side
        return pick_regions(
            places, side, self._slide.frame, lambda centre: self._artefacts.spoil(self._pixels_around(centre))
        )

    def _unusual(
        self, known: np.ndarray, projection: Projection, most_coarse_tiles: float, progress: Progress
    ) -> Places:
        squares = _Squares(known)
        scores = squares.mean(self.rarity) * self._fullness(squares)
        best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
        leading = squares.centres[best[: min(_WITH_ATTENTION, len(scores) // 40 + 12)]]
        attention = squares.mean(self._coarse_attention(leading, most_coarse_tiles, progress)).clip(0.5, 2)[best]
        corners = squares.corners(np.where(known, np.arange(known.size).reshape(known.shape), -1), -1)[best]
        vectors = self._looks(corners, projection, progress)

        def reason(index: int) -> str:
            return "unlike the rest of the slide" + ", and it draws attention" * bool(
                attention[index] > _MUCH_ATTENTION
            )

        weighted = scores[best] * attention**_ATTENTION_WEIGHT
        return Places(squares.centres[best] * self._grid.side, weighted, vectors, reason)

    def _looks(self, corners: np.ndarray, projection: Projection, progress: Progress) -> np.ndarray:
        """A unit vector for each row of `corners`: tiles' positions in the grid, and -1 for none."""
        positions, wanted = np.unique(corners[corners >= 0]), np.zeros(self._wanted.shape, bool)
        wanted.flat[positions] = True
        looks = projection(self._job.gather(wanted, self._encoder.feature_count, progress))
        return unit_rows((looks[positions.searchsorted(corners)] * (corners >= 0)[..., None]).sum(1))

    def _of_class(self, log_odds: np.ndarray, unfamiliar: np.ndarray) -> Places:
        """Log-odds still rank where probabilities are all nearly 1, or have evened out on unfamiliar tissue."""
        assert self._asked
        squares, name = _Squares(~np.isnan(log_odds)), self._asked[2]
        probability, strange = squares.mean(expit(log_odds)), squares.mean(unfamiliar)
        confidence = expit((squares.mean(log_odds.clip(*_LOG_ODDS)) - _UNFAMILIAR_COST * strange) / 3)
        scores = confidence * self._fullness(squares) * (probability >= _LEAST_PROBABILITY)

        def reason(index: int) -> str:
            return (
                f"most like {name}, but unfamiliar"
                if strange[index] > 0.5
                else f"{name}, with a probability of {probability[index]:.2f}"
            )

        return Places(squares.centres * self._grid.side, scores, None, reason)

    def _fullness(self, squares: "_Squares") -> np.ndarray:
        """The edge of the tissue always looks unusual, so a place counts as far as it is full of tissue."""
        return squares.corners(self._share, 0).mean(1) ** 2

    def _coarse_attention(self, places: np.ndarray, most_tiles: float, progress: Progress) -> np.ndarray:
        """For each tile, where 1 is even. Attention compares places only within its own tile, so that must be large.

        It weighs too little to promote any but the best `places`, so it is computed around those alone.
        """
        encoder, maps = self._encoder, []
        for times in _COARSER if encoder.heads else ():
            grid = TileGrid.over(self._slide.frame, times * self._grid.side, self._grid.size)
            wanted = np.zeros((grid.rows, grid.columns), bool)
            wanted[*(places[:, ::-1] // times).astype(int).T] = True
            if wanted.sum() > most_tiles:
                continue
            job, cells = (
                encoding_job(self._cache_folder, self._slide, grid, encoder),
                np.ones((*wanted.shape, encoder.patches, encoder.patches), np.float32),
            )
            for block in job.run(wanted, progress):
                cells[*block.cells.T] = views.attention_picture(job.cache, None, 1).draw(block.values)
            picture = Image.fromarray(cells.swapaxes(1, 2).reshape(grid.rows * encoder.patches, -1))
            reach = np.array([0, 0, self._grid.columns, self._grid.rows]) * encoder.patches / times
            maps.append(
                picture.resize(
                    (self._grid.columns, self._grid.rows),
                    Image.Resampling.BOX,
                    tuple(np.minimum(reach, (0, 0, *picture.size))),
                )
            )
        return np.array(maps).mean(axis=0) if maps else np.ones(self._wanted.shape)

    @cached_property
    def _artefacts(self) -> Artefacts:
        cells = np.argwhere(spread_sample(self._share >= min(0.9, self._share.max()), _USUAL_TILES))
        return Artefacts([self._pixels_around((cell[::-1] + 0.5) * self._grid.side) for cell in cells])

    def _pixels_around(self, centre: np.ndarray) -> np.ndarray:
        step, size = self._grid.side / self._grid.size, 2 * self._grid.size
        x, y = (centre - self._grid.side).round().tolist()
        return self._slide.picture(Window(x, y, size, size, step))


class _Squares:
    """Each two by two tiles of which any is `known`. One odd tile is noise, and four together are a finding."""

    def __init__(self, known: np.ndarray) -> None:
        self._chosen = self._windows(known, False).any((2, 3))
        self._known = self.corners(known, False)
        rows, columns = np.indices(known.shape) + 0.5
        self.centres = np.column_stack([self.mean(columns), self.mean(rows)])
        """(x, y), in tiles."""

    def corners(self, cells: np.ndarray, beyond: object) -> np.ndarray:
        """(squares, 4)."""
        return self._windows(cells, beyond)[self._chosen].reshape(-1, 4)

    def mean(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self._known, self.corners(cells, 0), 0).sum(1) / self._known.sum(1)

    @staticmethod
    def _windows(cells: np.ndarray, beyond: Any) -> np.ndarray:
        return sliding_window_view(np.pad(cells, (0, 1), constant_values=beyond), (2, 2))
