"""Zeiss CZI, through pylibCZIrw. Its scenes lie side by side, as on the glass."""

import math
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor
from pylibCZIrw.czi import CziReader

from napari_wsitx.errors import DamagedPixelsError
from napari_wsitx.rasters.level import Level
from napari_wsitx.rasters.planes import chosen_planes
from napari_wsitx.rasters.raster import Legend, Raster, file_identity, in_microns

_COARSEST = 1024


def read(path: Path) -> Raster:
    reader = CziReader(str(path))
    whole, spans = reader.total_bounding_rectangle_no_pyramid, reader.total_bounding_box
    is_rgb = reader.pixel_types[0].startswith("Bgr")
    indices: Any = chosen_planes("zt", [spans[axis][1] - spans[axis][0] for axis in "ZT"], path)
    plane = {axis: spans[axis][0] + index for axis, index in zip("ZT", indices, strict=True)}

    def read_level(step: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        box = whole.x + left * step, whole.y + top * step, (right - left) * step, (bottom - top) * step
        channels = [0] if is_rgb else reader.pixel_types
        options = {"roi": box, "zoom": 1 / step, "background_pixel": (float(is_rgb),) * 3}
        try:
            planes = [reader.read(plane=plane | {"C": channel}, **options) for channel in channels]
        except RuntimeError as error:
            raise DamagedPixelsError(path, left * step, top * step, error) from error
        return planes[0][..., ::-1] if is_rgb else np.concatenate(planes, axis=2)

    weakref.finalize(read_level, reader.close)
    halvings = max(math.ceil(math.log2(max(whole.w, whole.h) / _COARSEST)), 0)
    steps = [2**number for number in range(halvings + 1)]
    metadata = reader.metadata["ImageDocument"]["Metadata"]
    distances = {each.get("@Id"): each.get("Value") for each in _listed(metadata, "Scaling", "Items", "Distance")}
    return Raster(
        [Level(-(-whole.w // step), -(-whole.h // step), step, partial(read_level, step)) for step in steps],
        file_identity(path),
        is_rgb=is_rgb,
        pixel_size=in_microns(distances.get("X"), distances.get("Y"), "m"),
        channels=[
            _channel(each) for each in _listed(metadata, "Information", "Image", "Dimensions", "Channels", "Channel")
        ],
    )


def _listed(node: Any, *names: str) -> list[dict[str, Any]]:
    for name in names:
        node = (node or {}).get(name)
    return node if isinstance(node, list) else [node] if node else []


def _channel(described: dict[str, Any]) -> Legend:
    color: Any = described.get("Color") and ImageColor.getrgb(f"#{described['Color'][-6:]}")  # #AARRGGBB
    return described.get("@Name"), color or None
