"""A slide: its frame, and its pixels at any scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from napari_wsitx.classes import Color
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Stage, Window
from napari_wsitx.rasters.level import Level
from napari_wsitx.slides.channels import Channel, composite, looks_dark, sample_pixels
from napari_wsitx.slides.damage import read_around_damage
from napari_wsitx.slides.grid import DEFAULT_MPP
from napari_wsitx.slides.pyramid import COARSEST, Pyramid
from napari_wsitx.slides.resampling import NEARLY_THE_SAME, resample

if TYPE_CHECKING:
    import dask.array

PLAUSIBLE_MPP = (0.05, 50.0)
"""Outside it lie the values that files carry by mistake: 72, 96 or 300 dpi, or a wrong unit."""
_MOST_ENLARGED = 32
_BLANK_RANGE = 64  # grey levels; bare glass may be colourless too


@dataclass(frozen=True, eq=False)
class Slide:
    path: Path
    key: str
    """Identifies the slide for its labels. It is `file_key`, unless a project knows an earlier version of the file."""
    stored_levels: Sequence[Level]
    file_key: str = ""
    """A digest of samples of the file, so it is the same wherever the file is moved."""
    get_fingerprint: Callable[[], str] = str
    """Returns a digest that changes with any edit of the file. Cached results are keyed by it."""
    file_mpp: float | None = None
    given_mpp: float | None = None
    origin: tuple[int, int] = (0, 0)
    background: Color = (255, 255, 255)
    stage: Stage | None = None
    channels: tuple[Channel, ...] = ()
    """Those of a grey or fluorescence image. An RGB image has none."""
    dtype: np.dtype = field(default=np.dtype(np.uint8))
    profile: bytes | None = None
    stated_fluorescence: bool = False
    made_levels: Sequence[Level] = ()
    """Those that the file lacks."""
    in_pixels: bool = False
    """The user chose to do without a resolution, so models take the pixels as they are."""

    def __repr__(self) -> str:
        return f"<Slide {self.path.name}: {self.width} x {self.height}, mpp {self.mpp}>"

    @property
    def width(self) -> int:
        return self.stored_levels[0].width

    @property
    def height(self) -> int:
        return self.stored_levels[0].height

    @property
    def mpp(self) -> float | None:
        """Microns per level-0 pixel, or None if unknown."""
        return self.given_mpp or self.file_mpp

    @property
    def frame(self) -> Frame:
        return Frame(self.width, self.height, self.mpp, self.origin, self.stage)

    @property
    def level_windows(self) -> list[Window]:
        return self.frame.window().pyramid(COARSEST)

    @cached_property
    def levels(self) -> "list[dask.array.Array]":
        """Lazy arrays, finest first, each half the size of the one before.

        They are (y, x, 3) uint8 for RGB, (y, x) for grey, and otherwise (y, x, channel) of the stored type.
        """
        levels = Pyramid(self.level_windows, self.read_stored, self.blank).levels
        return [level[..., 0] for level in levels] if len(self.channels) == 1 else levels

    @property
    def blank(self) -> np.ndarray:
        """A pixel where nothing was scanned."""
        return np.zeros(len(self.channels), self.dtype) if self.channels else np.array(self.background, np.uint8)

    @cached_property
    def kind(self) -> Literal["brightfield", "grey", "fluorescence"]:
        if self.channels:
            return "grey" if len(self.channels) == 1 else "fluorescence"
        if self.stated_fluorescence or looks_dark(colors := sample_pixels(self.stored_levels[-1])):
            return "fluorescence"
        is_blank = np.ptp(colors) < _BLANK_RANGE
        return "brightfield" if is_blank or np.ptp(colors, axis=1).any() else "grey"

    def with_mpp(self, mpp: float | None) -> "Slide":
        """This slide with its true resolution given; None changes nothing."""
        return self if mpp is None else replace(self, given_mpp=checked_mpp(mpp))

    def require_brightfield(self) -> None:
        if self.kind != "brightfield":
            raise WsitxError(
                f"{self.path.name} is a {self.kind} image. The models have learnt from colour brightfield images, "
                "so their answers would mean nothing here. You can view, label and export it."
            )

    def require_mpp(self) -> float:
        if self.mpp is None:
            raise WsitxError(
                f"{self.path.name} does not state a believable resolution, and models need one. Give its microns "
                "per pixel (about 0.5 at 20x, 0.25 at 40x): --mpp, mpp= in Python, or Resolution in the dock."
                + ("" if self.in_pixels else " Or work in pixels: --in-pixels, or the same button.")
            )
        return self.mpp

    def step_for(self, mpp: float, *, any_kind: bool = False) -> float:
        """How many of this slide's pixels a model's pixel of `mpp` spans. A slide in pixels counts as the usual 20x."""
        if not any_kind:
            self.require_brightfield()
        step = mpp / (DEFAULT_MPP if self.in_pixels and self.mpp is None else self.require_mpp())
        if step < 1 / _MOST_ENLARGED:
            raise WsitxError(
                f"{self.path.name} has {self.mpp:g} um per pixel, which is too coarse for a model of {mpp:g}. "
                "Check its resolution, or give a finer scan."
            )
        return step

    def read(self, window: Window) -> np.ndarray:
        """The (y, x, 3) uint8 pixels of `window`, with the background colour beyond the slide's edge."""
        return self._as_rgb(self.read_stored(window))

    def read_mirrored(self, window: Window) -> np.ndarray:
        """Like `read`, with the slide's mirror image beyond its edge, which gives a model tissue for context."""
        return window.mirrored(self.read, self.frame.bounds)

    def picture(self, window: Window) -> np.ndarray:
        """Like `read`, with stripes in place of an error where the file is damaged."""
        return self._as_rgb(read_around_damage(self.read_stored, window, self.blank))

    def _as_rgb(self, cells: np.ndarray) -> np.ndarray:
        return composite(cells, self.channels) if self.channels else cells

    def read_stored(self, window: Window) -> np.ndarray:
        """(y, x, channel), of the stored type."""
        level = self._level_for(window.step)
        left, top, right, bottom = (round(edge / level.step, 6) for edge in window.bounds)
        # Filters reach past a window's edge. On level 0 they must not, so that a tile equals its cut-out file.
        ratio = window.step / level.step
        margin = 0 if level.step == 1 or ratio % 1 == 0 else math.ceil(2 * ratio)
        x, y = math.floor(left) - margin, math.floor(top) - margin
        pixels = self._read_padded(level, x, y, math.ceil(right) + margin, math.ceil(bottom) + margin)
        return resample(pixels, window.width, window.height, (left - x, top - y, right - x, bottom - y))

    def _level_for(self, step: float) -> Level:
        """The coarsest that is fine enough. A 40x slide's half size counts for 20x, whatever the scanner's decimals."""
        coarsest = step * (1 + NEARLY_THE_SAME)
        return next((level for level in self._coarsest_first if level.step < coarsest), self.stored_levels[0])

    @cached_property
    def _coarsest_first(self) -> list[Level]:
        return sorted((*self.stored_levels, *self.made_levels), key=lambda level: -level.step)

    def _read_padded(self, level: Level, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(right, level.width), min(bottom, level.height)
        if (x0, y0, x1, y1) == (left, top, right, bottom):
            return level.read(x0, y0, x1, y1)
        pixels = np.full((bottom - top, right - left, len(self.blank)), self.blank)
        if x0 < x1 and y0 < y1:
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] = level.read(x0, y0, x1, y1)
        return pixels


def checked_mpp(mpp: float) -> float:
    low, high = PLAUSIBLE_MPP
    if not low <= mpp <= high:
        raise WsitxError(f"{mpp} is not a believable resolution. Give microns per pixel, from {low} to {high:g}.")
    return float(mpp)


def shared_mpp(slides: Sequence[Slide], mpp: float) -> float | None:
    """The resolution of a model that learns from these slides at `mpp`: unknown, if they are in pixels."""
    unknown = [slide for slide in slides if slide.mpp is None]
    if unknown and len(unknown) < len(slides):
        raise WsitxError(
            f"{unknown[0].path.name} has no resolution, and other slides have one, so their scales cannot be matched. "
            "Give its microns per pixel, or leave it out."
        )
    return None if unknown else mpp
