"""Getting about the open slide, and saying where on it models look."""

from functools import partial

import shapely
from qtpy.QtWidgets import QInputDialog

from napari_wsitx.labels.notes import text_of
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.navigation import MAGNIFICATIONS
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.workspace import Workspace


class SlidePanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.powers = {
            power: self.button(f"{power}x", f"Zoom to {power}x ({key}).", partial(self._magnify, power))
            for power, key in MAGNIFICATIONS.items()
        }
        self.ruler = self.button(
            "Ruler", "Drag to measure.", lambda: self.session.navigation.set_ruler(self.ruler.isChecked())
        )
        self.ruler.setCheckable(True)
        self.note = self.button(
            "Note…", "Write a note on the region in view, or on the middle of the view.", self._ask_note
        )
        self.notes = self.choice("Go to a note.", lambda note: self.session.navigation.fly_to(note.geometry.bounds))
        self.delete = self.button(
            "Delete note", "Undo brings it back.", lambda: self.session.navigation.remove_note(self.notes.value)
        )
        self.tissue = self.checkbox(
            "Correct tissue mask",
            "Models skip what the mask leaves out. Paint and erase on it to change that.",
            lambda on: self.session.tissue.show() if on else self.session.tissue.hide(),
        )
        self.region = self.checkbox(
            "Limit to a region",
            "Draw the part of the slide that models keep to, here and in `wsitx analyze`.",
            lambda on: self.session.region.draw() if on else self.session.region.clear(),
        )
        self.add_row(*self.powers.values())
        self.add_row(self.ruler, self.note)
        self.add_row(self.notes, self.delete)
        self.add_row(self.tissue, self.region)
        for control in (self.notes, self.delete):
            control.hide()

    def show_state(self, session: Session) -> None:
        notes = session.navigation.notes
        self.notes.offer([(text_of(each), each) for each in notes], self.notes.value)
        for control in (self.notes, self.delete):
            control.setVisible(bool(notes))
        self.ruler.setChecked(session.navigation.has_ruler)
        self.tissue.setChecked(session.tissue.is_on)
        self.region.setChecked(session.region.is_on)

    def _magnify(self, power: int) -> None:
        self.session.navigation.magnify(power)

    def _ask_note(self) -> None:
        session = self.session
        view, region = shapely.box(*session.view), session.regions.current
        is_on_region = region is not None and view.covers(shapely.box(*region.bounds))
        text, accepted = QInputDialog.getText(
            self, "Note", f"On {region.name if region and is_on_region else 'the middle of the view'}:"
        )
        if accepted:
            session.navigation.add_note(
                region.bounds if region and is_on_region else shapely.affinity.scale(view, 0.5, 0.5).bounds, text
            )
