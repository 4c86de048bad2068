"""Attention on what a camera sees."""

import numpy as np
from PIL import Image

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.slides.grid import DEFAULT_MPP

LARGEST = 448  # pixels a side, which two cores follow a few times a second


def attention_on(frame: np.ndarray, mpp: float | None, encoder: Encoder) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The mean attention on the frame's middle, and that square's left, top and side.

    The square is as large as the encoder takes at its usual resolution, or else as the frame allows.
    """
    if frame.ndim == 2:
        raise WsitxError("The camera gives grey pictures, and the encoder has learnt from colour. Use a colour camera.")
    height, width = frame.shape[:2]
    side = min(height, width, round(encoder.size * DEFAULT_MPP / mpp) if mpp else height)
    left, top = (width - side) // 2, (height - side) // 2
    square = Image.fromarray(frame).resize(
        (encoder.size,) * 2, Image.Resampling.BICUBIC, (left, top, left + side, top + side)
    )
    return encoder.attention(np.asarray(square)).mean(0), (left, top, side)
