"""Writing OME-Zarr 0.4, the version that most other tools read."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike

from napari_wsitx.classes import TissueClass
from napari_wsitx.frame import Window
from napari_wsitx.outputs import GENERATOR

CHUNK = 1024
_COMPRESSOR = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}


def create_group(path: Path, **attributes: Any) -> zarr.Group:
    return zarr.create_group(path, zarr_format=2, attributes={"generator": GENERATOR, **attributes})


def is_our_group(path: Path) -> bool:
    try:
        return json.loads((path / ".zattrs").read_bytes())["generator"] == GENERATOR
    except (OSError, ValueError, KeyError):
        return False


def write_image(
    path: Path,
    levels: Sequence[Window],
    read: Callable[[Window], np.ndarray | None],
    dtype: DTypeLike,
    mpp: float | None,
    *,
    classes: Sequence[TissueClass] | None = None,
    rgb: bool = False,
) -> None:
    """Write a pyramid, one chunk at a time; with `classes` it is a label image.

    `read` returns None where there is nothing at any level, so time follows the area in use.
    """
    attributes: dict[str, Any] = {"multiscales": [_multiscale(levels, mpp, rgb)]}
    if classes is not None:
        attributes["image-label"] = _image_label(classes)
    group = create_group(path, **attributes)
    channels = (3,) if rgb else ()
    arrays = [
        group.create_array(
            str(number),
            shape=channels + level.shape,
            chunks=channels + tuple(min(side, CHUNK) for side in level.shape),
            dtype=np.dtype(dtype),
            fill_value=np.nan if np.dtype(dtype).kind == "f" else 0,
            compressors=_COMPRESSOR,  # type: ignore[arg-type]
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        for number, level in enumerate(levels)
    ]

    def write_chunk_and_finer(number: int, top: int, left: int) -> None:
        rows, columns = slice(top, top + CHUNK), slice(left, left + CHUNK)
        part = levels[number].part(rows, columns)
        if not min(part.shape) or (cells := read(part)) is None:
            return
        arrays[number][..., rows, columns] = np.moveaxis(cells, -1, 0) if rgb else cells
        if number:
            for down, across in np.ndindex(2, 2):
                write_chunk_and_finer(number - 1, 2 * top + down * CHUNK, 2 * left + across * CHUNK)

    assert max(levels[-1].shape) <= CHUNK
    write_chunk_and_finer(len(levels) - 1, 0, 0)


def _multiscale(levels: Sequence[Window], mpp: float | None, rgb: bool) -> dict[str, Any]:
    unit = {"unit": "micrometer"} if mpp else {}
    pixel = mpp or 1.0

    def transformations(level: Window) -> list[dict[str, Any]]:
        # Coordinates name cell centres, and the centre of the slide's first pixel is 0.
        centre = [(edge + (level.step - 1) / 2) * pixel for edge in (level.y, level.x)]
        return [
            {"type": "scale", "scale": [1.0] * rgb + [level.step * pixel] * 2},
            {"type": "translation", "translation": [0.0] * rgb + centre},
        ]

    return {
        "version": "0.4",
        "axes": [{"name": "c", "type": "channel"}] * rgb + [{"name": a, "type": "space", **unit} for a in "yx"],
        "datasets": [
            {"path": str(number), "coordinateTransformations": transformations(level)}
            for number, level in enumerate(levels)
        ],
    }


def _image_label(classes: Sequence[TissueClass]) -> dict[str, Any]:
    return {
        "version": "0.4",
        "colors": [{"label-value": each.value, "rgba": [*each.color, 255]} for each in classes],
        "properties": [{"label-value": each.value, "name": each.name} for each in classes],
    }
