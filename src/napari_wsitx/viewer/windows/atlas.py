"""The tiles behind a tile map: on slides, or in files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_wsitx.analysis.accept import label_cells
from napari_wsitx.analysis.embedding import Projection, cluster_centres, map_of
from napari_wsitx.analysis.masked_map import mask_tiles
from napari_wsitx.analysis.tile_index import IndexedSlide
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.classes import GREY, Color, default_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.learning.data import list_items
from napari_wsitx.learning.image_tiles import encode_files
from napari_wsitx.learning.review.item import Picture
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.progress import Progress
from napari_wsitx.project.project import Project

_CLUSTERS = 8


class SlideAtlas:
    def __init__(self, project: Project, parts: Sequence[IndexedSlide], seed: int) -> None:
        self._project, self._jobs = project, [part.job for part in parts]
        self._owners = np.arange(len(parts)).repeat([len(part.cells) for part in parts])
        self._cells = np.concatenate([part.cells for part in parts])
        if not len(vectors := np.concatenate([part.vectors for part in parts])):
            raise WsitxError("There is no tissue to map. Correct the tissue mask.")
        self.places = map_of(vectors, seed)
        self.groups = (
            (vectors @ cluster_centres(vectors, _CLUSTERS, seed).T).argmax(1) if len(parts) == 1 else self._owners
        )
        self.colors: list[Color] = [default_color(number) for number in range(self.groups.max() + 1)]
        self.about = f"{len(vectors):,} tiles, coloured by {'cluster' if len(parts) == 1 else 'slide'}."

    def picture(self, row: int) -> Picture:
        job = self._jobs[self._owners[row]]
        return Picture(job.slide, job.grid.tile(*self._cells[row].tolist()).bounds)

    def within(self, key: str, bounds: Bounds) -> np.ndarray:
        """Which tiles reach into `bounds` on that slide."""
        for number, job in enumerate(self._jobs):
            if job.slide.key == key:
                rows, columns = job.grid.window().slices(bounds)
                inside = (self._cells >= (rows.start, columns.start)) & (self._cells < (rows.stop, columns.stop))
                return inside.all(1) & (self._owners == number)
        return np.zeros(len(self._owners), bool)

    def on_slide(self, key: str, chosen: np.ndarray) -> tuple[np.ndarray, Window] | None:
        """Return the tissue in that slide's `chosen` tiles as a mask, with its window."""
        for number, job in enumerate(self._jobs):
            if job.slide.key == key and (own := chosen & (self._owners == number)).any():
                mask = np.zeros((job.grid.rows, job.grid.columns), bool)
                mask[*self._cells[own].T] = True
                return mask_tiles(mask, job.grid.window(), analysed_tissue(self._project, job.slide))
        return None

    def label(self, chosen: np.ndarray, name: str) -> str:
        for job in self._jobs:
            if own := self.on_slide(job.slide.key, chosen):
                label_cells(self._project.labels(job.slide), *own, name)
        return "Labels that were there stay. On each slide, Undo takes this back."


class FileAtlas:
    def __init__(self, project: Project, data: Path, encoder: Encoder, seed: int, progress: Progress) -> None:
        self._items, self._decisions, self._project = list_items(data), project.file_decisions(data), project
        features = encode_files(project, [item.file for item in self._items], encoder, None, progress)
        progress("Drawing the map", 0, 0)
        self.places = map_of(Projection(features)(features), seed)
        self._regroup()

    def picture(self, row: int) -> Picture:
        return Picture(self._items[row].file)

    def within(self, key: str, bounds: Bounds) -> np.ndarray:
        return np.zeros(len(self._items), bool)

    def on_slide(self, key: str, chosen: np.ndarray) -> None:
        return None

    def label(self, chosen: np.ndarray, name: str) -> str:
        items = [self._items[row] for row in np.flatnonzero(chosen)]
        self._decisions.record_all(
            {item.name: Decision("relabel", item.label, name, source="tile map") for item in items}
        )
        self._regroup()
        return (
            "The files are unchanged. To use the labels, open the set under Review > Tile set, and export it corrected."
        )

    def _regroup(self) -> None:
        decided = self._decisions.in_effect()
        labels = [(decided[item.name].chosen if item.name in decided else item.label) or "" for item in self._items]
        names, self.groups = np.unique(labels, return_inverse=True)
        self.colors = [default_color(number) if name else GREY for number, name in enumerate(names)]
        self.about = f"{len(labels):,} tiles, coloured by label."
