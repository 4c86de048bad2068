"""Showing the sound parts of a damaged image."""

import logging
from collections.abc import Callable

import numpy as np

from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.frame import Window

_log = logging.getLogger(__name__)
_SMALLEST = 64  # cells a side


def read_around_damage(read: Callable[[Window], np.ndarray], window: Window, pixel: np.ndarray) -> np.ndarray:
    """What cannot be decoded gets grey stripes, which neither people nor the tissue mask take for glass.

    `pixel` has the channels and type of the image.
    """
    try:
        return read(window)
    except DamagedPixelsError as error:
        _log.warning(f"{error.path} is damaged in places, which are striped grey and left out. Copy it again.")
    return _by_halves(read, window, pixel)


def _by_halves(read: Callable[[Window], np.ndarray], window: Window, pixel: np.ndarray) -> np.ndarray:
    if max(window.shape) <= _SMALLEST:
        return stripes(window, pixel)
    axis, middle, halves = int(window.width > window.height), max(window.shape) // 2, []
    for span in (slice(middle), slice(middle, None)):
        half = window.part(slice(None), span) if axis else window.part(span, slice(None))
        try:
            halves.append(read(half))
        except DamagedPixelsError:
            halves.append(_by_halves(read, half, pixel))
    return np.concatenate(halves, axis)


def stripes(window: Window, pixel: np.ndarray) -> np.ndarray:
    grey = 80 + 40 * (np.indices(window.shape).sum(0) // 16 % 2)
    return np.repeat(grey[..., None], len(pixel), axis=2).astype(pixel.dtype)
