"""A photo taken through an eyepiece: a lit disc, dimmer towards its rim, in a black surround."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

_SURROUND = 0.3  # of the field's brightness
_LEAST_SURROUND = 0.01  # of the picture
_RIM = 0.03  # of the field's width, where its edge is blurred
_GLASS_GRAIN, _NOT_GLASS = 5, 180  # grey levels
_LEAST_GLASS = 0.05  # of the field; with less, the brightest cells are only pale tissue
_ROUNDS = 8
_SAMPLES = 5000


def lit_field(pixels: np.ndarray) -> np.ndarray | None:
    """The cells well inside the disc, or None if the picture has no dark, rounded surround."""
    brightness = pixels.max(axis=2)
    lit = ndimage.binary_opening(brightness > _SURROUND * np.percentile(brightness, 95), iterations=2)
    dark_corners = np.count_nonzero(~lit[[3, 3, -4, -4], [3, -4, 3, -4]]) if min(lit.shape) > 16 else 0
    parts, count = ndimage.label(lit)
    if dark_corners < 2 or not count:
        return None
    largest = parts == np.bincount(parts[lit]).argmax()
    outline = np.argwhere(largest & ~ndimage.binary_erosion(largest))[:, ::-1]
    disc = Image.new("1", lit.shape[::-1])
    ImageDraw.Draw(disc).polygon(outline[ConvexHull(outline).vertices].ravel().tolist(), fill=1)
    inside = np.asarray(disc)
    # Scanners that leave skipped areas black give ragged or separate shapes.
    if 1 - inside.mean() < _LEAST_SURROUND or largest.sum() < 0.9 * max(inside.sum(), lit.sum()):
        return None
    return ndimage.distance_transform_edt(inside) > _RIM * np.sqrt(inside.sum())


def evenly_lit(pixels: np.ndarray, field: np.ndarray) -> np.ndarray:
    """As if the lamp were white and even. Its light is a smooth surface over the brightest cells."""
    y, x = np.indices(field.shape, np.float32) / max(field.shape) - 0.5
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
    chosen = np.flatnonzero(field)[:: max(np.count_nonzero(field) // _SAMPLES, 1)]
    places, colors = terms.reshape(-1, 6)[chosen], pixels.reshape(-1, 3)[chosen].astype(np.float32)
    bright = np.ones(len(chosen), bool)
    for _ in range(_ROUNDS):
        weights = np.linalg.lstsq(places[bright], colors[bright], rcond=None)[0]
        bright = (colors - places @ weights).mean(axis=1) > -3
    grain = ndimage.morphological_gradient(pixels[..., 1], 3).ravel()[chosen]
    if np.mean(bright & (grain < _GLASS_GRAIN)) < _LEAST_GLASS:
        return np.minimum(pixels, _NOT_GLASS)
    return (pixels * (245 / np.maximum(terms @ weights, 1))).clip(0, 254).astype(np.uint8)
