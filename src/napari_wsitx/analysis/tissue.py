"""Where on a slide models run: the tissue that was found, as the user has corrected and limited it."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached

from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.raster import burn, burn_touched
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.project import Project
from napari_wsitx.project.scope import Reach
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.slide import Slide
from napari_wsitx.slides.tissue import TissueMask, find_tissue, mask_window

_GLASS, _TISSUE = 1, 2


def tissue_of(project: Project, slide: Slide, progress: Progress = unwatched) -> TissueMask:
    """With the user's corrections, on the whole slide."""
    return tissue_in(project.cache_folder, slide, replace(project.scope(slide).reach(), region=None), progress)


def analysed_tissue(project: Project, slide: Slide, progress: Progress = unwatched) -> TissueMask:
    """The part of it within the region drawn on the slide."""
    return tissue_in(project.cache_folder, slide, project.scope(slide).reach(), progress)


def tissue_in(cache_folder: Path, slide: Slide, reach: Reach, progress: Progress = unwatched) -> TissueMask:
    found = _found(cache_folder / slide.key, slide, progress)
    cells = found.cells
    if reach.corrections:
        areas, are_tissue = zip(*reach.corrections, strict=True)
        stated = burn(areas, [_TISSUE if each else _GLASS for each in are_tissue], found.window)
        cells = np.where(stated, stated == _TISSUE, cells)
    if reach.region is not None:
        cells = cells & (burn_touched([reach.region], [1], found.window) > 0)
    return TissueMask(found.window, cells)


@cached(LRUCache(1), key=lambda folder, slide, progress: (folder, slide), lock=threading.Lock())
def _found(folder: Path, slide: Slide, progress: Progress) -> TissueMask:
    window, mask = mask_window(slide), None
    whole = TileGrid(rows=1, columns=1, side=max(slide.width, slide.height), size=max(window.shape))
    with suppress(WsitxError):  # a read-only project does without its cache
        cache = TileCache.open(
            folder,
            "tissue",
            {"mpp": slide.mpp, "fingerprint": slide.get_fingerprint()},
            whole,
            1,
            window.width * window.height,
            "float16",
        )
        if not np.isnan((stored := cache.read((0, 0)))[0, 0, 0]):
            return TissueMask(window, stored.reshape(window.shape).view(np.uint16) != 0)
        mask = find_tissue(slide, progress)
        cache.write((0, 0), mask.cells.reshape(stored.shape).astype(np.float16))
    return mask or find_tissue(slide, progress)
