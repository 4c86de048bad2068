"""Finding the tiles to learn from with no labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_wsitx import tables
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.data import GROUP_COLUMNS, Item, is_more_than_a_tile, list_items
from napari_wsitx.learning.slide_tiles import label_tiles
from napari_wsitx.learning.sources import resolve
from napari_wsitx.learning.tile_set import Place, SlidePlace
from napari_wsitx.progress import Progress
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.rasters.opening import is_image
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.slides.opening import open_slide
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_MOSTLY_TISSUE = 0.5
_MOST_PER_SLIDE = 20_000


@dataclass(frozen=True)
class Corpus:
    """Tiles to learn from with no labels. Any labels that they have serve only to watch the progress."""

    name: str
    places: list[Place]
    labels: list[str | None]
    groups: list[object]
    """What a split keeps together."""


def gather_corpus(
    data: Project | StrPath, project: Project | StrPath | None, mpp: float | None, progress: Progress
) -> Corpus:
    """From a project, a slide, a folder of slides or photos, a folder of tiles, or a CSV."""
    if isinstance(source := resolve(data), Project):
        return _of_slides(source.folder.name, source, [source.reopen(each) for each in source.slides()], mpp, progress)
    files = [] if source.suffix.lower() in tables.SUFFIXES else _images_in(source)
    large = {file for file in files if is_more_than_a_tile(file)}
    items = (
        [item for item in list_items(source) if item.file not in large] if len(large) < len(files) or not files else []
    )
    corpus = Corpus(source.resolve().name, list(items), [item.label for item in items], list(map(_group, items)))
    if not large:
        if mpp is not None:
            _log.warning(f"--mpp has no effect, as {source} holds only tiles, which are used whole.")
        return corpus
    cut = _of_slides(corpus.name, as_project(project), [open_slide(file) for file in sorted(large)], mpp, progress)
    return Corpus(corpus.name, corpus.places + cut.places, corpus.labels + cut.labels, corpus.groups + cut.groups)


def _images_in(path: Path) -> list[Path]:
    if is_image(path):
        return [path]
    return [file for entry in sorted(path.glob("[!.]*")) for file in _images_in(entry)] if path.is_dir() else []


def _group(item: Item) -> object:
    return next((item.groups[depth] for depth in range(len(GROUP_COLUMNS)) if item.groups[depth]), item.name)


def _of_slides(name: str, project: Project, slides: Sequence[Slide], mpp: float | None, progress: Progress) -> Corpus:
    corpus, names = Corpus(name, [], [], []), {each.value: each.name for each in project.classes.all()}
    for slide in (project.add(each, mpp) for each in slides):
        # Scale is among the things that the views vary, so a photo needs no resolution here.
        grid = default_grid(slide if slide.mpp else replace(slide, in_pixels=True), DEFAULT_TILE_SIZE)
        cells = np.argwhere(analysed_tissue(project, slide, progress).share(grid) >= _MOSTLY_TISSUE)
        found = label_tiles(project.labels(slide).training_labels(), grid)
        for row, column in np.random.default_rng(0).permutation(cells)[:_MOST_PER_SLIDE].tolist():
            corpus.places.append(SlidePlace(slide, grid.tile(row, column), ""))
            corpus.labels.append(names.get(found.values[row, column]))
            corpus.groups.append((slide.key, found.regions[row, column]))
    if not corpus.places:
        raise WsitxError(f"{name} has no tissue to learn from. Add slides to it.")
    return corpus
