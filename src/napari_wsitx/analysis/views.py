"""How cached rows become maps. Showing stored attention needs no torch, so neither does this module."""

from typing import TYPE_CHECKING

import numpy as np

from napari_wsitx.analysis.embedding import Projection
from napari_wsitx.analysis.maps import MapSpec
from napari_wsitx.analysis.stitching import evened, strongest
from napari_wsitx.classes import GREY, TissueClass, default_color
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.cards import Card
from napari_wsitx.slides.grid import DEFAULT_MPP, TileGrid
from napari_wsitx.slides.slide import Slide

if TYPE_CHECKING:
    from napari_wsitx.models.heads.head import Prediction
    from napari_wsitx.project.trained import Classifier

ENCODING = "encoding"
UNFAMILIAR = "unfamiliar"
ATTENTION_LIMITS = (0.7, 3.5)
"""In times what even attention would give."""


def default_grid(slide: Slide, tile_size: int) -> TileGrid:
    return TileGrid.over(slide.frame, tile_size * slide.step_for(DEFAULT_MPP), tile_size)


def attention_map(encodings: TileCache, head: int | None = None) -> MapSpec:
    """One head's attention, counted from 0, or the mean of all."""
    features, heads, patches = (encodings.recipe[key] for key in ("features", "heads", "patches"))

    def draw(rows: np.ndarray) -> np.ndarray:
        per_head = rows[:, features:].reshape(len(rows), heads, -1)
        return per_head.mean(1, dtype=np.float32) if head is None else per_head[:, head]

    return MapSpec("attention", patches, draw, dtype=np.float16)


def attention_picture(encodings: TileCache, head: int | None, share: float) -> MapSpec:
    """The same for the eye: with no tile grid, and only the patches that hold `share` of each tile's attention."""
    features, heads, patches = (encodings.recipe[key] for key in ("features", "heads", "patches"))

    def draw(rows: np.ndarray) -> np.ndarray:
        per_head = evened(rows[:, features:].reshape(len(rows), heads, patches, patches))
        return strongest(per_head.mean(1) if head is None else per_head[:, head], share)

    return MapSpec("attention", patches, draw, dtype=np.float16, tissue_only=True)


def similarity_map(projection: Projection, query: np.ndarray) -> MapSpec:
    return MapSpec("similarity", 1, lambda rows: projection(rows) @ query)


def cluster_map(projection: Projection, centres: np.ndarray) -> MapSpec:
    clusters = tuple(TissueClass(n + 1, f"cluster {n + 1}", default_color(n)) for n in range(len(centres)))
    return MapSpec("clusters", 1, lambda rows: (projection(rows) @ centres.T).argmax(1) + 1, clusters, model="clusters")


class ClassMaps:
    """A classifier's three maps, from one prediction for each block."""

    def __init__(self, classifier: "Classifier") -> None:
        self._network = classifier.network
        self._last: tuple[np.ndarray, Prediction] | None = None
        legend = classifier.card.legend
        unfamiliar = TissueClass(len(legend) + 1, UNFAMILIAR, GREY)

        def classes(rows: np.ndarray) -> np.ndarray:
            prediction = self.predict(rows)
            return np.where(prediction.unfamiliar, unfamiliar.value, prediction.classes + 1)

        self.specs = [
            MapSpec("class", 1, classes, (*legend, unfamiliar), model=classifier.card.id),
            MapSpec("aleatoric", 1, lambda rows: self.predict(rows).aleatoric),
            MapSpec("epistemic", 1, lambda rows: self.predict(rows).epistemic),
        ]

    def predict(self, rows: np.ndarray) -> "Prediction":
        if self._last is None or self._last[0] is not rows:
            self._last = rows, self._network.predict_beside_a_model(rows[:, : self._network.settings["features"]])
        return self._last[1]


def relevancy_map(cache: TileCache) -> MapSpec:
    return MapSpec("relevancy", round(cache.width**0.5), lambda rows: rows, dtype=np.float16)


def mask_maps(card: Card, grid: TileGrid) -> tuple[MapSpec, MapSpec]:
    area = grid.size**2
    return (
        MapSpec(
            "mask",
            grid.size,
            lambda rows: rows[:, :area].astype(np.uint16) + 1,
            card.legend,
            model=card.id,
            tissue_only=True,
        ),
        MapSpec("mask_confidence", grid.size, lambda rows: rows[:, area:], dtype=np.float16, tissue_only=True),
    )
