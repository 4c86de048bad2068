"""Where a segmenter confidently disagrees with the labels."""

import logging
from collections import defaultdict

import numpy as np
import shapely
from scipy import ndimage

from napari_wsitx.analysis.job import Block, TileJob
from napari_wsitx.analysis.jobs import segmentation_job
from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import geometries, polygonal
from napari_wsitx.labels.raster import LabelIndex, burn_touched, render
from napari_wsitx.labels.tracing import outlines
from napari_wsitx.learning.review.item import MOST_ITEMS, Picture, ReviewItem
from napari_wsitx.learning.slide_source import stable_sample
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import Segmenter
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_CONFIDENT = 0.9
_DEPTH = 8  # pixels inside the model's own area. Nearer its edge, the two only draw the line differently.
_LEAST_PIXELS = 100


def mask_doubts(
    project: Project, slide: Slide, segmenter: Segmenter, runtime: Runtime, new_blocks: int, progress: Progress
) -> list[ReviewItem]:
    """Largest first. It uses all of the mask that is stored, and computes at most `new_blocks` more."""
    card, index = segmenter.card, LabelIndex(project.labels(slide).training_labels())
    job = segmentation_job(project.cache_folder, slide, segmenter, runtime)
    rows = np.full(2**16, -1)  # from the labels' values to the model's classes
    for each in project.classes.all():
        rows[each.value] = card.classes.index(each.name) if each.name in card.classes else -1
    pieces = defaultdict(list)
    for block in job.run(_labelled_tiles(job, index, new_blocks), progress):
        window, found, confidence = _picture(job, block)
        given = rows[render(index.near(window), window)]
        for pair, area, sureness in _disagreements(given, found, confidence, window):
            pieces[pair].append((area, sureness))
    items = []
    for (given_row, found_row), own in pieces.items():
        areas, sureness = zip(*own, strict=True)
        tree = shapely.STRtree(areas)
        for part in shapely.get_parts(polygonal(shapely.union_all(areas) & shapely.box(*slide.frame.bounds))):
            mean = float(np.take(sureness, tree.query(part, predicate="intersects")).mean())
            names = card.classes[given_row], card.classes[found_row]
            items.append(
                ReviewItem(slide.key, part, Picture(slide, part.bounds), *names, card.id, mask_confidence=mean)
            )
    return sorted(items, key=lambda item: -shapely.area(item.area))[:MOST_ITEMS]


def _labelled_tiles(job: TileJob, index: LabelIndex, new_blocks: int) -> np.ndarray:
    wanted = burn_touched(geometries(index.labels), [1] * len(index.labels), job.grid.window()) > 0
    cells, stored = np.argwhere(wanted), set(job.cache.stored_blocks())
    blocks, spread = np.unique(cells // job.cache.block, axis=0, return_inverse=True)
    chosen = np.array([tuple(each) in stored for each in blocks.tolist()], bool)
    chosen[stable_sample(blocks, np.flatnonzero(~chosen), new_blocks)] = True
    if not chosen.all():
        _log.warning(
            f"The mask was compared with {chosen.mean():.0%} of the labels on {job.slide.path.name}. "
            "For the rest, let it fill in first."
        )
    wanted[*cells[~chosen[spread]].T] = False
    return wanted


def _picture(job: TileJob, block: Block) -> tuple[Window, np.ndarray, np.ndarray]:
    size, count = job.grid.size, job.cache.block
    found, confidence = (block.picture(each, 0) for each in block.values.reshape(-1, 2, size, size).swapaxes(0, 1))
    top, left = np.multiply(block.index, count * job.grid.side).tolist()
    return Window(left, top, count * size, count * size, job.grid.side / size), found.astype(np.int16), confidence


def _disagreements(
    given: np.ndarray, found: np.ndarray, confidence: np.ndarray, window: Window
) -> list[tuple[tuple[int, int], shapely.Geometry, float]]:
    sure, results = confidence >= _CONFIDENT, []
    differs = sure & (given >= 0) & (given != found)
    for row in np.unique(found[differs]).tolist():
        deep = ndimage.minimum_filter(sure & (found == row), 2 * _DEPTH + 1)
        for own in np.unique(given[differs & deep]).tolist():
            numbers, _ = ndimage.label(differs & (found == row) & (given == own))
            kept = np.bincount(numbers[deep], minlength=numbers.max() + 1) >= _LEAST_PIXELS
            kept[0] = False
            means = ndimage.mean(confidence.astype(np.float32), numbers, np.arange(len(kept)))
            results += [
                ((own, row), area, means[number]) for number, area in outlines(numbers * kept[numbers], window).items()
            ]
    return results
