"""Class colours and names for napari's Labels layers."""

from collections.abc import Sequence

from napari.layers import Labels
from napari.utils.colormaps import Colormap, DirectLabelColormap

from napari_wsitx.classes import TissueClass

GLOW = Colormap([(0, 0.45, 0.7, 0), (0, 0.62, 0.45, 0.55), (0.6, 0.85, 0.2, 0.8), (1, 1, 0.2, 0.9)], name="wsitx glow")
"""Clear where low, so that the tissue shows, and in colours that H&E lacks."""


def show_classes(layer: Labels, classes: Sequence[TissueClass], otherwise: str = "transparent") -> None:
    colors: dict[int | None, object] = {each.value: (*(channel / 255 for channel in each.color), 1) for each in classes}
    layer.colormap = DirectLabelColormap(color_dict={None: otherwise, 0: "transparent", **colors})
    # napari shows features on hover.
    layer.features = {
        "index": [0, *(each.value for each in classes)],
        "class": ["none", *(each.name for each in classes)],
    }
