"""Where the work on a slide stands, for the project's table. None of it runs a model."""

from dataclasses import dataclass

import numpy as np

from napari_wsitx.analysis.slide_scores import remembered_score
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import ENCODING
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.labels.areas import area_by_class
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.cards import Card
from napari_wsitx.project.memos import Memos
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.slides.slide import Slide

THUMBNAIL_SIDE = 64


@dataclass(frozen=True)
class SlideFacts:
    labelled_area: float
    """In square pixels."""
    open_items: int | None
    """Doubted labels, if the slide has been reviewed since they last changed."""
    thumbnail: np.ndarray | None = None
    analysed: float = 0
    """The share of its tissue that is encoded."""
    score: list[float] | None = None
    problem: str | None = None


def facts_of(project: Project, record: SlideRecord, slide_model: Card | None) -> SlideFacts:
    store, memos = project.labels(record), Memos(project.cache_folder, record.key)
    version = store.journal.version()
    if (area := memos.read("area", version)) is None:
        memos.write("area", version, area := sum(area_by_class(store.annotations(), record.frame).values()))
    open_items = memos.read("review", version)
    try:
        slide = project.reopen(record)
        reach = project.scope(slide).reach()
        score = remembered_score(project.cache_folder, slide, reach, slide_model) if slide_model else None
        return SlideFacts(area, open_items, _thumbnail(slide), _analysed(project, slide), score)
    except WsitxError as error:
        return SlideFacts(area, open_items, problem=str(error))


def remember_open_items(project: Project, record: SlideRecord, count: int) -> None:
    Memos(project.cache_folder, record.key).write("review", project.labels(record).journal.version(), count)


def _thumbnail(slide: Slide) -> np.ndarray:
    return slide.picture(Window.covering(slide.frame.bounds, max(slide.width, slide.height) / THUMBNAIL_SIDE))


def _analysed(project: Project, slide: Slide) -> float:
    """Of the fullest encoding. Coarser ones serve only to rank regions, and are done at once."""
    if not (caches := list(TileCache.all_in(project.cache_folder, slide, ENCODING))):
        return 0
    count, fullest = max(((each.tile_count(), each) for each in caches), key=lambda pair: pair[0])
    return min(count / max(int(analysed_tissue(project, slide).tiles(fullest.grid).sum()), 1), 1)
