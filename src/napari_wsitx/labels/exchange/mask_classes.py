"""Which class each pixel of a mask image is."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_wsitx import limits
from napari_wsitx.classes import Color, hex_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.exchange.class_table import Entry
from napari_wsitx.rasters.raster import Legend, Raster

_log = logging.getLogger(__name__)
MARGIN = 8
"""How far a pixel's class may depend on its neighbours."""
_BACKGROUNDS: tuple[Color, ...] = ((0, 0, 0), (255, 255, 255))
_MOST_COLORS = 64
_MOST_UNNAMED_CLASSES = 255  # more values than these number objects
_SAME_COLOR, _BLURRED_COLOR = 6, 48  # distances in grey levels
_UNSURE = -1
_GIVE_A_TABLE = "Give a table from colour to class: --classes, or drop it with the mask."


class MaskClasses:
    """Numbers the values or colours of a mask as they are met. 0 is unlabelled."""

    def __init__(self, raster: Raster, table: Sequence[Entry] | None, path: Path) -> None:
        self._raster, self._table, self._path = raster, table, path
        self._numbers: dict[int | Color, int] = {}
        self._left_out: Counter[str] = Counter()
        if raster.is_lossy and not table:
            raise WsitxError(f"{path} is a JPEG, whose colours are not exact. {_GIVE_A_TABLE}")
        self.ignores_zero = not raster.is_rgb and self._number(0) == 0

    def copy(self) -> "MaskClasses":
        """Return an instance that numbers pixels as this one does, without affecting this one's legend."""
        duplicate = copy.copy(self)
        duplicate._numbers = dict(self._numbers)
        duplicate._left_out = Counter()
        return duplicate

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """(y, x, channel) -> (y, x)."""
        keys = self._keys(cells).ravel()
        starts = np.r_[0, np.flatnonzero(keys[1:] != keys[:-1]) + 1]
        distinct, which = np.unique(keys[starts], return_inverse=True)
        is_many = len(distinct) > _MOST_COLORS
        if self._table and (self._raster.is_lossy or (is_many and self._raster.is_rgb)):
            return self._blurred(cells)
        if is_many and (self._raster.is_rgb or len(starts) > len(keys) / 2):
            raise WsitxError(
                f"{self._path} has too many colours for a mask: it is a picture, or blurred. {_GIVE_A_TABLE}"
            )
        lengths = np.diff(starts, append=len(keys))
        meanings = [_unpacked(key) if self._raster.is_rgb else key for key in distinct.tolist()]
        numbers = np.array([self._number(each) for each in meanings])
        for index in np.flatnonzero(numbers == _UNSURE)[:_MOST_COLORS]:
            self._left_out[_in_words(meanings[index])] += int(lengths[which == index].sum())
        numbers = numbers.clip(0)
        return numbers.astype(np.min_scalar_type(numbers.max()))[which].repeat(lengths).reshape(cells.shape[:2])

    def take_white_for_a_class(self) -> bool:
        """For a mask that has turned out to hold only black and white. Returns whether it has."""
        if is_two_tone := self._numbers.keys() == set(_BACKGROUNDS):
            self._numbers[_BACKGROUNDS[1]] = 0 if self._table else 1
        return is_two_tone and not self._table

    def legend(self) -> dict[int, Legend]:
        """Once all has been read."""
        if self._left_out:
            commonest = ", ".join(key for key, _ in self._left_out.most_common(3))
            _log.warning(
                f"{self._left_out.total():,} pixels of {self._path} are not in its class table, "
                f"and stay unlabelled: {commonest}."
            )
        if self._table:
            return {number: (each.name, each.color) for number, each in enumerate(self._table, 1)}
        keys = {number: key for key, number in self._numbers.items() if number}
        are_objects = len(keys) > _MOST_UNNAMED_CLASSES
        return {number: self._described(keys[number], are_objects) for number in sorted(keys, key=keys.__getitem__)}

    def _described(self, key: int | Color, are_objects: bool) -> Legend:
        if isinstance(key, tuple):
            return hex_color(key), key
        name, color = self._raster.values.get(key, (None, None))
        return name or (None if are_objects else f"Class {key}"), color or self._in_palette(key)

    def _keys(self, cells: np.ndarray) -> np.ndarray:
        if self._raster.is_rgb:
            if cells.dtype != np.uint8:
                raise WsitxError(f"{self._path} has more than 8 bits a colour. Save the mask as an ordinary PNG.")
            packed = cells[..., 0].astype(np.int32) << 16 | cells[..., 1].astype(np.int32) << 8 | cells[..., 2]
            return np.where(cells[..., 3] > 127, packed, _UNSURE) if cells.shape[2] > 3 else packed
        if cells.shape[2] > 1:
            raise WsitxError(f"{self._path} has {cells.shape[2]} channels and no labels. Give a mask, with one.")
        if (
            cells.dtype.kind == "f"
            and not (np.isfinite(cells := np.nan_to_num(cells, posinf=0.5, neginf=0.5)) & (cells % 1 == 0)).all()
        ):
            raise WsitxError(f"{self._path} holds fractions, not classes. Give a mask of whole values.")
        return cells[..., 0].astype(np.int64) if cells.dtype.kind in "fb" else cells[..., 0]

    def _number(self, key: int | Color | None) -> int:
        if key is None:  # transparent
            return 0
        if key not in self._numbers:
            limits.check(len(self._numbers), limits.OBJECTS, self._path, "values", "Split it.")
            is_background = key in (0, *_BACKGROUNDS) and not self._raster.values.get(0, (None,))[0]
            if self._table:
                self._numbers[key] = self._in_table(key) or (0 if is_background else _UNSURE)
            else:
                self._numbers[key] = 0 if is_background else len(self._numbers) + 1
        return self._numbers[key]

    def _in_table(self, key: int | Color) -> int:
        assert self._table
        has_colors = any(each.color for each in self._table)
        if isinstance(key, tuple) and not has_colors and len(set(key)) == 1:  # grey values, saved as RGB
            key = key[0]
        if isinstance(key, int) and any(each.value is not None for each in self._table):
            return next((number for number, each in enumerate(self._table, 1) if each.value == key), 0)
        color = key if isinstance(key, tuple) else self._in_palette(key) or (key, key, key)
        number, distance = self._nearest(np.array([color]))
        return int(number[0]) if distance[0] <= _SAME_COLOR else 0

    def _in_palette(self, value: int) -> Color | None:
        palette = self._raster.palette
        return None if palette is None or value >= len(palette) else tuple(palette[value].tolist())

    def _nearest(self, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number of the table's nearest colour, or 0 for a background, and how far it is."""
        assert self._table
        listed = {
            each.color or (each.value,) * 3: number
            for number, each in enumerate(self._table, 1)
            if each.color or self._raster.is_lossy
        }
        known = dict.fromkeys(_BACKGROUNDS, 0) | listed
        distances = np.linalg.norm(colors[:, None] - np.array(list(known), np.float32), axis=2)
        return np.array(list(known.values()), np.int16)[distances.argmin(axis=1)], distances.min(axis=1)

    @cached_property
    def _color_cube(self) -> np.ndarray:
        numbers, distances = self._nearest((np.indices((32,) * 3).reshape(3, -1).T * 8 + 4).astype(np.float32))
        return np.where(distances <= _BLURRED_COLOR, numbers, _UNSURE).reshape(32, 32, 32)

    def _blurred(self, cells: np.ndarray) -> np.ndarray:
        """Where two colours blend, the mix may look like a third. So edges take the class of the nearest flat place."""
        red, green, blue = np.moveaxis(np.broadcast_to(cells[..., :3], (*cells.shape[:2], 3)) >> 3, -1, 0)
        numbers = self._color_cube[red, green, blue]
        numbers[ndimage.morphological_gradient(numbers, 3) != 0] = _UNSURE
        if (unsure := numbers == _UNSURE).any():
            distances, nearest = ndimage.distance_transform_edt(unsure, return_indices=True)
            numbers = np.where(distances < MARGIN - 1, numbers[*nearest], _UNSURE)
            if count := int(np.count_nonzero(numbers == _UNSURE)):
                self._left_out[
                    hex_color(tuple(np.resize(np.median(cells[numbers == _UNSURE], axis=0), 3).astype(int)))
                ] += count
        return numbers.clip(0)


def _unpacked(key: int) -> Color | None:
    return None if key == _UNSURE else (key >> 16, key >> 8 & 255, key & 255)


def _in_words(key: int | Color | None) -> str:
    return hex_color(key) if isinstance(key, tuple) else str(key)
