"""The keys of a review, the same on slides and in the gallery."""

from functools import partial

from napari_wsitx.learning.review.queue import ReviewQueue
from napari_wsitx.viewer.review.controller import Step


def _pick(queue: ReviewQueue, number: int) -> None:
    if number <= len(names := queue.ledger.class_names()):
        queue.relabel(names[number - 1])


DECISIONS: dict[str, Step] = {
    "K": ReviewQueue.keep,
    "R": ReviewQueue.accept,
    "Shift-R": partial(ReviewQueue.accept, whole_object=True),
    "D": ReviewQueue.exclude,
}
PICKS: dict[str, Step] = {str(number): partial(_pick, number=number) for number in range(1, 10)}
MOVES: dict[str, Step] = {"N": ReviewQueue.skip, "Shift-N": partial(ReviewQueue.skip, by=-1)}
HISTORY: dict[str, Step] = {"Control-Z": ReviewQueue.undo, "Control-Shift-Z": ReviewQueue.redo}
