"""What the dock's panels share."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from napari_wsitx.errors import WsitxError
from napari_wsitx.viewer.dock.controls import Choice
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.workspace import Workspace


class Panel(QWidget):
    """Controls act only on the user's own clicks, so `refresh` can set them freely."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.rows = QVBoxLayout(self)
        self.rows.setContentsMargins(4, 4, 4, 4)
        self.rows.setSpacing(4)

    @property
    def session(self) -> Session:
        if self.workspace.session is None:
            raise WsitxError("Open a slide first.")
        return self.workspace.session

    def refresh(self) -> None:
        session = self.workspace.session
        self.setEnabled(session is not None)
        if session:
            self.show_state(session)

    def show_state(self, session: Session) -> None:
        """Bring the controls into line with the open slide."""

    def add_row(self, *widgets: QWidget) -> None:
        row = QHBoxLayout()
        for widget in widgets:
            row.addWidget(
                widget, 1 if isinstance(widget, QComboBox | QLineEdit | QPushButton) or len(widgets) == 1 else 0
            )
        self.rows.addLayout(row)

    def add_heading(self, text: str) -> None:
        heading = QLabel(text)
        heading.setStyleSheet("font-weight: bold; padding-top: 4px")
        self.rows.addWidget(heading)

    def guarded(self, action: Callable[[], object], keeps_message: bool = False) -> Callable[..., None]:
        """A slot that turns the user's mistakes into a message."""

        def slot(*signal_arguments: object) -> None:
            if not keeps_message:
                self.workspace.tell("")
            try:
                action()
            except WsitxError as error:
                self.workspace.report(error)
            self.workspace.changed.emit()

        return slot

    def button(self, text: str, tip: str, action: Callable[[], object]) -> QPushButton:
        button = QPushButton(text, toolTip=tip)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys with the canvas
        button.clicked.connect(self.guarded(action))
        return button

    def checkbox(self, text: str, tip: str, action: Callable[[bool], object]) -> QCheckBox:
        box = QCheckBox(text, toolTip=tip)
        box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        box.clicked.connect(self.guarded(lambda: action(box.isChecked())))
        return box

    def choice(self, tip: str, action: Callable[[Any], object] = lambda value: None) -> Choice:
        choice = Choice(tip)
        choice.activated.connect(self.guarded(lambda: action(choice.value)))
        return choice
