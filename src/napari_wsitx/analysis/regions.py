"""Choosing a short, varied list of regions from scored places."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_wsitx.frame import Bounds, Frame

REGIONS = 10
_MOST_LOOKED_AT = 150
_WORTH_LISTING = 0.2  # of the best score
_ALIKE = 0.5  # cosine, above which a place is the same finding as one that is listed
_REPEAT = 0.9  # of its score, that a place keeps for each listed one that it is like


@dataclass(frozen=True)
class Region:
    rank: int
    bounds: Bounds
    score: float
    reason: str

    @property
    def name(self) -> str:
        return f"Region {self.rank}"

    @property
    def centre(self) -> tuple[float, float]:
        return (self.bounds[0] + self.bounds[2]) / 2, (self.bounds[1] + self.bounds[3]) / 2


@dataclass(frozen=True)
class Places:
    centres: np.ndarray
    """(n, 2): x and y."""
    scores: np.ndarray
    """Those of 0 are never listed."""
    vectors: np.ndarray | None
    """Their looks, if the list should vary in look and not only in place."""
    reason: Callable[[int], str]


def pick_regions(places: Places, side: float, frame: Frame, is_spoilt: Callable[[np.ndarray], bool]) -> list[Region]:
    """Squares of `side`, best first and none overlapping. `is_spoilt` judges the place at a centre."""
    scores, regions = places.scores.astype(np.float64), list[Region]()
    for _ in range(_MOST_LOOKED_AT):
        if len(regions) == REGIONS or scores.max(initial=0) <= (_WORTH_LISTING * regions[0].score if regions else 0):
            break
        best = int(scores.argmax())
        centre, score = places.centres[best], float(scores[best])
        distances = np.abs(places.centres - centre).max(axis=1)
        likeness = np.zeros(len(scores)) if places.vectors is None else places.vectors @ places.vectors[best]
        if is_spoilt(centre):
            scores[distances < side / 2] = 0
            scores[likeness > (1 + _ALIKE) / 2] *= _REPEAT  # a long pen stroke must not use up the search
            continue
        low, high = (
            np.maximum(centre - side / 2, 0).round(),
            np.minimum(centre + side / 2, (frame.width, frame.height)).round(),
        )
        regions.append(Region(len(regions) + 1, (*low.tolist(), *high.tolist()), score, places.reason(best)))
        scores[distances < side] = 0
        scores[likeness > _ALIKE] *= _REPEAT
    return regions
