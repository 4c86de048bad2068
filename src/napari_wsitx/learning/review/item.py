"""One thing to decide."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from shapely import Geometry

from napari_wsitx.frame import Window
from napari_wsitx.slides.images import open_image
from napari_wsitx.slides.slide import Slide

ListName = Literal["doubtful", "unlabelled"]
MOST_ITEMS = 300
"""In one list. Each refit brings up the next."""


@dataclass(frozen=True)
class Picture:
    source: Slide | Path
    bounds: tuple[float, float, float, float] | None = None

    @property
    def source_name(self) -> str:
        return (self.source.path if isinstance(self.source, Slide) else self.source).name

    def read(self, size: int) -> np.ndarray:
        """The square around `bounds`, or the whole image."""
        image = self.source if isinstance(self.source, Slide) else open_image(self.source)
        left, top, right, bottom = self.bounds or image.frame.bounds
        side = max(right - left, bottom - top)
        return image.picture(Window((left + right - side) / 2, (top + bottom - side) / 2, size, size, side / size))


@dataclass(frozen=True)
class Opinion:
    """What a model thinks of an item, on average over its tiles."""

    probabilities: dict[str, float]
    aleatoric: float
    epistemic: float
    unfamiliar: bool
    bar: float
    """The epistemic confidence below which a tile is unfamiliar."""
    similar: dict[str, list[Picture]]
    """The most similar labelled tiles of each class, from other regions."""


@dataclass(frozen=True, eq=False)
class ReviewItem:
    place: str
    """A slide's key, or a file's path as its data set gives it."""
    area: Geometry | None
    picture: Picture
    given: str | None
    suggested: str | None
    source: str
    """The model, or the second reader's file, that raised it."""
    tiles: int = 0
    opinion: Opinion | None = None
    mask_confidence: float | None = None
    """Where a segmenter raised it."""

    def overlaps(self, other: "ReviewItem") -> bool:
        if (self.place, self.given) != (other.place, other.given):
            return False
        return self.area is None or (self.area.intersects(other.area) and not self.area.touches(other.area))
