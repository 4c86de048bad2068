"""Places that are unusual only because of how the slide was made."""

from collections.abc import Sequence

import numpy as np

from napari_wsitx.slides.tissue import is_inky

_CELL = 32  # pixels; each is judged alone, or a sharp rim would outweigh a blurred middle
_BLURRED = 0.7  # of the slide's usual sharpness
_LEAST_CONTRAST = 3  # grey levels, below which there is nothing to be sharp
_SPOILT_BY_BLUR, _SPOILT_BY_INK = 0.2, 0.08  # shares of a place, beyond what is usual on its slide


class Artefacts:
    """Judged against the slide's own tiles, as scanners differ in sharpness, and some stains are blue or green."""

    def __init__(self, usual: Sequence[np.ndarray]) -> None:
        measured = np.concatenate([_sharpness(each) for each in usual])
        self._least_sharp = _BLURRED * np.nanmedian(measured) if np.isfinite(measured).any() else 0
        self._usual = np.percentile([self._shares(each) for each in usual], 75, axis=0)

    def spoil(self, pixels: np.ndarray) -> bool:
        return bool((self._shares(pixels) > 2 * self._usual + (_SPOILT_BY_BLUR, _SPOILT_BY_INK)).any())

    def _shares(self, pixels: np.ndarray) -> np.ndarray:
        return np.array([np.mean(_sharpness(pixels) < self._least_sharp), is_inky(pixels[::2, ::2]).mean()])


def _sharpness(pixels: np.ndarray) -> np.ndarray:
    """Each cell's fine contrast over its coarser contrast, so that pale or sparse tissue does not pass for blurred."""
    count = len(pixels) // _CELL
    squares = pixels[: count * _CELL, : count * _CELL, 1].reshape(count, _CELL, count, _CELL).swapaxes(1, 2)
    cells = squares.reshape(-1, _CELL, _CELL).astype(np.float32)
    fine, coarse = (
        np.sqrt(
            np.square(cells[:, by:] - cells[:, :-by]).mean((1, 2))
            + np.square(cells[..., by:] - cells[..., :-by]).mean((1, 2))
        )
        for by in (1, 4)
    )
    return fine / np.where(coarse > _LEAST_CONTRAST, coarse, np.nan)
