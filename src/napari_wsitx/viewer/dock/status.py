"""Work in progress and the latest message, always in sight at the foot of the dock."""

import itertools
from pathlib import Path

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QVBoxLayout, QWidget

from napari_wsitx.errors import WsitxError
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.tasks import Task, Tasks
from napari_wsitx.viewer.workspace import Workspace

_MOST_ROWS = 4  # a folder of slides starts an import for each


class Status(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._tasks = workspace.tasks
        self._rows: dict[Task, _TaskRow] = {}
        self.message = Text()
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(4, 0, 4, 2)
        self._layout.setSpacing(2)
        self._layout.addWidget(self.message)
        self._workspace = workspace
        self._damaged_directory = Path()
        self.restore_button = QPushButton(
            "Restore the backup",
            toolTip="Edits since that backup are left out. The damaged file is kept in the project's directory.",
            visible=False,
        )
        self.restore_button.clicked.connect(self._restore_project)
        self._layout.addWidget(self.restore_button)
        workspace.message.connect(self._show_message)
        workspace.project_damaged.connect(self._offer_restore)
        timer = QTimer(self, interval=400)
        timer.timeout.connect(self._show_tasks)
        timer.start()

    def _show_message(self, text: str, is_error: bool) -> None:
        self.message.setStyleSheet("padding: 4px;" + ("background: #a52a2a; color: white;" if is_error else ""))
        self.message.setText(text)
        self.restore_button.hide()

    def _offer_restore(self, project_directory: Path) -> None:
        self._damaged_directory = project_directory
        self.restore_button.show()

    def _restore_project(self) -> None:
        try:
            self._workspace.restore_project(self._damaged_directory)
        except WsitxError as error:
            self._workspace.report(error)

    def _show_tasks(self) -> None:
        running = list(self._tasks.running.values())[:_MOST_ROWS]
        for task in self._rows.keys() - running:
            self._rows.pop(task).deleteLater()
        for task in running:
            if task not in self._rows:
                self._rows[task] = _TaskRow(task, self._tasks)
                self._layout.addWidget(self._rows[task])
            self._rows[task].show_progress()


class _TaskRow(QWidget):
    def __init__(self, task: Task, tasks: Tasks) -> None:
        super().__init__()
        self._task = task
        self._text = Text(task.stage)
        self._busy_values = itertools.cycle(range(0, 101, 25))
        self._bar = QProgressBar(textVisible=False, maximumHeight=6)
        self._bar.setStyleSheet(
            "QProgressBar { border: 0; padding: 0; background: #40808080 } ::chunk { background: #009E73 }"
        )
        stop = QPushButton(
            "Stop", toolTip="Layers and a segmenter keep what is done. Other training, imports and exports are dropped."
        )
        stop.clicked.connect(lambda: tasks.stop(task.key))
        column = QVBoxLayout()
        column.setSpacing(1)
        column.addWidget(self._text)
        column.addWidget(self._bar)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addLayout(column, 1)
        row.addWidget(stop)

    def show_progress(self) -> None:
        task, seconds = self._task, self._task.seconds_left()
        left = (
            "" if seconds is None else f", {seconds / 60:.0f} min left" if seconds > 90 else f", {seconds:.0f} s left"
        )
        self._text.setText(task.stage + left)
        if task.total:
            self._bar.setValue(int(100 * task.done / task.total))
        else:
            # Qt's busy indicator repaints the window continuously, which takes a whole core under software OpenGL.
            self._bar.setValue(next(self._busy_values))
