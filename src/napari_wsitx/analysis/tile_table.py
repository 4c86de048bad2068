"""The table of a slide's tiles. It holds arrays, and makes each row as it is written."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_wsitx.analysis.columns import prediction_header, prediction_rows
from napari_wsitx.analysis.evidence import Verdict
from napari_wsitx.models.heads.head import Prediction
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.tissue import TissueMask


class TileTable:
    """`classes` are the classifier's, if there is one."""

    def __init__(self, grid: TileGrid, tissue: TissueMask, classes: Sequence[str]) -> None:
        self._side, self._classes, self._wanted = grid.side, classes, tissue.tiles(grid)
        self._positions = np.flatnonzero(self._wanted)
        self._share, count = tissue.share(grid)[self._wanted], len(self._positions)
        self._rarity, self.unread = np.zeros(count, np.float32), np.zeros(count, bool)
        numbers = np.zeros((count, len(classes)), np.float32), np.zeros(count, int), np.zeros(count, np.float32)
        self._prediction = Prediction(*numbers, np.zeros(count, bool))
        self._evidence: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._positions)

    def add_prediction(self, cells: np.ndarray, prediction: Prediction) -> None:
        for name, values in vars(prediction).items():
            getattr(self._prediction, name)[self._rows_of(cells)] = values

    def finish(self, rarity: np.ndarray, unread: np.ndarray) -> None:
        """Both are on the grid."""
        self._rarity, self.unread = rarity[self._wanted], unread[self._wanted]

    def add_evidence(self, verdict: Verdict | None) -> None:
        self._evidence = np.full((len(self), 2), np.nan)
        if verdict:
            self._evidence[self._rows_of(verdict.cells)] = np.column_stack([verdict.evidence, verdict.certainty])

    @property
    def header(self) -> list[str]:
        evidence = [] if self._evidence is None else ["evidence", "certainty"]
        return ["x", "y", "size", "tissue", "rarity", *self._predicted_columns, "unread", *evidence]

    def rows(self) -> Iterator[list[object]]:
        predictions = prediction_rows(self._prediction, self._classes) if self._classes else None
        for number, position in enumerate(self._positions):
            row, column = divmod(int(position), self._wanted.shape[1])
            found = [self._rarity[number], *(next(predictions) if predictions else ())]
            evidence = [] if self._evidence is None else self._evidence[number].round(6).tolist()
            if unread := int(self.unread[number]):
                found = [None] * len(found)
            known = (None if np.isnan(each) else each for each in evidence)
            yield [column * self._side, row * self._side, self._side, self._share[number], *found, unread, *known]

    @property
    def _predicted_columns(self) -> list[str]:
        return prediction_header(self._classes) if self._classes else []

    def _rows_of(self, cells: np.ndarray) -> np.ndarray:
        return self._positions.searchsorted(cells @ (self._wanted.shape[1], 1))
