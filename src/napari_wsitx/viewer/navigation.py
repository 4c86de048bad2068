"""What any slide viewer has: magnifications, a ruler, and notes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from napari.layers import Shapes

from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.notes import text_of

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

MAGNIFICATIONS = {5: "F1", 10: "F2", 20: "F3", 40: "F4"}
"""With their keys. Digits choose tools and classes."""
_MICRONS_AT_1X = 10  # for each screen pixel: 20x is 0.5, as scanners count
_RULER, _NOTES = "ruler", "notes"
_MOST_NOTES_DRAWN, _NOTE_LENGTH_DRAWN = 300, 40


class Navigation:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self.notes: list[Annotation] = []

    def magnify(self, power: float) -> None:
        if self._session.slide.mpp is None:
            raise WsitxError("Magnifications need the slide's resolution. Set it with Resolution.")
        self._session.viewer.scene.camera.zoom = power / _MICRONS_AT_1X

    def fly_to(self, bounds: Bounds, context: float = 1.6) -> None:
        session = self._session
        session.placement.look_at(session.viewer, shapely.affinity.scale(shapely.box(*bounds), context, context).bounds)

    @property
    def has_ruler(self) -> bool:
        return self._session.overlays.get(_RULER) is not None

    @property
    def is_measuring(self) -> bool:
        return self.has_ruler and self._session.viewer.layers.selection.active is self._session.overlays.get(_RULER)

    def undo(self) -> None:
        """Take the ruler's last line away."""
        if (layer := self._session.overlays.get(_RULER)) is not None and len(layer.data):
            layer.selected_data = {len(layer.data) - 1}
            layer.remove_selected()

    def redo(self) -> None:
        self._session.workspace.tell("A measurement cannot be brought back. Drag it again.")

    def set_ruler(self, on: bool) -> None:
        session = self._session
        if not on:
            return session.overlays.put(_RULER, None)
        layer = Shapes(
            ndim=2,
            edge_color="#003CFF",
            opacity=1,
            features={"length": np.empty(0, str)},
            feature_defaults={"length": ""},
            text={"string": "length", "color": "black", "anchor": "upper_left", "size": 13},
            **session.placement.of(Window(0, 0, 1, 1)),
        )
        layer.events.data.connect(self._measure)
        layer.mouse_drag_callbacks.insert(0, self._thin_the_line)
        session.overlays.put(_RULER, layer)
        session.viewer.layers.selection.active = layer
        layer.mode = "add_line"

    def _thin_the_line(self, layer: Shapes, event: object) -> None:
        layer.current_edge_width = 3 * self._session.placement.screen_pixel(self._session.viewer)

    def _measure(self, event: Any) -> None:
        if event.action in ("added", "changed") and len((layer := event.source).data):
            placement = self._session.placement
            lengths = [np.linalg.norm(np.diff(each, axis=0), axis=1).sum() * placement.pixel for each in layer.data]
            words = [
                f"{each:.0f} px" if not placement.mpp else f"{each / 1000:.2f} mm" if each >= 1000 else f"{each:.1f} µm"
                for each in lengths
            ]
            layer.features = {"length": words}
            self._session.workspace.tell(f"Length: {words[-1]}.")

    def add_note(self, bounds: Bounds, text: str) -> None:
        self._session.store.add_note(shapely.box(*bounds), text)
        self._session.labels_changed(bounds)

    def remove_note(self, note: Annotation) -> None:
        self._session.store.remove_note(note)
        self._session.labels_changed(note.geometry.bounds)

    def follow_notes(self) -> None:
        notes = self._session.store.notes()
        if [each.row for each in notes] != [each.row for each in self.notes]:
            self.notes, drawn = notes, notes[-_MOST_NOTES_DRAWN:]
            texts = [text_of(each)[:_NOTE_LENGTH_DRAWN] for each in drawn]
            self._session.overlays.put_boxes(_NOTES, [each.geometry.bounds for each in drawn], texts, "#003CFF")
