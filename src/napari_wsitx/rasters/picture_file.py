"""JPEG, JPEG 2000, PNG, HEIC and the like, which decode only as a whole."""

import threading
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.level import Level
from napari_wsitx.rasters.raster import Raster, file_identity, in_microns

SUFFIXES = (".jpg", ".jpeg", ".png", ".jp2", ".j2k", ".jpx", ".heic", ".heif", ".bmp", ".webp")
_FORMATS = ("JPEG", "PNG", "JPEG2000", "BMP", "WEBP", "HEIF")
_KEPT_MODES = ("1", "L", "P", "I", "I;16", "F", "RGB", "RGBA")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
_LEAST_TRUE_DPI = 2500  # below it, a figure's print size


def read(path: Path) -> Raster:
    with _open(path) as image:
        # Pillow would decode a whole PNG to look for a late EXIF block.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        width, height = image.size[::-1] if orientation in _QUARTER_TURNS else image.size
        dpi = image.info.get("dpi", (0, 0))
        palette = np.array(image.getpalette() or (), np.uint8).reshape(-1, 3) if image.mode == "P" else None
        return Raster(
            [Level(width, height, 1, _Pixels(path, orientation is not None).read)],
            file_identity(path),
            is_rgb=Image.getmodebase(image.mode) == "RGB" and image.mode != "P",
            is_plain_rgb=image.mode == "RGB",
            pixel_size=in_microns(1 / dpi[0], 1 / dpi[1], "inch") if min(dpi) >= _LEAST_TRUE_DPI else None,
            palette=palette,
            profile=image.info.get("icc_profile"),
            is_lossy=image.format in ("JPEG", "MPO", "HEIF"),
        )


def _open(path: Path) -> Image.Image:
    import pi_heif

    pi_heif.register_heif_opener()
    # Pillow's own limit is below real sizes. Ours takes its place.
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, limits.UNTILED_PIXELS)
    advice = "Save it as a tiled TIFF."
    try:
        image = Image.open(path, formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        limits.check(float("inf"), limits.UNTILED_PIXELS, path, "pixels in one piece", advice)
        raise
    limits.check(image.width * image.height, limits.UNTILED_PIXELS, path, "pixels in one piece", advice)
    return image


class _Pixels:
    """Decoded at the first read, so that `wsitx info` is quick."""

    def __init__(self, path: Path, is_turned: bool) -> None:
        self._path, self._is_turned = path, is_turned
        self._lock = threading.Lock()
        self._image: Image.Image | None = None

    def read(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        with self._lock:
            self._image = self._image or self._decode()
        return np.atleast_3d(np.asarray(self._image.crop((left, top, right, bottom))))

    def _decode(self) -> Image.Image:
        try:
            image = _open(self._path)
            image.load()
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise WsitxError(f"{self._path} is truncated or damaged ({error}). Copy it again.") from error
        if self._is_turned:
            ImageOps.exif_transpose(image, in_place=True)
        return image if image.mode in _KEPT_MODES else image.convert(Image.getmodebase(image.mode))
