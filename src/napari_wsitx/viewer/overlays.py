"""Layers that point at things on the open slide, and hold nothing that is not stored elsewhere."""

from collections.abc import Sequence

import numpy as np
from napari import Viewer
from napari.layers import Layer, Shapes

from napari_wsitx.frame import Bounds, Window
from napari_wsitx.viewer.placement import Placement


class Overlays:
    def __init__(self, viewer: Viewer, placement: Placement) -> None:
        self._viewer, self._placement = viewer, placement
        self._layers: dict[str, Layer] = {}
        self._boxes: set[str] = set()

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in self._layers.values() if layer in self._viewer.layers]

    def get(self, name: str) -> Layer | None:
        return layer if (layer := self._layers.get(name)) in self._viewer.layers else None

    def put(self, name: str, layer: Layer | None) -> None:
        """In place of the one of that name. The user's tool stays in their hand."""
        layers, old = self._viewer.layers, self.get(name)
        selected = [each for each in layers.selection if each is not old]
        if old is not None:
            layers.remove(old)
        if layer is not None:
            layer.name, self._layers[name] = name, layer
            self._viewer.add_layer(layer)
        if selected:
            layers.selection = selected

    def put_boxes(self, name: str, boxes: Sequence[Bounds], texts: Sequence[str], color: str) -> None:
        if not boxes:
            return self.put(name, None)
        layer = Shapes(
            [np.reshape(box, (2, 2))[:, ::-1] - 0.5 for box in boxes],
            shape_type="rectangle",
            edge_color=color,
            face_color="transparent",
            edge_width=self._edge_width(),
            opacity=1,
            features={"text": list(texts)},
            text={"string": "text", "color": "black", "anchor": "upper_left", "size": 14},
            **self._placement.of(Window(0, 0, 1, 1)),
        )
        self._boxes.add(name)
        self.put(name, layer)
        layer.editable = False  # napari resets that as it adds a layer

    def follow_zoom(self) -> None:
        """Outlines keep their width on the screen."""
        for layer in filter(None, map(self.get, self._boxes)):
            if not 0.7 < layer.edge_width[0] / self._edge_width() < 1.4:
                layer.edge_width = self._edge_width()
                layer.refresh()  # napari does not redraw for a new width

    def _edge_width(self) -> float:
        return 2.5 * self._placement.screen_pixel(self._viewer)
