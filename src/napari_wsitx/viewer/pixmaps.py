"""Arrays as pictures in Qt widgets."""

import numpy as np
from PIL import Image
from qtpy.QtGui import QImage, QPixmap

from napari_wsitx.viewer.colors import GLOW


def pixmap_of(pixels: np.ndarray) -> QPixmap:
    """From (y, x, 3) uint8."""
    pixels = np.ascontiguousarray(pixels)
    return QPixmap.fromImage(
        QImage(pixels.data, pixels.shape[1], len(pixels), pixels.strides[0], QImage.Format.Format_RGB888).copy()
    )


def with_glow(pixels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A map from 0 to 1, stretched over the pixels in the colours that the slide's layers have."""
    stretched = Image.fromarray(np.nan_to_num(shares).astype(np.float32)).resize(
        pixels.shape[1::-1], Image.Resampling.BILINEAR
    )
    colors = GLOW.map(np.asarray(stretched).ravel().clip(0, 1)).reshape(*pixels.shape[:2], 4)
    return (pixels * (1 - colors[..., 3:]) + 255 * colors[..., :3] * colors[..., 3:]).astype(np.uint8)
