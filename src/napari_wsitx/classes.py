"""Tissue classes and their colours."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

Color = tuple[int, int, int]

# Okabe and Ito's colour-blind-safe set, then Tol's, without the pinks and purples of H&E.
_PALETTE: tuple[Color, ...] = (
    (0, 158, 115),
    (240, 228, 66),
    (0, 114, 178),
    (230, 159, 0),
    (86, 180, 233),
    (213, 94, 0),
    (51, 34, 136),
    (153, 153, 51),
    (17, 119, 51),
    (153, 221, 255),
    (102, 51, 0),
    (187, 204, 51),
)
GREY: Color = (128, 128, 128)


@dataclass(frozen=True)
class TissueClass:
    """`value` stands for the class in rasters, where 0 means none."""

    value: int
    name: str
    color: Color


def default_color(position: int, taken: Collection[Color] = ()) -> Color:
    """The palette's colour at `position`, or the next one that is not taken."""
    start = position % len(_PALETTE)
    rotated = _PALETTE[start:] + _PALETTE[:start]
    return next((color for color in rotated if color not in taken), rotated[0])


def hex_color(color: Color) -> str:
    return "#{:02X}{:02X}{:02X}".format(*color)


@lru_cache(1024)
def parse_color(text: str | None) -> Color | None:
    """From `#RRGGBB`, or three numbers up to 255 with anything between them."""
    text = (text or "").strip()
    if digits := re.fullmatch("#?([0-9a-fA-F]{6})", text):
        channels = list(bytes.fromhex(digits[1]))
    else:
        channels = [int(number) for number in re.findall("[0-9]{1,9}", text)]
    return (channels[0], channels[1], channels[2]) if len(channels) == 3 and max(channels) < 256 else None
