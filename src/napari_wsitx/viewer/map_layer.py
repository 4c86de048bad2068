"""A model's map as a napari layer."""

from napari.layers import Image, Labels, Layer

from napari_wsitx.analysis.maps import Map
from napari_wsitx.viewer.colors import GLOW, show_classes
from napari_wsitx.viewer.placement import Placement
from napari_wsitx.viewer.styles import Style


class MapLayer:
    def __init__(self, tile_map: Map, style: Style, placement: Placement) -> None:
        self.map = tile_map
        self.style = style
        self._drawn = tile_map.version
        multiscale = len(tile_map.levels) > 1
        data = tile_map.levels if multiscale else tile_map.levels[0]
        options = {
            "name": style.title,
            "multiscale": multiscale,
            "cache": False,
            **placement.of(tile_map.windows[0]),
        }
        self.layer: Layer
        if tile_map.spec.classes:
            self.layer = Labels(data, opacity=0.5, **options)
            self.layer.editable = False
            show_classes(self.layer, tile_map.spec.classes)
        else:
            # A glow that fills whole tiles would hide the very tissue that it points to.
            opacity = 1 if style.glows and tile_map.spec.cells > 1 else 0.6
            look = {"colormap": GLOW if style.glows else "viridis", "opacity": opacity}
            smooth = "linear" if tile_map.spec.cells > 1 else "nearest"
            self.layer = Image(data, rgb=False, contrast_limits=style.limits, interpolation2d=smooth, **look, **options)

    def refresh(self) -> None:
        if self._drawn != self.map.version and self.layer.visible:
            self._drawn = self.map.version
            self.layer.refresh(extent=False, thumbnail=False)
