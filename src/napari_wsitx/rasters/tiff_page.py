"""The tiles or strips of one image in a TIFF."""

import logging
import math
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import tifffile
from PIL import Image

from napari_wsitx import limits
from napari_wsitx.errors import DamagedPixelsError, WsitxError

_J2K_SIGNATURE = b"\xff\x4f\xff\x51"  # the SOC and SIZ markers
_J2K_CHROMA_SUBSAMPLING_OFFSET = 46  # XRsiz of the second component
_J2K_CODING_STYLE_MARKER = b"\xff\x52"
_J2K_COMPONENT_TRANSFORM_OFFSET = 8  # from the coding style marker


@contextmanager
def opened_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile only logs that a page or a tag lies past the end of the file, and would go on without it."""
    thread, complaints = threading.get_ident(), list[str]()

    def take(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            complaints.append(record.getMessage())
        return record.thread != thread

    tifffile.logger().addFilter(take)
    try:
        with tifffile.TiffFile(path) as tiff:
            len(tiff.pages)
            if any(re.search("invalid (page|value) offset|invalid offset to first page", each) for each in complaints):
                raise WsitxError(f"{path} is cut short (truncated), or damaged. Copy it again.")
            yield tiff
    finally:
        tifffile.logger().removeFilter(take)


class SharedFile:
    """Reads for several threads."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        self._stream = path.open("rb", buffering=0)
        weakref.finalize(self, self._stream.close)
        self._lock = threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        try:
            with self._lock:
                self._stream.seek(offset)
                return self._stream.read(length)
        except OSError as error:
            raise WsitxError(
                f"Cannot read {self.path}: {error.strerror}. Check that its drive is connected."
            ) from error


class Page:
    def __init__(self, page: tifffile.TiffPage | tifffile.TiffFrame, file: SharedFile) -> None:
        self.file = file
        self.tags = tags = cast(tifffile.TiffPage, page.keyframe)
        self.planes, _, height, width, self.samples = tags.shaped
        limits.check(
            self.planes * self.samples, limits.CHANNELS, file.path, "channels", "Check that it is not damaged."
        )
        self.size = width, height
        self.tile_size = (tags.tilewidth, tags.tilelength) if tags.is_tiled else (width, min(tags.rowsperstrip, height))
        self.offsets, self.lengths = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
        if (missing := int((self.offsets + self.lengths).max()) - file.size) > 0:
            raise WsitxError(f"{file.path} is cut short (truncated) by at least {missing:,} bytes. Copy it again.")
        if not tags.is_tiled and tags.is_final and tags.dtype:
            self._cut_into_rows(width * self.samples * tags.dtype.itemsize)
        advice = "Save it as a tiled TIFF."
        pixels = math.prod(self.tile_size) * max(self.planes * self.samples / 4, 1)
        limits.check(pixels, limits.UNTILED_PIXELS, file.path, "pixels in one piece", advice)
        self.across, self.down = (math.ceil(n / side) for n, side in zip(self.size, self.tile_size, strict=True))
        self._tables = getattr(page, "jpegtables", None)
        self._decoder = tags.decode  # tifffile reads the file to make it, and that will be closed

    def _cut_into_rows(self, row_bytes: int) -> None:
        """Uncompressed pixels can be read from any row on, even where the file calls them one strip."""
        self.tile_size = self.size[0], 1
        self.offsets = self.offsets[0] + row_bytes * np.arange(self.planes * self.size[1])
        self.lengths = np.full(len(self.offsets), row_bytes)

    def stored(self, index: int) -> bytes:
        return self.file.read(self.offsets[index], self.lengths[index])

    def fingerprint(self) -> bytes:
        """Every tile's length, and the bytes of a few."""
        samples = (self.stored(len(self.offsets) * part // 16)[:4096] for part in range(16))
        return self.lengths.astype("<i8").tobytes() + b"".join(samples)

    def is_empty(self, left: int, top: int, right: int, bottom: int) -> bool:
        width, height = self.tile_size
        rows, columns = np.mgrid[top // height : math.ceil(bottom / height), left // width : math.ceil(right / width)]
        indices = (rows * self.across + columns).ravel()
        blank = self._blank
        return blank is not None and all(self.lengths[n] == len(blank) and self.stored(n) == blank for n in indices)

    @cached_property
    def _blank(self) -> bytes | None:
        """How a tile of zeros is stored, if the shortest is one."""
        shortest = int(self.lengths.argmin())
        return None if self.planes > 1 or self.tile(*divmod(shortest, self.across)).any() else self.stored(shortest)

    def tile(self, row: int, column: int) -> np.ndarray:
        """(y, x, channel)."""
        indices = [(plane * self.down + row) * self.across + column for plane in range(self.planes)]
        try:
            planes = [self._decode(index) for index in indices]
        except (ValueError, RuntimeError, IndexError) as error:
            x, y = column * self.tile_size[0], row * self.tile_size[1]
            raise DamagedPixelsError(self.file.path, x, y, error) from error
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    def _decode(self, index: int) -> np.ndarray:
        tags, (width, height) = self.tags, self.tile_size
        assert tags.dtype
        if not self.lengths[index]:  # not scanned
            blank = 255 if self.samples >= 3 and tags.dtype == np.uint8 else 0
            return np.full((height, width, self.samples), blank, tags.dtype)
        if not tags.is_tiled and tags.is_final:
            stored = np.frombuffer(self.stored(index), tags.dtype.newbyteorder(tags.parent.byteorder))
            return stored.astype(tags.dtype).reshape(1, width, self.samples)
        encoded_tile = self.stored(index)
        cells, _, _ = self._decoder(encoded_tile, index, jpegtables=self._tables, jpegheader=tags.jpegheader)
        assert cells is not None
        is_aperio_ycbcr = tags.compression == tifffile.COMPRESSION.APERIO_JP2000_YCBC and self.samples == 3
        if is_aperio_ycbcr and tags.dtype == np.uint8 and _decodes_without_color_conversion(encoded_tile):
            ycbcr_image = Image.frombytes("YCbCr", cells[0].shape[1::-1], cells[0].tobytes())
            return np.asarray(ycbcr_image.convert("RGB"))
        return cells[0]


def _decodes_without_color_conversion(codestream: bytes) -> bool:
    """Return whether imagecodecs gives the stored samples of this JPEG 2000 tile.

    It converts to RGB itself if the chroma is subsampled, if the codestream declares a component transform, or if the
    tile is in a JP2 container, which names its color space.
    """
    if not codestream.startswith(_J2K_SIGNATURE):
        return False
    is_subsampled = codestream[_J2K_CHROMA_SUBSAMPLING_OFFSET] != 1
    coding_style_offset = codestream.index(_J2K_CODING_STYLE_MARKER, _J2K_CHROMA_SUBSAMPLING_OFFSET)
    has_component_transform = codestream[coding_style_offset + _J2K_COMPONENT_TRANSFORM_OFFSET] != 0
    return not is_subsampled and not has_component_transform
