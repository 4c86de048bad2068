"""The pixels of tiles that training goes over many times."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from napari_wsitx.frame import Window
from napari_wsitx.learning.tile_set import Place, SlidePlace
from napari_wsitx.rasters.level import Recent
from napari_wsitx.slides.images import open_image

_BYTES_KEPT = 2_000_000_000


class TilePixels:
    def __init__(self, places: Sequence[Place], size: int) -> None:
        self.places, self._size = places, size
        self._read = Recent(_BYTES_KEPT).remembering(self._read_one)

    def __len__(self) -> int:
        return len(self.places)

    def batch(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """(n, size, size, 3) uint8."""
        with ThreadPoolExecutor(4, "wsitx-read") as readers:
            return np.stack(list(readers.map(self._read, map(int, indices))))

    def _read_one(self, index: int) -> np.ndarray:
        if isinstance(place := self.places[index], SlidePlace):
            image, (left, top, right, _) = place.slide, place.window.bounds
            side = right - left
        else:
            image = open_image(place.file)
            side = min(image.width, image.height)
            left, top = (image.width - side) // 2, (image.height - side) // 2
        return image.picture(Window(left, top, self._size, self._size, side / self._size))
