"""Ordinary image files: the tiles and masks of data sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.level import Level
from napari_wsitx.slides.slide import Slide

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"})
_INVERSE_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""By EXIF orientation."""


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    """Yield the image in the orientation that `open_slide` gives it, so that masks and labels fit both."""
    try:
        with Image.open(path) as image:
            yield _apply_orientation(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise WsitxError(f"Cannot read the image {path}: {error}. Replace it, or take it out of the data.") from error


def _apply_orientation(image: Image.Image) -> Image.Image:
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    if orientation not in _INVERSE_TRANSPOSITIONS:
        return image
    if image.format == "TIFF":
        # Slide readers ignore a TIFF's Orientation tag, and Pillow applies it while loading.
        return image.transpose(_INVERSE_TRANSPOSITIONS[orientation])
    ImageOps.exif_transpose(image, in_place=True)
    return image


def open_image(path: Path) -> Slide:
    return as_slide(path, read_pixels(path))


def read_pixels(path: Path) -> np.ndarray:
    """(y, x, 3) uint8, with white behind what is transparent."""
    with opened_image(path) as image:
        if image.mode.startswith(("I", "F")):
            raise WsitxError(f"{path} has more than 8 bits a channel. Models take 8-bit brightfield images.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def as_slide(path: Path, pixels: np.ndarray) -> Slide:
    """An image in memory as a one-level slide, so that it is cut and scaled as slides are. It joins no project."""
    level = Level(pixels.shape[1], len(pixels), 1, lambda left, top, right, bottom: pixels[top:bottom, left:right])
    return Slide(path, str(path), [level])
