"""What a model says about the tiles under review, whether they lie on slides or in files."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.learning.review.item import Opinion, Picture
from napari_wsitx.learning.suspicion import DOUBTED, judge
from napari_wsitx.learning.tile_set import Place, SlidePlace, TileSet
from napari_wsitx.models.heads.head import Prediction

WORTH_LABELLING = 30
_SIMILAR = 3
_CLASSES_SHOWN = 8
_COMPARED_PER_CLASS = 500
_UNFAMILIAR_NEED = 0.5  # as much as a toss-up between two classes


class Advice:
    def __init__(self, tiles: TileSet, seed: int) -> None:
        self.tiles = tiles
        self.verdicts = judge(tiles, seed)

    def opinions(
        self, features: np.ndarray, prediction: Prediction, groups: Sequence[np.ndarray], regions: np.ndarray | None
    ) -> list[Opinion]:
        """One for each group of rows. Examples never come from a group's own region, if `regions` are given."""
        if not groups:
            return []
        queries = self._directions(np.stack([features[rows].mean(0, dtype=np.float32) for rows in groups]))
        own = np.array([-1 if regions is None else regions[rows[0]] for rows in groups])
        nearest = [self._nearest(queries, own, label) for label in range(len(self.tiles.classes))]
        opinions = []
        for number, rows in enumerate(groups):
            part, names = prediction[rows], self.tiles.classes
            probabilities = part.probabilities.mean(0)
            likely = np.argsort(-probabilities)[:_CLASSES_SHOWN]
            similar = {
                names[label]: [picture_of(self.tiles.places[row]) for row in nearest[label][number]] for label in likely
            }
            unfamiliar = bool(part.unfamiliar.mean() > 0.5)
            by_name = dict(zip(names, probabilities.tolist(), strict=True))
            opinions.append(
                Opinion(
                    by_name,
                    float(part.aleatoric.mean()),
                    float(part.epistemic.mean()),
                    unfamiliar,
                    float(self.verdicts.model.least_familiar),
                    similar,
                )
            )
        return opinions

    def worth_labelling(self, features: np.ndarray) -> tuple[list[int], np.ndarray, Prediction]:
        """Rows that the model is unsure of and that are unlike each other, best first; how unsure it is of each
        row; and its prediction.
        """
        prediction = self.verdicts.model.predict(features)
        need = np.maximum(1 - prediction.aleatoric, _UNFAMILIAR_NEED * prediction.unfamiliar)
        directions, novelty, chosen = self._directions(features), np.ones(len(features)), list[int]()
        for _ in range(min(WORTH_LABELLING, len(features))):
            chosen.append(best := int(np.argmax(need * novelty)))
            novelty = np.minimum(novelty, (1 - directions @ directions[best]).numpy().clip(min=0) ** 2)
            novelty[chosen] = -1
        return chosen, need, prediction

    def _nearest(self, queries: Tensor, own_regions: np.ndarray, label: int) -> list[list[int]]:
        rows = np.flatnonzero((self.tiles.labels == label) & (self.verdicts.suspicion < DOUBTED))
        rows = rows[:: len(rows) // _COMPARED_PER_CLASS + 1]
        similarity = (queries @ self._directions(self.tiles.features[rows]).T).numpy()
        similarity[own_regions[:, None] == self.tiles.regions[rows]] = -np.inf
        best = np.argsort(-similarity, axis=1)[:, :_SIMILAR]
        return [rows[order[np.isfinite(row[order])]].tolist() for row, order in zip(similarity, best, strict=True)]

    def _directions(self, features: np.ndarray) -> Tensor:
        return nn.functional.normalize(self.verdicts.model.standardized(torch.tensor(features).float()))


def picture_of(place: Place) -> Picture:
    return Picture(place.slide, place.window.bounds) if isinstance(place, SlidePlace) else Picture(place.file)
