"""Recognizes a slide by its decoded pixels, after its file was anonymized, repaired or edited."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.frame import Window
from napari_wsitx.rasters.raster import probe_boxes
from napari_wsitx.slides.slide import Slide

_PATCH_SIZE = 16
_PATCH_DOWNSAMPLE = 2
_PATCH_COUNT = 12
_PATCH_DTYPE = np.dtype([("x", "<u4"), ("y", "<u4"), ("pixels", "u1", (_PATCH_SIZE, _PATCH_SIZE))])
_GRID_SIZE = 32
_MIN_OVERVIEW_SIZE = _GRID_SIZE * _PATCH_SIZE
_MAX_OVERVIEW_PIXELS = 4096**2
_MIN_PATCH_STD = 3  # in gray levels. Bare glass is below it, and looks the same on any slide.
_MAX_RMS_DIFFERENCE = 6  # in gray levels
_MAX_RELATIVE_DIFFERENCE = 0.3  # of the patch's standard deviation
_MIN_MATCHING_FRACTION = 0.6


@dataclass(frozen=True)
class PixelSignature:
    patches: bytes
    """Small gray patches of the tissue with their level-0 positions, for `matches_patches`."""
    digest: str | None
    """Equal for files with identical pixels. None if the slide is too blank to be told from others."""
    covers_overview: bool
    """False for a large image with no pyramid, whose digest covers only samples."""


def compute_signature(slide: Slide) -> PixelSignature:
    """Return the signature of `slide`, from a few small reads and one coarse level."""
    digest = hashlib.sha256(f"{slide.width}x{slide.height}".encode())
    cells = []
    overview_windows = _list_overview_windows(slide)
    for window in overview_windows:
        pixels = slide.picture(window)
        digest.update(pixels.tobytes())
        cells += _score_cells(pixels, window)
    candidate_cells = sorted(cells, reverse=True)[: 3 * _PATCH_COUNT]
    patches = []
    for _, x, y in candidate_cells:
        patch = _read_patch(slide, x, y)
        if patch is not None and patch.std() >= _MIN_PATCH_STD:
            patches.append((x, y, patch))
        if len(patches) == _PATCH_COUNT:
            break
    encoded_patches = np.array(patches, _PATCH_DTYPE).tobytes()
    digest.update(encoded_patches)
    return PixelSignature(encoded_patches, digest.hexdigest()[:32] if patches else None, len(overview_windows) == 1)


def matches_patches(slide: Slide, patches: bytes) -> bool:
    """Return whether `slide` shows most of `patches` at their exact positions. Unreadable positions do not count.

    Another section of the same block fails this, as does a second scan of the same glass: labels would not fit either.
    """
    matches = []
    for x, y, expected_patch in np.frombuffer(patches, _PATCH_DTYPE):
        patch = _read_patch(slide, int(x), int(y))
        if patch is not None:
            rms_difference = np.sqrt(np.mean((patch.astype(float) - expected_patch) ** 2))
            matches.append(rms_difference <= min(_MAX_RMS_DIFFERENCE, _MAX_RELATIVE_DIFFERENCE * expected_patch.std()))
    return bool(matches) and bool(np.mean(matches) >= _MIN_MATCHING_FRACTION)


def _list_overview_windows(slide: Slide) -> list[Window]:
    """Return the whole slide at a coarse stored level, or samples of that level if it is large."""
    large_levels = [level for level in slide.stored_levels if max(level.width, level.height) >= _MIN_OVERVIEW_SIZE]
    level = large_levels[-1] if large_levels else slide.stored_levels[0]
    if level.width * level.height <= _MAX_OVERVIEW_PIXELS:
        return [Window(0, 0, level.width, level.height, level.step)]
    return [
        Window(left * level.step, top * level.step, right - left, bottom - top, level.step)
        for left, top, right, bottom in probe_boxes(level)
    ]


def _score_cells(pixels: np.ndarray, window: Window) -> list[tuple[int, int, int]]:
    """Return (score, x, y) for each cell of a grid over `window`, with (x, y) at its center in level-0 pixels."""
    column_count = min(_GRID_SIZE, max(window.width // _PATCH_SIZE, 1))
    row_count = min(_GRID_SIZE, max(window.height // _PATCH_SIZE, 1))
    gray_image = Image.fromarray(pixels).convert("L").resize((column_count, row_count), Image.Resampling.BOX)
    brightness = np.asarray(gray_image, int)
    # Mid-gray scores highest: tissue lies between white glass and the black of unscanned or fluorescent backgrounds.
    scores = np.minimum(brightness, 255 - brightness)
    cell_width = window.width * window.step / column_count
    cell_height = window.height * window.step / row_count
    return [
        (int(score), int(window.x + (column + 0.5) * cell_width), int(window.y + (row + 0.5) * cell_height))
        for (row, column), score in np.ndenumerate(scores)
    ]


def _read_patch(slide: Slide, x: int, y: int) -> np.ndarray | None:
    """Return the gray patch centered on (x, y), from level 0, or None where the file is damaged."""
    size = _PATCH_SIZE * _PATCH_DOWNSAMPLE
    with suppress(DamagedPixelsError):
        pixels = slide.read(Window(x - size // 2, y - size // 2, size, size))
        return np.asarray(Image.fromarray(pixels).convert("L").reduce(_PATCH_DOWNSAMPLE))
    return None
