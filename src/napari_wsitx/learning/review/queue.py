"""The order of a review."""

from collections.abc import Sequence
from typing import Protocol

from napari_wsitx.labels.decisions import Action, Decision
from napari_wsitx.learning.review.item import ReviewItem


class Ledger(Protocol):
    """Where decisions go. Whether an item is open is read from there, so undo reopens it and a restart does not."""

    def still_open(self, items: Sequence[ReviewItem]) -> list[ReviewItem]: ...

    def decide(self, item: ReviewItem, decision: Decision, whole_object: bool) -> None: ...

    def undo(self) -> str | None:
        """Take back the last decision, and say which that was."""

    def redo(self) -> None: ...

    def class_names(self) -> list[str]: ...


class ReviewQueue:
    def __init__(self, ledger: Ledger, items: Sequence[ReviewItem]) -> None:
        self.ledger = ledger
        self.items: list[ReviewItem] = []
        """Those that are open, as of the last `refresh`."""
        self.current: ReviewItem | None = None
        self._all = list(items)
        self._seen: set[ReviewItem] = set()
        self._listed: set[ReviewItem] = set()
        self.refresh()

    def refresh(self) -> None:
        """Catch up with the ledger. An item that has reopened becomes the current one."""
        before, self.items = set(self.items), self.ledger.still_open(self._all)
        was_listed, self._listed = self._listed, set(self._all)
        if reopened := [item for item in self.items if item in was_listed and item not in before]:
            self.select(reopened[-1])
        elif self.current not in self.items:
            position = self._all.index(self.current) if self.current in self._all else 0
            ahead = set(self._all[position:])
            self.select(next((item for item in self.items if item in ahead), self.items[0] if self.items else None))

    def reorder(self, items: Sequence[ReviewItem]) -> None:
        """Take a refitted model's list. What the reviewer has seen stays, so the item in view does not move."""
        seen = [item for item in self._all if item in self._seen]
        self._all = seen + [item for item in items if not any(item.overlaps(other) for other in seen)]
        self.refresh()

    def select(self, item: ReviewItem | None) -> None:
        self.current = item
        if item:
            self._seen.add(item)

    def skip(self, by: int = 1) -> None:
        if self.current:
            self.select(self.items[(self.items.index(self.current) + by) % len(self.items)])

    def keep(self) -> None:
        if self.current:
            self._decide("keep", self.current.given)

    def accept(self, *, whole_object: bool = False) -> None:
        """Take the suggestion: for the area that the item shows, or for all that is connected to it."""
        if self.current:
            self.relabel(self.current.suggested, whole_object=whole_object)

    def relabel(self, name: str | None, *, whole_object: bool = False) -> None:
        if self.current:
            self._decide("keep" if name == self.current.given else "relabel", name, whole_object)

    def exclude(self) -> None:
        """Leave the label as it is, but train nothing on it."""
        if self.current:
            self._decide("exclude" if self.current.given else "keep", self.current.given)

    def undo(self) -> str:
        undone = self.ledger.undo()
        self.refresh()
        return f"Took back: {undone}." if undone else "The last change, if any, was no review decision."

    def redo(self) -> None:
        self.ledger.redo()
        self.refresh()

    def _decide(self, action: Action, chosen: str | None, whole_object: bool = False) -> None:
        item = self.current
        assert item
        self.ledger.decide(item, Decision(action, item.given, chosen, item.suggested, item.source), whole_object)
        self.refresh()
