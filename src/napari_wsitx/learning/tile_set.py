"""Labelled tiles with their features, whatever they came from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from napari_wsitx.classes import Color
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.learning.data import Item
from napari_wsitx.learning.folds import assign_folds
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.models.heads.head import Examples
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
VARIED_TILES = 256
_REGION_DAMPING = 0.5


@dataclass(frozen=True)
class SlidePlace:
    slide: Slide
    window: Window
    listed_as: str
    """The slide's path, or its code."""


Place = Item | SlidePlace
"""Where a tile is: in a file, or on a slide."""


@dataclass(frozen=True)
class TileSet:
    source: str
    encoder: Encoder
    mpp: float | None
    """Of the encoder's input."""
    source_pixels: float
    classes: list[str]
    colors: list[Color]
    features: np.ndarray
    labels: np.ndarray
    """Indices into `classes`."""
    places: Sequence[Place]
    groupings: list[np.ndarray]
    """What splits keep together, coarsest first."""
    regions: np.ndarray
    """A number that the tiles of one drawn region share."""
    from_model: np.ndarray
    confirmed: np.ndarray
    """By a reviewer."""
    nuisance: np.ndarray
    """For a sample of the tiles, how their features change when they are turned and restained."""
    label_digests: dict[str, str] = field(default_factory=dict)
    class_values: list[int] = field(default_factory=list)

    @property
    def by_region(self) -> list[np.ndarray]:
        """The finest grouping: drawn regions, or none. A slide is no stand-in, as it may have a look of its own."""
        return [self.regions] if len(np.unique(self.regions)) < len(self.regions) else []

    def subset(self, chosen: np.ndarray) -> "TileSet":
        """The tiles of a boolean mask."""
        arrays = {
            name: getattr(self, name)[chosen] for name in ("features", "labels", "regions", "from_model", "confirmed")
        }
        places = [self.places[index] for index in np.flatnonzero(chosen).tolist()]
        return replace(self, places=places, groupings=[each[chosen] for each in self.groupings], **arrays)

    def to_score_on(self) -> "TileSet":
        if self.from_model.all():
            raise WsitxError(
                "All of these labels were accepted from a model, so they cannot score one. Draw or import some."
            )
        if self.from_model.any():
            _log.warning(f"Left out {self.from_model.sum()} tiles whose labels were accepted from a model.")
        return self.subset(~self.from_model)

    def examples(self, groupings: Sequence[np.ndarray]) -> tuple[Examples, np.ndarray]:
        """With folds that keep `groupings` together, and which tiles those folds truly separate from their group."""
        folds, separated = assign_folds(self.labels, groupings)
        # A region's tiles are much alike, so a large one counts for less than its size.
        _, region, sizes = np.unique(self.regions, return_inverse=True, return_counts=True)
        return Examples(self.features, self.labels, folds, sizes[region] ** -_REGION_DAMPING, self.nuisance), separated

    def where(self) -> tuple[list[str], list[list[object]]]:
        """Columns that say where each tile is, and their values."""
        if isinstance(self.places[0], Item):
            return ["path"], [[each.name] for each in self.places if isinstance(each, Item)]
        on_slides = (each for each in self.places if isinstance(each, SlidePlace))
        rows: list[list[object]] = [
            [
                each.listed_as,
                round(each.window.x),
                round(each.window.y),
                round(each.window.width * each.window.step),
            ]
            for each in on_slides
        ]
        return ["path", "x", "y", "size"], rows


def require_two_classes(names: Sequence[str], where: str | Path) -> None:
    if len(names) < 2:
        found = f"only the class {names[0]!r}" if names else "no labels"
        raise WsitxError(f"Label at least two classes first: {where} has {found}.")
