"""Small pictures, read in the background."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtGui import QPixmap

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.review.item import Picture
from napari_wsitx.viewer.pixmaps import pixmap_of

_SIZE = 160
_MOST_KEPT = 1000
_reader = ThreadPoolExecutor(1, "wsitx-thumbnails")


class Thumbnails(QObject):
    ready = Signal()
    _read = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._pixmaps: dict[Picture, QPixmap] = {}
        self._blank = QPixmap(_SIZE, _SIZE)
        self._blank.fill(Qt.GlobalColor.gray)
        self._read.connect(self._keep)

    def get(self, picture: Picture, size: int) -> QPixmap:
        """Grey until it has been read, when `ready` is emitted."""
        if picture not in self._pixmaps:
            if len(self._pixmaps) >= _MOST_KEPT:
                del self._pixmaps[next(iter(self._pixmaps))]
            self._pixmaps[picture] = self._blank
            _reader.submit(self._load, picture)
        return self._pixmaps[picture].scaledToWidth(size, Qt.TransformationMode.SmoothTransformation)

    def _load(self, picture: Picture) -> None:
        with contextlib.suppress(WsitxError):  # it stays grey
            self._read.emit(picture, picture.read(_SIZE))

    def _keep(self, picture: Picture, pixels: np.ndarray) -> None:
        self._pixmaps[picture] = pixmap_of(pixels)
        self.ready.emit()
