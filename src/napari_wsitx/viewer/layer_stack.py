"""The model layers of the open slide, in groups that come and go together."""

from collections.abc import Callable, Sequence

from napari import Viewer
from napari.layers import Layer

from napari_wsitx.viewer.map_layer import MapLayer


class LayerStack:
    def __init__(self, viewer: Viewer, slide_layer: Layer, changed: Callable[[], None]) -> None:
        self.groups: dict[str, list[MapLayer]] = {}
        self._viewer = viewer
        self._slide_layer = slide_layer
        self._changed = changed

    @property
    def all(self) -> list[MapLayer]:
        return [each for group in self.groups.values() for each in group]

    @property
    def showing(self) -> MapLayer | None:
        """The topmost visible one."""
        visible = [each for each in self.all if each.layer.visible and each.layer in self._viewer.layers]
        return max(visible, key=lambda each: self._viewer.layers.index(each.layer), default=None)

    def group_of(self, shown: MapLayer) -> str:
        return next(name for name, group in self.groups.items() if shown in group)

    def put(self, group: str, maps: Sequence[MapLayer]) -> None:
        """Replace a group's layers. They lie on the slide, under the labels."""
        was_showing = self.showing
        self.remove(group)
        layers = self._viewer.layers
        selected = list(layers.selection)
        for each in reversed(maps):
            each.layer.visible = False
            each.layer.events.visible.connect(lambda: self._changed())
            below = [self._slide_layer, *(other.layer for other in self.all)]
            layers.insert(max(map(layers.index, below)) + 1, each.layer)
            self.groups.setdefault(group, []).insert(0, each)
        layers.selection = selected  # or the brush would leave the user's hand
        same = (each for each in maps if was_showing and each.style.title == was_showing.style.title)
        self.show_only(next(same, maps[0]))

    def show_only(self, chosen: MapLayer | None) -> None:
        """Colour maps on top of each other say nothing."""
        for each in self.all:
            if each.layer.visible != (each is chosen):
                each.layer.visible = each is chosen
        self._changed()

    def remove(self, group: str) -> None:
        layers = self._viewer.layers
        for each in self.groups.pop(group, []):
            if each.layer in layers:
                layers.remove(each.layer)
        self._changed()

    def forget(self, layer: Layer) -> str | None:
        """After the user has deleted a layer. Returns its group, if that is now empty."""
        for name, group in self.groups.items():
            group[:] = [each for each in group if each.layer is not layer]
            if not group:
                del self.groups[name]
                return name
        return None
