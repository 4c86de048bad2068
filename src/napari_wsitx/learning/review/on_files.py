"""Reviewing a folder or table of tiles, with no slide."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_wsitx.labels.decisions import Decision
from napari_wsitx.learning.data import list_items, write_items
from napari_wsitx.learning.file_source import FileSource, corrected, decisions_on
from napari_wsitx.learning.review.advice import Advice
from napari_wsitx.learning.review.item import MOST_ITEMS, ListName, Picture, ReviewItem
from napari_wsitx.learning.suspicion import DOUBTED, explain_blind_spots
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.outputs import check_replaceable, staged
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE


class FileReview:
    """Both finds the items and keeps the decisions, which go to the project. The data set is never changed."""

    def __init__(
        self,
        project: Project,
        data: StrPath,
        runtime: Runtime | None = None,
        seed: int = 0,
        progress: Progress = unwatched,
    ) -> None:
        self.data, self._seed = Path(data), seed
        self._items = list_items(self.data)
        self._decisions = project.file_decisions(data)
        self._source = FileSource(
            project, self.data, self._items, DEFAULT_TILE_SIZE, None, runtime or Runtime.choose(), progress
        )
        self._explained = False

    def find(self, which: ListName = "doubtful", progress: Progress = unwatched) -> list[ReviewItem]:
        """Refit on the labels as corrected so far, and list the items, most pressing first."""
        progress("Checking labels", 0, 0)
        decided = self._decided()
        labels = [
            item.label if each is None else None if each.action == "exclude" else each.chosen
            for item, each in zip(self._items, decided, strict=True)
        ]
        advice = Advice(self._source.tiles(labels, [each is not None for each in decided]), self._seed)
        tiles, verdicts = advice.tiles, advice.verdicts
        if which == "doubtful":
            if not self._explained:
                explain_blind_spots(tiles, verdicts)
                self._explained = True
            pool = [index for index, label in enumerate(labels) if label is not None]
            order = np.argsort(-verdicts.suspicion, kind="stable")[:MOST_ITEMS]
            rows = order[verdicts.suspicion[order] >= DOUBTED].tolist()
            features, prediction, suggested, regions = (
                tiles.features,
                verdicts.held_out,
                verdicts.suggested,
                tiles.regions,
            )
        else:
            pool = [index for index, label in enumerate(labels) if label is None and decided[index] is None]
            rows, _, prediction = advice.worth_labelling(features := self._source.features[pool])
            suggested, regions = prediction.classes, None
        opinions = advice.opinions(features, prediction, [np.array([row]) for row in rows], regions)
        found = ((self._items[pool[row]], tiles.classes[suggested[row]]) for row in rows)
        return [
            ReviewItem(item.name, None, Picture(item.file), item.label, name, verdicts.model_id, 1, opinion)
            for (item, name), opinion in zip(found, opinions, strict=True)
        ]

    def still_open(self, items: Sequence[ReviewItem]) -> list[ReviewItem]:
        decided = {item.name for item, decision in zip(self._items, self._decided(), strict=True) if decision}
        return [item for item in items if item.place not in decided]

    def decide(self, item: ReviewItem, decision: Decision, whole_object: bool) -> None:
        self._decisions.record(item.place, decision)

    def undo(self) -> str | None:
        return self._decisions.undo()

    def redo(self) -> None:
        self._decisions.redo()

    def class_names(self) -> list[str]:
        return sorted({item.label for item in self._items if item.label})

    def export(self, path: StrPath, *, overwrite: bool = False) -> int:
        """Write the data set as a CSV with the corrected labels. Returns how many excluded tiles it leaves out."""
        inputs = [self.data, *(item.file for item in self._items)]
        check_replaceable(Path(path), lambda target: overwrite and target.is_file(), inputs)
        rows = [(item, item.label) for item, _ in corrected(self._items, self._decided())]
        with staged(Path(path)) as partial:
            write_items(partial, rows, like=self._items[0])
        return len(self._items) - len(rows)

    def _decided(self) -> list[Decision | None]:
        return decisions_on(self._items, self._decisions)
