"""A folder with `images/` and `masks/`, whose masks hold indices, palette indices or colours."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from napari_wsitx import tables
from napari_wsitx.classes import Color, default_color, hex_color, parse_color
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.labels.exchange.class_table import FILE_NAME, Entry, read_class_table
from napari_wsitx.learning.data import GROUP_COLUMNS, image_mask_pairs, read_groups
from napari_wsitx.learning.segmentation.scenes import (
    MOST_CLASSES,
    PLACES,
    Places,
    Scene,
    SceneSet,
    check_class_count,
)
from napari_wsitx.models.transunet import IGNORED
from napari_wsitx.progress import Progress
from napari_wsitx.rasters.level import Recent
from napari_wsitx.slides.images import as_slide, opened_image, read_pixels

_log = logging.getLogger(__name__)
Key = int | Color
"""What stands for a class in the masks."""
_BYTES_KEPT = 1_000_000_000
_TILES_TABLE = "tiles.csv"
_GREYS = np.arange(256)[:, None].repeat(3, 1)


@dataclass(frozen=True)
class _Mask:
    """What one mask holds, without its pixels."""

    colors: dict[int, Color]
    """Of each code that occurs."""
    is_grey: bool
    has_indices: bool
    has_palette: bool
    areas: dict[int, int]
    points: dict[int, np.ndarray]
    frame: Frame
    digest: str


def scenes_of_files(data: Path, ignore: int | str | None, progress: Progress) -> SceneSet:
    """`ignore` is the value, or the colour, of unlabelled pixels."""
    pairs, masks = image_mask_pairs(data), []
    for number, pair in enumerate(pairs):
        progress("Reading masks", number, len(pairs))
        masks.append(_summary(*pair))
    table = read_class_table(data / FILE_NAME) if (data / FILE_NAME).is_file() else []
    by_color = _are_colors(masks) or any(each.value is None for each in table)
    keys = [{code: color if by_color else _index(mask, code) for code, color in mask.colors.items()} for mask in masks]
    colors = {own[code]: color for mask, own in zip(masks, keys, strict=True) for code, color in mask.colors.items()}
    ignored = _ignored(ignore, by_color, data)
    if ignored is not None and ignored not in {*colors, *colors.values()}:
        _log.warning(f"No mask in {data} has {ignore}, so nothing is ignored.")
    counted = (key for key in sorted(colors) if ignored not in (key, colors[key]))
    entries = {key: entry for key in counted if (entry := _entry(key, table))}
    firsts = {entry.name: key for key, entry in reversed(entries.items())}
    classes = list(dict.fromkeys(entry.name for entry in entries.values()))
    check_class_count(len(classes), data)
    indices = {key: classes.index(entry.name) for key, entry in entries.items()}
    pixels, codes = (Recent(_BYTES_KEPT).remembering(each) for each in (read_pixels, lambda file: _codes(file)[0]))

    def targets(file: Path, lookup: np.ndarray, window: Window) -> np.ndarray:
        own = codes(file)
        return lookup[window.sampled(own, Window(0, 0, *own.shape[::-1]))]

    scenes, slides = [], _slides_of(data)
    for (image, file), mask, own in zip(pairs, masks, keys, strict=True):
        if used := {code: indices[key] for code, key in own.items() if key in indices}:
            lookup = np.full(256, IGNORED, np.int16)
            lookup[list(used)] = list(used.values())
            read, load = partial(targets, file, lookup), partial(lambda image: as_slide(image, pixels(image)), image)
            group = digest_of(slides.get(image.name, image.name))
            scenes.append(Scene(image.name, group, mask.frame, load, read, read, _places(mask, used)))
    shows_colors = not all(mask.is_grey for mask in masks)
    return SceneSet(
        data.resolve().name,
        scenes,
        classes,
        [
            entries[firsts[name]].color or (colors[firsts[name]] if shows_colors else default_color(n))
            for n, name in enumerate(classes)
        ],
        [value if isinstance(value := firsts[name], int) else n for n, name in enumerate(classes)],
        digest_of(([(file.name, mask.digest) for (_, file), mask in zip(pairs, masks, strict=True)], indices)),
    )


def _codes(file: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """A code from 0 to 255 for each pixel, each code's colour, and whether the codes are the file's own."""
    with opened_image(file) as image:
        if image.format == "JPEG":
            raise WsitxError(f"{file} is a JPEG, whose values are not exact. Save the masks as PNG.")
        if image.mode == "P":
            return np.asarray(image), np.resize(image.getpalette() or 0, (256, 3)), True
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if values.ndim == 3:
        packed = values.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        if len(found := np.unique(packed)) > MOST_CLASSES:
            raise WsitxError(f"{file} has {len(found):,} colours: it is a picture, or blurred. Give exact masks.")
        return found.searchsorted(packed).astype(np.uint8), found[:, None] >> np.array([16, 8, 0]) & 255, False
    if values.min() < 0 or values.max() > 255 or (values % 1).any():
        raise WsitxError(f"{file} is not a mask of class indices. Save it with whole values from 0 to 255.")
    return values.astype(np.uint8), _GREYS, True


def _summary(image: Path, file: Path) -> _Mask:
    codes, palette, has_indices = _codes(file)
    with opened_image(image) as opened:
        if opened.size != codes.shape[::-1]:
            raise WsitxError(f"{file} is not the size of {image}. Give masks of their images' size.")
    rng, counts = np.random.default_rng(0), np.bincount(codes.ravel())
    found = np.flatnonzero(counts).tolist()
    points = {
        code: np.column_stack(np.divmod(rng.choice(np.flatnonzero(codes == code), PLACES), codes.shape[1])[::-1]) + 0.5
        for code in found
    }
    return _Mask(
        {code: tuple(palette[code].tolist()) for code in found},
        not np.ptp(palette[found], axis=1).any(),
        has_indices,
        has_indices and palette is not _GREYS,
        {code: int(counts[code]) for code in found},
        {code: each.astype(np.float32) for code, each in points.items()},
        Frame(*codes.shape[::-1]),
        digest_of((image.stat().st_size, digest_of(codes.tobytes()))),
    )


def _are_colors(masks: Sequence[_Mask]) -> bool:
    """Programs that shrink PNGs give each file a palette of its own, and then only the colours mean the same."""
    palette: dict[int, Color] = {}
    return any(
        not mask.has_indices or any(palette.setdefault(code, color) != color for code, color in mask.colors.items())
        for mask in masks
        if mask.has_palette or not mask.is_grey
    )


def _index(mask: _Mask, code: int) -> Key:
    return code if mask.has_indices else mask.colors[code][0]


def _ignored(given: int | str | None, by_color: bool, data: Path) -> Key | None:
    if given is None:
        return None
    if re.fullmatch("[0-9]{1,3}", text := str(given).strip()) and int(text) < 256:
        return (int(text),) * 3 if by_color else int(text)
    if (color := parse_color(text)) is None:
        raise WsitxError(f"{given!r} is no value of the masks in {data}. Give 0 to 255, or a colour as #RRGGBB.")
    return color


def _entry(key: Key, table: Sequence[Entry]) -> Entry | None:
    """What a table does not list is unlabelled."""
    if not table:
        return Entry(hex_color(key) if isinstance(key, tuple) else str(key))
    return next((each for each in table if key in (each.value, each.color)), None)


def _places(mask: _Mask, indices: Mapping[int, int]) -> Places:
    areas = np.repeat([mask.areas[code] for code in indices], PLACES)
    points = np.concatenate([mask.points[code] for code in indices])
    classes = np.repeat(list(indices.values()), PLACES)
    return Places(points, classes, areas / PLACES, np.sqrt(areas) / PLACES, np.zeros(len(areas), bool))


def _slides_of(data: Path) -> dict[str, str]:
    """An exported training set says which slide each image is from."""
    if not (data / _TILES_TABLE).is_file():
        return {}
    rows = tables.read_table(data / _TILES_TABLE, required=[["path"]], optional=GROUP_COLUMNS).rows
    return {
        PureWindowsPath(row.fields["path"]).name: patient or slide
        for row, (patient, slide, _) in zip(rows, read_groups(rows), strict=True)
        if patient or slide
    }
