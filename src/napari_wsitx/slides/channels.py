"""What an image's channels are: the colours of a brightfield slide, or intensities."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from napari_wsitx.classes import Color
from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.rasters.level import Level
from napari_wsitx.rasters.raster import Raster, probe_boxes

_WHITE: Color = (255, 255, 255)
_DYES: tuple[Color, ...] = ((0, 0, 255), (0, 255, 0), (255, 0, 0), (255, 0, 255), (255, 255, 0), (0, 255, 255))
_BLACK = 12  # of 255: unscanned, or around a microscope's field
_DIM = 40


@dataclass(frozen=True)
class Channel:
    name: str
    color: Color
    limits: tuple[float, float]
    """The values that show as black and as full colour."""


def interpreted(raster: Raster) -> tuple[list[Level], tuple[Channel, ...], np.dtype]:
    """Levels of 8-bit RGB and no channels, or else the stored intensities with their channels."""
    levels, palette = list(raster.levels), raster.palette
    if palette is not None:
        return _mapped(levels, lambda cells: palette.take(cells[..., 0], 0, mode="clip")), (), np.dtype(np.uint8)
    if raster.is_plain_rgb:
        return levels, (), np.dtype(np.uint8)
    if raster.is_inverted:
        levels = _mapped(levels, lambda cells: -cells if cells.dtype.kind == "f" else ~cells)
    if (sample := sample_pixels(levels[-1])).dtype == bool:
        levels, sample = _mapped(levels, lambda cells: cells.astype(np.uint8)), sample.astype(np.uint8)
    top = float(np.nanmax(sample[:, :3], initial=1))
    full = 255 if sample.dtype == np.uint8 else 1 if top <= 1 else 2 ** max(math.ceil(math.log2(top + 1)), 8) - 1
    # Converters store a brightfield slide's colours as three channels, like any others.
    if raster.is_rgb or (sample.shape[1] == 3 and not looks_dark(sample * (255 / full))):
        return _mapped(levels, lambda cells: _as_rgb(cells, full, raster.background)), (), np.dtype(np.uint8)
    channels = []
    for number, values in enumerate(sample.T):
        name, color = raster.channels[number] if len(raster.channels) == sample.shape[1] else (None, None)
        color = color or (_WHITE if sample.shape[1] == 1 else _DYES[number % len(_DYES)])
        known = values[np.isfinite(values)]
        low, high = np.percentile(known, (0.1, 99.9)).tolist() if len(known) else (0, 1)
        channels.append(Channel(name or f"channel {number + 1}", color, (low, high if high > low else low + 1)))
    return levels, tuple(channels), sample.dtype


def sample_pixels(level: Level) -> np.ndarray:
    """(n, channel), from all over the level."""
    probes = []
    for box in (boxes := probe_boxes(level)):
        with suppress(DamagedPixelsError):
            probes.append(level.read(*box))
    return np.concatenate([each.reshape(-1, each.shape[2]) for each in probes or [level.read(*boxes[0])]])


def looks_dark(colors: np.ndarray) -> bool:
    """Light on black, as in fluorescence. Stained tissue lets some of every colour through."""
    lit = colors[colors.max(axis=1) > _BLACK].min(axis=1)
    return bool(np.median(colors.mean(axis=1)) < _DIM and (not len(lit) or np.percentile(lit, 80) < 2 * _DIM))


def composite(cells: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """The channels' colours added up, as 8-bit RGB."""
    low, high = np.array([each.limits for each in channels], np.float32).T
    shares = np.nan_to_num((cells - low) / (high - low)).clip(0, 1)
    return (shares @ np.array([each.color for each in channels], np.float32)).clip(0, 255).astype(np.uint8)


def _mapped(levels: Sequence[Level], convert: Callable[[np.ndarray], np.ndarray]) -> list[Level]:
    def converted(level: Level) -> Level:
        return replace(level, read=lambda *box: convert(level.read(*box)))

    return [converted(level) for level in levels]


def _as_rgb(cells: np.ndarray, full: float, background: Color) -> np.ndarray:
    if cells.dtype == np.uint8 and cells.shape[2] == 3:
        return np.ascontiguousarray(cells)
    colors = cells[..., :3] * np.float32(255 / full)
    if cells.shape[2] > 3:
        opacity = (cells[..., 3:4] / np.float32(full)).clip(0, 1)
        colors = colors * opacity + np.array(background, np.float32) * (1 - opacity)
    return colors.round().clip(0, 255).astype(np.uint8)
