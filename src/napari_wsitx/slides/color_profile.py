"""A scanner's ICC profile. It is for people's eyes: models get the stored colours, as they did in training."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageCms

_UNNOTICEABLE = 2  # grey levels


def to_srgb(profile: bytes | None) -> Callable[[np.ndarray], np.ndarray] | None:
    """The conversion for a screen, or None if the colours need none."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None

    def convert(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(transform.apply(Image.fromarray(pixels)))

    cube = (np.indices((6, 6, 6)).reshape(3, 6, 36).transpose(1, 2, 0) * 51).astype(np.uint8)
    return convert if np.abs(convert(cube).astype(int) - cube).max() > _UNNOTICEABLE else None
