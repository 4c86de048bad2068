"""A review queue, and the refits that keep it in order."""

from collections.abc import Callable

from qtpy.QtCore import QObject, Signal

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.review.item import ReviewItem
from napari_wsitx.learning.review.queue import Ledger, ReviewQueue
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.tasks import Tasks

Find = Callable[[Progress], list[ReviewItem]]
Step = Callable[[ReviewQueue], object]


class Review(QObject):
    changed = Signal()
    said = Signal(str)

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self.queue: ReviewQueue | None = None
        self._tasks = tasks
        self._refit: Find | None = None
        self._stale = False

    @property
    def busy(self) -> bool:
        return self in self._tasks.running

    @property
    def current(self) -> ReviewItem | None:
        return self.queue.current if self.queue else None

    def begin(
        self, prepare: Callable[[Progress], tuple[Ledger, Find]], then: Callable[[], None], uses_model: bool = True
    ) -> None:
        """With a model, the items are found again after each change."""
        self.end()

        def work(progress: Progress) -> tuple[ReviewQueue, Find]:
            ledger, find = prepare(progress)
            return ReviewQueue(ledger, find(progress)), find

        def ready(result: tuple[ReviewQueue, Find]) -> None:
            self.queue, self._refit = result[0], result[1] if uses_model else None
            self.queue.refresh()
            then()
            self.changed.emit()

        self._tasks.start("Checking labels", work, ready, key=self, uses_model=uses_model, lasting=True)

    def end(self) -> None:
        self._tasks.cancel(self)
        self.queue = self._refit = None
        self.changed.emit()

    def move(self, step: Step) -> None:
        """For a step that changes no label."""
        if self.queue:
            if isinstance(outcome := step(self.queue), str):
                self.said.emit(outcome)
            self.changed.emit()

    def decide(self, step: Step) -> None:
        try:
            self.move(step)
        except WsitxError as error:
            self._tasks.failed.emit(error)
        self._refit_soon()

    def labels_changed(self) -> None:
        self.decide(ReviewQueue.refresh)

    def _refit_soon(self) -> None:
        """A refit that is under way finishes first, or a quick reviewer would never get one."""
        self._stale = True
        if self._refit and not self.busy:
            self._stale = False
            self._tasks.start("Refitting", self._refit, self._reorder, key=self, lasting=True)

    def _reorder(self, items: list[ReviewItem]) -> None:
        self.move(lambda queue: queue.reorder(items))
        if self._stale:
            self._refit_soon()
