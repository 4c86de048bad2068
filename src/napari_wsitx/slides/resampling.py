"""Changing the size of pixels."""

import numpy as np
from PIL import Image

NEARLY_THE_SAME = 0.07
"""Scanners' 20x and 40x differ from 0.5 and 0.25 microns by less than this share."""


def resample(pixels: np.ndarray, width: int, height: int, box: tuple[float, float, float, float]) -> np.ndarray:
    """Scale the `box` of `pixels`: whole factors by averaging, as pyramids are made, and others bicubically."""
    if box == (0, 0, width, height) and pixels.shape[:2] == (height, width):
        return pixels
    whole_factor = ((box[2] - box[0]) / width) % 1 == 0 and all(edge % 1 == 0 for edge in box)
    method = Image.Resampling.BOX if whole_factor else Image.Resampling.BICUBIC
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        if not whole_factor and abs((box[2] - box[0]) / width - 1) < NEARLY_THE_SAME:
            return _nudged(pixels, width, height, box)
        return np.asarray(Image.fromarray(pixels).resize((width, height), method, box))
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    scaled = np.dstack([np.asarray(plane.resize((width, height), method, box)) for plane in planes])
    if pixels.dtype.kind == "f":
        return scaled.astype(pixels.dtype)
    return scaled.round().clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max).astype(pixels.dtype)


def _nudged(pixels: np.ndarray, width: int, height: int, box: tuple[float, float, float, float]) -> np.ndarray:
    """So small a change of scale needs no anti-aliasing, and without it takes a fraction of the time."""
    import cv2  # slow to import

    if box == (0, 0, pixels.shape[1], len(pixels)):
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)
    across, down = (box[2] - box[0]) / width, (box[3] - box[1]) / height
    to_source = np.array([[across, 0, box[0] + (across - 1) / 2], [0, down, box[1] + (down - 1) / 2]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
