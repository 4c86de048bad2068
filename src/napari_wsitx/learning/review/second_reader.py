"""Comparing a second reader's annotations with the project's labels."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from shapely import Geometry

from napari_wsitx.analysis.tissue import tissue_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels import formats
from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.labels.exchange.document import Source
from napari_wsitx.labels.raster import burn
from napari_wsitx.labels.regions import class_areas
from napari_wsitx.learning.review.item import Picture, ReviewItem
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.slides.grid import DEFAULT_MPP
from napari_wsitx.slides.slide import Slide

_THINNEST_MICRONS = 10  # no two hands draw the same line, and narrower differences are only that


@dataclass(frozen=True)
class Agreement:
    dice: float
    kappa: float
    """Cohen's, for the class against all else, over the tissue and whatever either reader labelled."""


class SecondReader:
    """The file is only read: it does not join the labels."""

    def __init__(self, project: Project, slide: Slide, file: StrPath) -> None:
        self._project, self._slide = project, slide
        self._first = class_areas(project.labels(slide).annotations())
        ours = {name.casefold(): name for name in self._first}
        theirs = [
            replace(
                each,
                row=number,
                tissue_class=replace(c, name=c.name if c.name in self._first else ours.get(c.name.casefold(), c.name)),
            )
            for number, each in enumerate(formats.read(Source(Path(file), slide.frame)))
            if (c := each.tissue_class)
        ]
        digest = hashlib.sha256("".join(each.digest for each in theirs).encode()).hexdigest()[:8]
        self.source = f"{Path(file).name} ({digest})"
        """Names this reading in the log. Two readers' files are often named alike."""
        frame = shapely.box(*slide.frame.bounds)
        self._second = {
            name: polygonal(area & frame) for name, area in class_areas(theirs).items() if (area & frame).area
        }
        self._first = {name: polygonal(area & frame) for name, area in self._first.items() if (area & frame).area}
        if not self._first:
            raise WsitxError(f"{slide.path.name} has no labels to compare with. Import the first reader's file.")
        if not self._second:
            raise WsitxError(f"{file} has no classified areas on {slide.path.name}. Check that it is for this slide.")

    def agreement(self) -> dict[str, Agreement]:
        tissue, labelled = tissue_of(self._project, self._slide), self._labelled[0] | self._labelled[1]
        bare = tissue.cells & (burn([labelled], [1], tissue.window) == 0)
        total = labelled.area + np.count_nonzero(bare) * tissue.window.step**2
        scores = {}
        for name in self._first | self._second:
            first, second = (areas.get(name, shapely.Polygon()) for areas in (self._first, self._second))
            a, b, both = first.area / total, second.area / total, (first & second).area / total
            by_chance = a + b - 2 * a * b  # the disagreement
            scores[name] = Agreement(2 * both / (a + b), 1 - (a + b - 2 * both) / by_chance if by_chance else 1.0)
        return scores

    def disagreements(self) -> list[ReviewItem]:
        """Largest first. Accepting one takes the second reader's word there, which may be no label."""
        first, second = self._labelled
        ours = [*self._first.items(), (None, polygonal(second - first))]
        theirs = [*self._second.items(), (None, polygonal(first - second))]
        radius = _THINNEST_MICRONS / (self._slide.mpp or DEFAULT_MPP) / 2
        items = [
            ReviewItem(self._slide.key, part, Picture(self._slide, part.bounds), given, suggested, self.source)
            for given, our_area in ours
            for suggested, their_area in theirs
            if given != suggested
            for part in shapely.get_parts(polygonal(our_area & their_area))
            if not part.buffer(-radius).is_empty
        ]
        return sorted(items, key=lambda item: -shapely.area(item.area))

    @cached_property
    def _labelled(self) -> tuple[Geometry, Geometry]:
        return shapely.union_all(list(self._first.values())), shapely.union_all(list(self._second.values()))


def compare_labels(
    slide: Slide | StrPath, file: StrPath, *, project: Project | StrPath | None = None
) -> dict[str, Agreement]:
    """Each class's Dice and kappa between the slide's labels and the annotations in `file`."""
    project = as_project(project)
    return SecondReader(project, project.add(slide), file).agreement()
