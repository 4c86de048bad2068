"""Features of tiles that come as image files."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.progress import Progress
from napari_wsitx.project.file_cache import FileCache
from napari_wsitx.project.project import Project
from napari_wsitx.slides.images import open_image, opened_image

_log = logging.getLogger(__name__)
_BATCH = 48
_STORED_TOGETHER = 1920
_SAME_SIZE = 0.05  # relative difference
_SIZES_SAMPLED = 101


def usual_side(files: Sequence[Path]) -> int:
    """The median of the files' shorter sides, from a sample."""
    sides = []
    for file in files[:: len(files) // _SIZES_SAMPLED + 1]:
        with opened_image(file) as image:
            sides.append(min(image.size))
    return sorted(sides)[len(sides) // 2]


def encode_files(
    project: Project,
    files: Sequence[Path],
    encoder: Encoder,
    side: float | None,
    progress: Progress,
    quiet: bool = False,
) -> np.ndarray:
    """Features (n, width) of the central `side` pixels of each file; with None, of its largest central square."""
    width = encoder.feature_count
    # Tiles of the usual size are used whole, so `side` matters only to the others, and they are not stored.
    cache = FileCache(project.cache_folder, encoder.recipe | {"size": encoder.size})
    keys, rows = cache.keys(files), np.empty((len(files), width + 1), np.float16)
    stored = cache.fill(keys, rows)
    if side is not None:
        stored[stored] = np.abs(rows[stored, width] / side - 1) <= _SAME_SIZE
    _, first, spread = np.unique(keys, return_index=True, return_inverse=True)  # links to one file are one tile
    missing, cropped = np.sort(first[~stored[first]]), list[Path]()
    with ThreadPoolExecutor(2, "wsitx-read") as readers:
        for start in range(0, len(missing), _STORED_TOGETHER):
            group, whole = missing[start : start + _STORED_TOGETHER], list[int]()
            tiles = readers.map(partial(_read, size=encoder.size, side=side), [files[index] for index in group])
            for offset in range(0, len(group), _BATCH):
                progress("Encoding tiles", start + offset, len(missing))
                batch = group[offset : offset + _BATCH]
                pixels, sides, is_cropped = zip(*(next(tiles) for _ in batch), strict=True)
                rows[batch, :width], rows[batch, width] = encoder.encode(np.stack(pixels))[:, :width], sides
                cropped += [files[index] for index in batch[list(is_cropped)]]
                whole += batch[~np.array(is_cropped)].tolist()
            cache.add(keys[whole], rows[whole])
    repeats = np.flatnonzero(first[spread] != np.arange(len(keys)))
    rows[repeats] = rows[first[spread[repeats]]]
    if cropped and not quiet:
        _log.warning(f"{len(cropped)} images, such as {cropped[0]}, are larger than one tile. Their middles were used.")
    return rows[:, :width]


def _read(file: Path, size: int, side: float | None) -> tuple[np.ndarray, int, bool]:
    """The tile, the pixels that it spans, and whether more than a rim was cut off."""
    image = open_image(file)
    used = largest = min(image.width, image.height)
    if side is not None and largest < side * (1 - _SAME_SIZE):
        raise WsitxError(
            f"{file} is {largest} px wide, and the model looks at {side:.0f} px. Give larger tiles, or check --mpp."
        )
    if side is not None and largest > side * (1 + _SAME_SIZE):
        used = round(side)
    corner = (image.width - used) // 2, (image.height - used) // 2
    return (
        image.read(Window(*corner, size, size, used / size)),
        used,
        max(image.width, image.height) > used * (1 + _SAME_SIZE),
    )
