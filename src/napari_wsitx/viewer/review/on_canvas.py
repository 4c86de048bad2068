"""Review on slides: flying to each item, from slide to slide if need be, and outlining it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from napari.layers import Shapes

from napari_wsitx.analysis.slide_facts import remember_open_items
from napari_wsitx.frame import Window
from napari_wsitx.learning.review.item import ListName, ReviewItem
from napari_wsitx.learning.review.queue import Ledger
from napari_wsitx.learning.review.second_reader import Agreement, SecondReader
from napari_wsitx.learning.review.slide_ledger import SlideLedger
from napari_wsitx.progress import Progress
from napari_wsitx.project.slide_list import comparable
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.review import steps
from napari_wsitx.viewer.review.controller import Find, Review, Step

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session
    from napari_wsitx.viewer.workspace import Workspace

_LEAST_CONTEXT = 250  # microns across the view
_MOST_OUTLINES = 200


class CanvasReview:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace, self._viewer = workspace, workspace.viewer
        self.review = Review(workspace.tasks)
        self.agreement: dict[str, Agreement] = {}
        self.outline: Shapes | None = None
        self.shown: ReviewItem | None = None
        self._counted: list[str] = []
        """The slides whose doubted labels are in the queue."""
        self._counts: dict[str, int] = {}
        self.review.changed.connect(self._remember_counts)
        self.review.changed.connect(workspace.changed)
        self.review.said.connect(workspace.tell)
        for key, action in self._actions(steps.DECISIONS).items():
            self._viewer.bind_key(key, self._on_key(action), overwrite=True)

    def find(
        self, session: "Session", which: ListName = "doubtful", keys: Collection[str] = (), fly: bool = True
    ) -> None:
        """On the open slide, and those with these `keys`."""
        project, compute = session.project, session.compute
        load_segmenter = session.models.segmenter_loader() if "segmenter" in session.models.chosen else lambda: None
        counted: list[str] = []

        def prepare(progress: Progress) -> tuple[Ledger, Find]:
            from napari_wsitx.learning.review.on_slides import SlideFinder

            slides, teachers = [session.slide], session.training.other_slides()
            if keys:
                records = project.labelled_slides() if which == "doubtful" else project.slides()
                wanted = set(keys) - {session.slide.key}
                others = (each for each in records if each.key in wanted)
                slides, teachers = comparable(session.slide, others, project.reopen), []
            finder = SlideFinder(project, slides, teachers, compute.runtime(), compute.seed, progress, load_segmenter())
            counted.extend(slide.key for slide in slides if which == "doubtful")
            return SlideLedger(project, slides), partial(finder.find, which)

        self._begin(prepare, lambda: self.show() if fly and self._workspace.session is session else None)
        self._counted = counted

    def compare(self, session: "Session", file: Path) -> None:
        agreement: dict[str, Agreement] = {}

        def prepare(progress: Progress) -> tuple[Ledger, Find]:
            reader = SecondReader(session.project, session.slide, file)
            agreement.update(reader.agreement())
            return SlideLedger(session.project, [session.slide], reader.source), lambda progress: reader.disagreements()

        def ready() -> None:
            self.agreement = agreement
            if self._workspace.session is session:
                self.show()

        self._begin(prepare, ready, uses_model=False)

    def end(self) -> None:
        self.agreement, self._counted, self._counts = {}, [], {}
        self.hide()
        self.review.end()

    def move(self, step: Step) -> None:
        if self.shown is self.review.current:
            self.review.move(step)
        self.show()

    def select(self, item: ReviewItem) -> None:
        self.review.move(lambda queue: queue.select(item))
        self.show()

    def decide(self, step: Step) -> None:
        """A decision is only ever about the item that is on the screen. If that is not the current one, show it."""
        item, session = self.review.current, self._workspace.session
        if item and session and self.shown is item and shapely.box(*session.view).contains(shapely.envelope(item.area)):
            self.history(step)
        else:
            self.show()

    def history(self, step: Step) -> None:
        self._workspace.tell("")
        self.review.decide(step)
        if session := self._workspace.session:
            session.redraw_labels()
        self.show()

    def show(self) -> None:
        item, session = self.review.current, self._workspace.session
        if item is None:
            self.shown = None
            if self.outline is not None:  # it stays, for its undo key
                self.outline.data = []
        elif session and session.slide.key == item.place:
            self._fly(session, item)
        else:  # not from within a key press, as the layer that got it is about to go
            self._workspace.later(partial(self._open_and_fly, item))
        self._workspace.changed.emit()

    def hide(self) -> None:
        outline, self.outline, self.shown = self.outline, None, None
        if outline is not None:
            if session := self._workspace.session:
                session.restyle_labels()
            self._workspace.later(lambda: outline in self._viewer.layers and self._viewer.layers.remove(outline))

    def _remember_counts(self) -> None:
        if (queue := self.review.queue) is None:
            return
        project, session, counts = (
            self._workspace.project,
            self._workspace.session,
            Counter(item.place for item in queue.items),
        )
        for record in project.slides() if self._counted else ():
            is_news = counts[record.key] != self._counts.get(record.key) or (
                session and session.slide.key == record.key
            )
            if record.key in self._counted and is_news:
                self._counts[record.key] = counts[record.key]
                remember_open_items(project, record, counts[record.key])

    def _begin(
        self, prepare: Callable[[Progress], tuple[Ledger, Find]], then: Callable[[], None], uses_model: bool = True
    ) -> None:
        self.end()
        self.review.begin(prepare, then, uses_model)

    def _open_and_fly(self, item: ReviewItem) -> None:
        if item is self.review.current and item is not self.shown:
            assert isinstance(item.picture.source, Slide)
            self._fly(self._workspace.open(item.picture.source), item)

    def _fly(self, session: "Session", item: ReviewItem) -> None:
        session.show_labels()
        if self.outline is None:
            self.outline = self._viewer.add_layer(
                Shapes(ndim=2, name="review", **session.placement.of(Window(0, 0, 1, 1)))
            )
            session.stack.show_only(None)
            for key, action in self._actions(steps.DECISIONS | steps.PICKS, steps.HISTORY).items():
                self.outline.bind_key(key, self._on_key(action), overwrite=True)
        self._viewer.layers.selection.active = self.outline
        napari_internals.canvas_widget(self._viewer).setFocus()
        self.shown = item
        left, top, right, bottom = shapely.bounds(item.area)
        reach = max(right - left, bottom - top, _LEAST_CONTEXT / session.placement.pixel / 2)
        session.placement.look_at(
            self._viewer, shapely.Point((left + right) / 2, (top + bottom) / 2).buffer(reach).bounds
        )
        width = 3 * session.placement.screen_pixel(self._viewer)
        rings = sorted(
            shapely.get_rings(shapely.get_parts(shapely.simplify(item.area, width / 6))), key=lambda ring: -ring.length
        )
        self.outline.data = []
        self.outline.add_paths(
            [np.array(ring.coords)[:, ::-1] - 0.5 for ring in rings[:_MOST_OUTLINES]],
            edge_color="cyan",
            edge_width=width,
        )
        self.outline.editable = False

    def _on_key(self, action: Callable[[], None]) -> Callable[[object], Iterator[None]]:
        """A generator, since napari repeats any other binding while its key is held."""

        def pressed(viewer_or_layer: object) -> Iterator[None]:
            if self.outline is not None:
                action()
            yield

        return pressed

    def _actions(
        self, decisions: dict[str, Step], history: dict[str, Step] | None = None
    ) -> dict[str, Callable[[], None]]:
        kinds = (self.decide, decisions), (self.move, steps.MOVES), (self.history, history or {})
        return {key: partial(run, step) for run, keyed in kinds for key, step in keyed.items()}
