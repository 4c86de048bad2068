"""Every attention head on the middle of the view, side by side."""

import math

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QGridLayout, QLabel

from napari_wsitx.analysis import views
from napari_wsitx.analysis.stitching import strongest
from napari_wsitx.frame import Window
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.pixmaps import pixmap_of, with_glow
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.windows.side_window import SideWindow
from napari_wsitx.viewer.workspace import Workspace

_LARGEST = 448  # model pixels. They are taken in one pass, so there is no tile grid at all.
_WIDTH = 1000  # of all the pictures together


class HeadsWindow(SideWindow):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Attention heads", workspace)
        self._grid = QGridLayout()
        self._shown: object = None
        self.pictures: list[QLabel] = []
        self.rows.addLayout(self._grid)
        self.add_row(self.message)
        timer = QTimer(self, interval=400)
        timer.timeout.connect(self._refresh_if_shown)
        timer.start()

    def show_state(self, session: Session) -> None:
        wanted = session.slide.key, session.view, session.models.share, session.compute.encoder
        if wanted != self._shown and self not in session.tasks.running:
            self._shown = wanted
            session.tasks.start("Attention heads", lambda progress: _draw(session, progress), self._show, key=self)

    def _show(self, pictures: list[np.ndarray]) -> None:
        while self._grid.count():
            self._grid.takeAt(0).widget().deleteLater()
        columns = math.ceil(math.sqrt(2 * len(pictures)))
        self.pictures = [
            QLabel(pixmap=pixmap_of(each).scaledToWidth(_WIDTH // columns, Qt.TransformationMode.SmoothTransformation))
            for each in pictures
        ]
        for number, picture in enumerate(self.pictures):
            row, column = divmod(number, columns)
            self._grid.addWidget(
                QLabel("slide" if number == 0 else "mean" if number == 1 else f"head {number - 1}"), 2 * row, column
            )
            self._grid.addWidget(picture, 2 * row + 1, column)


def _draw(session: Session, progress: Progress) -> list[np.ndarray]:
    from napari_wsitx.models.encoder import load_encoder

    encoder, grid = (
        load_encoder(session.compute.runtime(), _LARGEST, progress),
        views.default_grid(session.slide, _LARGEST),
    )
    x, y = session.centre - grid.side / 2
    pixels = session.slide.picture(Window(round(x), round(y), grid.size, grid.size, grid.side / grid.size))
    heads = encoder.attention(pixels)
    maps = np.concatenate([heads.mean(0, keepdims=True), heads])
    maps = strongest(maps / maps.mean((1, 2), keepdims=True), session.models.share)
    low, high = views.ATTENTION_LIMITS
    return [pixels, *(with_glow(pixels, (each - low) / (high - low)) for each in maps)]
