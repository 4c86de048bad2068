"""What a reader returns: an image's levels, and what its file says about them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from napari_wsitx.classes import Color
from napari_wsitx.frame import Stage
from napari_wsitx.rasters.level import Level

_MICRONS = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    "inch": 25400.0,
}
_HASHED_WHOLE = 32_000_000  # bytes
_PROBES, _PROBE_SIDE = 6, 48

Legend = tuple[str | None, Color | None]
"""A name and a colour, each where the file has one."""


@dataclass(frozen=True)
class Raster:
    """The main image of a file. A slide's label and macro images are never read."""

    levels: Sequence[Level]
    identity: bytes
    """The same for every copy of the file, whichever library reads it."""
    is_rgb: bool = False
    """The channels are red, green, blue and perhaps alpha."""
    is_plain_rgb: bool = False
    """They are known, without a read, to be 8-bit RGB alone."""
    pixel_size: tuple[float, float] | None = None
    """Microns, as stated."""
    stated_step: float | None = None
    """The size of its pixels in those of its slide, where that has no resolution."""
    corner: tuple[float, float] = (0, 0)
    """Where a map lies on its slide, in its own pixels."""
    channels: Sequence[Legend] = ()
    values: Mapping[int, Legend] = field(default_factory=dict)
    """What a label image's values mean."""
    palette: np.ndarray | None = None
    """(values, 3) uint8."""
    profile: bytes | None = None
    """ICC."""
    is_ome: bool = False
    is_inverted: bool = False
    """Zero shows as white."""
    is_lossy: bool = False
    is_fluorescence: bool = False
    origin: tuple[int, int] = (0, 0)
    background: Color = (255, 255, 255)
    stage: Stage | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].width, self.levels[0].height


def in_microns(width: object, height: object, unit: object) -> tuple[float, float] | None:
    try:
        factor = _MICRONS[str(unit).lower()]
        return float(str(width)) * factor, float(str(height)) * factor
    except (KeyError, ValueError):
        return None


def file_identity(path: Path) -> bytes:
    """Stored bytes name an image, never decoded pixels, which differ between JPEG libraries."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        if size <= _HASHED_WHOLE:
            return hashlib.file_digest(stream, "sha256").digest()
        samples = hashlib.sha256(str(size).encode())
        for part in range(64):
            stream.seek(size * part // 64)
            samples.update(stream.read(65536))
        return samples.digest()


def probe_boxes(level: Level) -> list[tuple[int, int, int, int]]:
    """Small boxes spread over a level, for a quick look at an image of any size."""
    lefts, tops = (
        sorted({max(length * (2 * n + 1) // (2 * _PROBES) - _PROBE_SIDE // 2, 0) for n in range(_PROBES)})
        for length in (level.width, level.height)
    )
    return [(x, y, min(x + _PROBE_SIDE, level.width), min(y + _PROBE_SIDE, level.height)) for y in tops for x in lefts]
