"""What the windows beside the main one share."""

from typing import Self

from qtpy.QtCore import Qt

from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.workspace import Workspace


class SideWindow(Panel):
    """One of each kind for a main window. Messages show in it too, as the dock may be hidden behind it."""

    def __init__(self, title: str, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.setParent(napari_internals.main_window(workspace.viewer), Qt.WindowType.Window)
        self.setWindowTitle(title)
        self.message = Text()
        workspace.message.connect(self._show_message)
        workspace.changed.connect(self._refresh_if_shown)

    @classmethod
    def shown_for(cls, workspace: Workspace) -> Self:
        window = napari_internals.main_window(workspace.viewer).findChild(cls) or cls(workspace)  # type: ignore[call-arg]
        window.show()
        window.raise_()
        window.refresh()
        return window

    def _show_message(self, text: str, is_error: bool) -> None:
        self.message.setText(text)

    def _refresh_if_shown(self) -> None:
        if self.isVisible():
            self.refresh()
