"""Taking what a model says into the labels."""

import numpy as np
from rasterio.features import sieve
from shapely import Geometry

from napari_wsitx.analysis.maps import Map
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import FROM_MODEL, polygonal
from napari_wsitx.labels.store import LabelStore
from napari_wsitx.labels.tracing import outlines
from napari_wsitx.project.cards import Card

_SPECK = 32  # cells; smaller islands take their surroundings' class
_MOST_CELLS = 4096**2  # a larger area is traced from a coarser level, still finer than a screen shows it


def accept_mask(store: LabelStore, mask: Map, card: Card, area: Geometry) -> None:
    """Label `area` as the mask does, in one undoable step. What is labelled already stays as it is."""
    parts = (window.part(*window.slices(area.bounds)) for window in mask.windows)
    window = next(part for part in parts if np.prod(part.shape) <= _MOST_CELLS)
    cells = mask.read(window) if min(window.shape) else None
    if cells is not None and cells.size > _SPECK:
        cells = sieve(cells, _SPECK)
    if cells is None or not cells.any():
        raise WsitxError("The mask is empty there. Wait for it to fill in, or choose a place on the tissue.")
    areas = {card.classes[value - 1]: polygonal(shape & area) for value, shape in outlines(cells, window).items()}
    store.paint_all(areas, keep_existing=True, origin=FROM_MODEL + card.id)


def label_cells(store: LabelStore, chosen: np.ndarray, window: Window, name: str) -> None:
    """Label the `chosen` pixels of `window`, in one undoable step. What is labelled already stays as it is."""
    if chosen.any():
        store.paint_all(
            {name: outlines(chosen.astype(np.uint8), window)[1]}, keep_existing=True, origin=FROM_MODEL + "clusters"
        )
