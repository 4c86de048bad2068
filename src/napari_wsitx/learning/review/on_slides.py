"""Finding what to review on slides."""

import logging
from collections.abc import Collection, Sequence
from itertools import zip_longest

import numpy as np
import shapely
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from shapely import Geometry

from napari_wsitx.analysis.job import stored_blocks
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.labels.raster import burn
from napari_wsitx.labels.regions import area_of
from napari_wsitx.learning.review.advice import Advice
from napari_wsitx.learning.review.item import MOST_ITEMS, ListName, Opinion, Picture, ReviewItem
from napari_wsitx.learning.review.mask_doubts import mask_doubts
from napari_wsitx.learning.slide_source import SlideSource, SlideTiles, stable_sample
from napari_wsitx.learning.suspicion import DOUBTED, explain_blind_spots
from napari_wsitx.learning.tile_set import SlidePlace
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.project import Project
from napari_wsitx.project.trained import Segmenter
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_ENOUGH_TILES, _SMALL_TILE = 100, 64
_MOSTLY_TISSUE = 0.5
_NEIGHBOURS_NEED = 0.5  # of an unsure tile's, for them to join its item
_NEW_CANDIDATES = 600  # unlabelled tiles to encode, over all slides: ten seconds on two cores
_STORED_CANDIDATES = 10_000
_NEW_MASK_BLOCKS = 16  # to segment, over all slides: about as long


class SlideFinder:
    """Finds items on `slides`, with a classifier that learns from them and from `teachers`, and any `segmenter`."""

    def __init__(
        self,
        project: Project,
        slides: Sequence[Slide],
        teachers: Sequence[Slide] = (),
        runtime: Runtime | None = None,
        seed: int = 0,
        progress: Progress = unwatched,
        segmenter: Segmenter | None = None,
    ) -> None:
        self._runtime, self._segmenter = runtime or Runtime.choose(), segmenter
        self._by_mask: list[ReviewItem] | None = None
        size = _tile_size(project, slides, teachers, progress)
        self._project, self._seed = project, seed
        self._source = SlideSource.for_training(project, [*slides, *teachers], size, self._runtime, progress)
        self._reviewed = {each.slide.key: each for each in self._source.slides[: len(slides)]}
        self._candidates: dict[str, np.ndarray] = {}
        self._explained = False

    def find(self, which: ListName = "doubtful", progress: Progress = unwatched) -> list[ReviewItem]:
        """Refit on the labels as they are now, and list the items, most pressing first."""
        if which == "unlabelled" or not (by_mask := self._doubted_by_mask(progress)):
            return self._by_classifier(which, progress)
        try:
            by_classifier = self._by_classifier(which, progress)
        except WsitxError as error:  # labels may be too fine for tiles, and still suit a segmenter
            _log.warning(f"{error} Only the mask's doubts are listed.")
            return by_mask
        new = [item for item in by_mask if not any(_covers(other, item) for other in by_classifier)]
        return [item for pair in zip_longest(by_classifier, new) for item in pair if item]

    def _doubted_by_mask(self, progress: Progress) -> list[ReviewItem]:
        """A segmenter is not refitted, so it is asked once."""
        if self._by_mask is None:
            items, new_blocks = [], max(_NEW_MASK_BLOCKS // len(self._reviewed), 2)
            for on in self._reviewed.values() if self._segmenter else ():
                assert self._segmenter
                try:
                    items += mask_doubts(self._project, on.slide, self._segmenter, self._runtime, new_blocks, progress)
                except WsitxError as error:
                    _log.warning(f"The mask of {on.slide.path.name} was not compared. {error}")
            self._by_mask = sorted(items, key=lambda item: -shapely.area(item.area))[:MOST_ITEMS]
        return self._by_mask

    def _by_classifier(self, which: ListName, progress: Progress) -> list[ReviewItem]:
        tiles = self._source.tiles(progress)
        progress("Checking labels", 0, 0)
        advice = Advice(tiles, self._seed)
        if which == "unlabelled":
            return self._unlabelled(advice, progress)
        if not self._explained:
            explain_blind_spots(tiles, advice.verdicts)
            self._explained = True
        return self._doubtful(advice)

    def _doubtful(self, advice: Advice) -> list[ReviewItem]:
        tiles, verdicts = advice.tiles, advice.verdicts
        places = [each for each in tiles.places if isinstance(each, SlidePlace)]
        flagged = (verdicts.suspicion >= DOUBTED) & [each.slide.key in self._reviewed for each in places]
        groups: list[tuple[np.ndarray, bool]] = []
        for region in np.unique(tiles.regions[flagged]):
            members = np.flatnonzero(tiles.regions == region)
            whole = bool(flagged[members].all())
            for suggested in np.unique(verdicts.suggested[members[flagged[members]]]):
                rows = members[flagged[members] & (verdicts.suggested[members] == suggested)]
                if whole and len(rows) > len(members) / 2:
                    groups.append((rows, True))
                else:
                    groups += [(rows[part], False) for part in _touching([places[row] for row in rows])]
        # Many tiles that agree are surer than one.
        groups.sort(key=lambda group: -(verdicts.suspicion[group[0]].mean() - DOUBTED) * len(group[0]) ** 0.25)
        del groups[MOST_ITEMS:]
        opinions = advice.opinions(tiles.features, verdicts.held_out, [rows for rows, _ in groups], tiles.regions)
        items = []
        for (rows, whole), opinion in zip(groups, opinions, strict=True):
            on, given = self._reviewed[places[rows[0]].slide.key], tiles.classes[tiles.labels[rows[0]]]
            squares = shapely.union_all([shapely.box(*places[row].window.bounds) for row in rows])
            # A region that is wrong throughout takes its rim along, where no tile's middle lies.
            reach = squares.buffer(on.grid.side, join_style="mitre") if whole else squares
            suggested = tiles.classes[verdicts.suggested[rows[0]]]
            items.append(_item(on, squares, reach, given, suggested, len(rows), opinion, advice))
        return [item for item in items if item]

    def _unlabelled(self, advice: Advice, progress: Progress) -> list[ReviewItem]:
        slides = list(self._reviewed.values())
        per_slide = [self._unlabelled_cells(on, progress) for on in slides]
        features = np.concatenate([on.features(cells, progress) for on, cells in zip(slides, per_slide, strict=True)])
        cells = np.concatenate([np.insert(each, 0, number, axis=1) for number, each in enumerate(per_slide)])
        chosen, need, prediction = advice.worth_labelling(features)
        groups, taken = [], np.zeros(len(cells), bool)
        for row in chosen:
            if not taken[row]:
                near = (cells[:, 0] == cells[row, 0]) & (np.abs(cells - cells[row]).max(1) <= 1) & ~taken
                alike = near & (prediction.classes == prediction.classes[row]) & (need >= _NEIGHBOURS_NEED * need[row])
                groups.append(np.flatnonzero(alike))
                taken |= near
        items = []
        for rows, opinion in zip(groups, advice.opinions(features, prediction, groups, None), strict=True):
            on = slides[cells[rows[0], 0]]
            squares = shapely.union_all([shapely.box(*on.grid.tile(*cell).bounds) for cell in cells[rows, 1:].tolist()])
            suggested = advice.tiles.classes[prediction.classes[rows[0]]]
            items.append(_item(on, squares, squares, None, suggested, len(rows), opinion, advice))
        return [item for item in items if item]

    def _unlabelled_cells(self, on: SlideTiles, progress: Progress) -> np.ndarray:
        """Of the tiles that are mostly tissue: those that are encoded already, and a sample of the others."""
        if on.slide.key not in self._candidates:
            tissue = analysed_tissue(self._project, on.slide).share(on.grid) >= _MOSTLY_TISSUE
            cells, count = np.argwhere(tissue), len(self._reviewed)
            chosen = np.zeros_like(tissue)
            for block in stored_blocks(on.job.cache, tissue):
                progress("Reading stored tiles", 0, 0)
                chosen[*block.cells.T] = True
            stored = stable_sample(cells, np.flatnonzero(chosen[*cells.T]), _STORED_CANDIDATES // count)
            fresh = stable_sample(cells, np.arange(len(cells)), max(_NEW_CANDIDATES // count, 30))
            cells = cells[np.union1d(stored, fresh)]
            self._candidates[on.slide.key] = cells[~np.isnan(on.features(cells, progress)[:, 0])]  # less those unread
        covered = [each.geometry for each in on.store.annotations() if each.is_label] + [on.settled(None)]
        labelled = burn(covered, [1] * len(covered), on.grid.window())
        cells = self._candidates[on.slide.key]
        return cells[labelled[*cells.T] == 0]


def _tile_size(project: Project, slides: Sequence[Slide], teachers: Sequence[Slide], progress: Progress) -> int:
    """Unless one was chosen, small biopsies get small tiles: a few dozen are too few to doubt any label by."""
    if any(map(project.chosen_tile_size, slides)):
        return min(map(project.tile_size, slides))
    tiles = 0.0
    for slide in (*slides, *teachers):
        tiles += analysed_tissue(project, slide, progress).share(default_grid(slide, DEFAULT_TILE_SIZE)).sum()
        if tiles >= _ENOUGH_TILES:
            return DEFAULT_TILE_SIZE
    return _SMALL_TILE


def _item(
    on: SlideTiles,
    squares: Geometry,
    reach: Geometry,
    given: str | None,
    suggested: str,
    tiles: int,
    opinion: Opinion,
    advice: Advice,
) -> ReviewItem | None:
    """Its area is what shows as `given` within `reach`, as far as it is undecided and connected to `squares`."""
    around = reach.envelope.buffer(on.grid.side, join_style="mitre")
    showing = area_of(on.store, given, around.bounds)
    # The tips of a label that stick out would be left behind as slivers.
    tips = [
        part
        for part in shapely.get_parts(polygonal(showing - reach))
        if given and part.area < on.grid.side**2 / 2 and part.distance(around.exterior) > 1 > part.distance(reach)
    ]
    within = polygonal(
        showing & shapely.union_all([reach, *shapely.buffer(tips, 0.5)]) & shapely.box(*on.slide.frame.bounds)
    )
    within = polygonal(within - on.settled(given))
    area = shapely.MultiPolygon([part for part in shapely.get_parts(within) if (part & squares).area > 0])
    if area.is_empty:
        return None
    return ReviewItem(
        on.slide.key,
        area,
        Picture(on.slide, squares.bounds),
        given,
        suggested,
        advice.verdicts.model_id,
        tiles,
        opinion,
    )


def _covers(item: ReviewItem, other: ReviewItem) -> bool:
    return item.overlaps(other) and shapely.intersection(item.area, other.area).area > shapely.area(other.area) / 2


def _touching(places: Collection[SlidePlace]) -> list[np.ndarray]:
    """The indices of each run of neighbouring tiles."""
    windows = [each.window for each in places]
    tree = KDTree([(each.x, each.y) for each in windows])
    reach = 1.5 * windows[0].width * windows[0].step
    count, numbers = connected_components(tree.sparse_distance_matrix(tree, reach), directed=False)
    return [np.flatnonzero(numbers == number) for number in range(count)]
