"""Mask images of any scale, traced into objects."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.exchange.arrivals import Arrivals
from napari_wsitx.labels.exchange.class_table import class_table, has_class_table
from napari_wsitx.labels.exchange.document import Source
from napari_wsitx.labels.exchange.mask_classes import MARGIN, MaskClasses
from napari_wsitx.labels.exchange.object_count import count_mask_regions, count_top_left_corners
from napari_wsitx.labels.tracing import trace
from napari_wsitx.rasters import zarr_file
from napari_wsitx.rasters.level import whole_step
from napari_wsitx.rasters.opening import is_zarr, open_raster
from napari_wsitx.rasters.raster import Raster

_SAME_SHAPE = 0.005
_MASK_WORDS = re.compile("mask|label|annot", re.IGNORECASE)
_CELL_REACH = 0.75  # a cell's corners lie this near its centre
_LARGEST_GLANCED_AT = 400_000_000  # pixels
_ROWS_GLANCED_AT = _MOST_MASK_COLORS = 64
_MOST_SINGLE_PIXELS = 0.3  # of a mask's runs
_COUNTING_THRESHOLD = 0.01  # of `limits.OBJECTS`; a mask with fewer corners is not worth a pass to count its regions
_PADDED = (0.98, 1.5)  # a map's width over its slide's


def read_masks(source: Source) -> list[Annotation]:
    arrivals = Arrivals(source)
    for path in zarr_file.label_images(source.path) if is_zarr(source.path) else [source.path]:
        _read_one(path, source, arrivals)
    return arrivals.finish()


def looks_like_a_mask(path: Path) -> bool:
    """Few values, in flat patches. A photograph changes from pixel to pixel wherever it is not blank."""
    if is_zarr(path):
        return zarr_file.holds_labels_alone(path)
    with suppress(WsitxError):
        raster = open_raster(path)
        if raster.values or (
            (path.with_suffix(".csv").is_file() or _MASK_WORDS.search(path.stem)) and has_class_table(path)
        ):
            return True
        level = raster.levels[-1]
        if raster.is_lossy or raster.stage or level.width * level.height > _LARGEST_GLANCED_AT:
            return False
        tops = range(0, level.height, max(level.height // _ROWS_GLANCED_AT, 1))
        rows = np.concatenate([level.read(0, top, level.width, top + 1) for top in tops])
        changes = (rows[:, 1:] != rows[:, :-1]).any(axis=2)
        values = len(np.unique(rows[:, 1:][changes], axis=0))
        single_pixels = np.count_nonzero(changes[:, 1:] & changes[:, :-1])
        return (
            values > 0
            and (values <= _MOST_MASK_COLORS or rows.shape[2] == 1)
            and single_pixels < _MOST_SINGLE_PIXELS * changes.sum()
        )
    return False


def _read_one(path: Path, source: Source, arrivals: Arrivals) -> None:
    raster = open_raster(path)
    level, window = raster.levels[0], _placed(raster, source.frame, path)
    has_names = any(name for name, _ in raster.values.values())  # those outrank a table that only lies nearby
    table = None if has_names and not source.classes else class_table(source.classes, path)
    classes = MaskClasses(raster, table, path)

    def read_block(classes: MaskClasses, rows: slice, columns: slice) -> np.ndarray | None:
        bottom, right = min(rows.stop, level.height), min(columns.stop, level.width)
        if classes.ignores_zero and level.is_empty(columns.start, rows.start, right, bottom):
            return None
        margin = MARGIN if raster.is_rgb or raster.is_lossy else 0
        left, top = max(columns.start - margin, 0), max(rows.start - margin, 0)
        numbers = classes.numbers(
            level.read(left, top, min(right + margin, level.width), min(bottom + margin, level.height))
        )
        return numbers[rows.start - top : bottom - top, columns.start - left : right - left]

    max_region_count, is_counted = 0, False

    def read(rows: slice, columns: slice) -> np.ndarray | None:
        nonlocal max_region_count, is_counted
        if (numbers := read_block(classes, rows, columns)) is None:
            return None
        if not is_counted:
            max_region_count += count_top_left_corners(numbers)
            if max_region_count > _COUNTING_THRESHOLD * limits.OBJECTS:
                # A copy, as `classes` tallies the pixels that it leaves out.
                read_again = partial(read_block, classes.copy())
                arrivals.check_object_count(count_mask_regions(window, read_again, source.progress))
                is_counted = True
        corners = np.diff(numbers[1:] != numbers[:-1], axis=1)
        arrivals.count_vertices(int(np.count_nonzero(corners)))
        return numbers

    found = trace(window, read, source.progress)
    if not found and classes.take_white_for_a_class():
        found = trace(window, read, source.progress)
    for number, (name, color) in classes.legend().items():
        for region in found.get(number, ()):
            arrivals.add(region, name, color, tolerance=_CELL_REACH * window.step)


def _placed(raster: Raster, frame: Frame | None, path: Path) -> Window:
    """A mask covers its slide, unless it states a place and a resolution that say otherwise."""
    width, height = raster.size
    pixel_size = raster.pixel_size if raster.is_ome else None  # any other is a print size, such as 72 dpi
    if frame is None:
        if pixel_size or any(raster.corner):
            raise WsitxError(f"{path} has a scale of its own, to be matched with its slide's. Give that with --slide.")
        return Window(0, 0, width, height)
    slide_size = frame.width, frame.height
    step = whole_step(slide_size, raster.size)
    fitted = step or max(slide_size) / max(raster.size)
    fits = all(
        abs(side * fitted - whole) <= fitted + _SAME_SHAPE * whole
        for side, whole in zip(raster.size, slide_size, strict=True)
    )
    stated = pixel_size[0] / frame.mpp if pixel_size and frame.mpp else raster.stated_step
    is_shifted = max(map(abs, raster.corner)) > 0.5
    if (
        stated
        and 0 < stated < max(slide_size)
        and (is_shifted or not fits or _stated_scale_holds(stated, step, raster, frame))
    ):
        stated = round(stated, 6)
        # Coordinates name the centres of cells. Files that give none start at the corner.
        x, y = (shift * stated - (stated - 1) / 2 if is_shifted else 0 for shift in raster.corner)
        return Window(x, y, width, height, stated)
    if not fits:
        raise WsitxError(
            f"{path} is {width} x {height} px, which is not the shape of the slide, {frame.width} x {frame.height} px. "
            "Is the mask for another slide?"
        )
    return Window(0, 0, width, height, fitted)


def _stated_scale_holds(stated: float, step: int | None, raster: Raster, frame: Frame) -> bool:
    """A map of whole tiles reaches a little past its slide. But a stated resolution may be rounded, or made up."""
    width, height = raster.size
    beyond = max(abs(width - frame.width / stated), abs(height - frame.height / stated))
    return step != 1 and (beyond < 1 or (step is None and _PADDED[0] < width * stated / frame.width < _PADDED[1]))
