"""Decisions about places on slides."""

from collections.abc import Sequence

import shapely
from shapely import Geometry

from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.labels.regions import area_of, whole_region
from napari_wsitx.labels.store import LabelStore
from napari_wsitx.learning.review.item import ReviewItem
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide

_OPEN_SHARE = 0.5  # of an item that must be as it was found, and undecided


class SlideLedger:
    def __init__(self, project: Project, slides: Sequence[Slide], source: str | None = None) -> None:
        """With a `source`, only decisions about what it raised close an item."""
        self._source = source
        self._project = project
        self._names = {slide.key: slide.path.name for slide in slides}
        self._stores = {slide.key: project.labels(slide) for slide in slides}
        self._revisions: dict[str, set[int]] = {}
        self._open: dict[ReviewItem, bool] = {}
        self._undone: list[LabelStore] = []

    def still_open(self, items: Sequence[ReviewItem]) -> list[ReviewItem]:
        """Only items near an edit are looked at again, as this runs after every stroke."""
        changed, settled = {}, dict[tuple[str, str | None], Geometry]()
        for key, store in self._stores.items():
            revision = set(store.journal.edits_in_effect())
            changed[key] = store.journal.places_of(revision ^ self._revisions.get(key, revision))
            self._revisions[key] = revision
        known, self._open = self._open, {}
        for item in items:
            if item in known and not shapely.intersects(item.area, changed[item.place]).any():
                self._open[item] = known[item]
                continue
            if (where := (item.place, item.given)) not in settled:
                settled[where] = self._stores[item.place].decisions.settled(item.given, self._source)
            self._open[item] = (self._as_found(item) - settled[where]).area > _OPEN_SHARE * shapely.area(item.area)
        return [item for item in items if self._open[item]]

    def decide(self, item: ReviewItem, decision: Decision, whole_object: bool) -> None:
        store, area = self._stores[item.place], self._as_found(item)
        store.decide(whole_region(store, item.given, area) if whole_object and item.given else area, decision)

    def undo(self) -> str | None:
        """The latest edit on any slide, if it is a review decision. Others are undone where they can be seen."""
        key = max(self._stores, key=lambda key: self._stores[key].journal.last_own_edit())
        store = self._stores[key]
        if not store.decisions.made_in(store.journal.last_own_edit()):
            return None
        self._undone.append(store)
        return f"{store.undo()} on {self._names[key]}"

    def redo(self) -> None:
        if self._undone:
            self._undone.pop().redo()

    def class_names(self) -> list[str]:
        return [each.name for each in self._project.classes.all()]

    def _as_found(self, item: ReviewItem) -> Geometry:
        """Leaves out what the user has painted or erased since."""
        assert item.area
        return polygonal(area_of(self._stores[item.place], item.given, item.area.bounds) & item.area)
