"""OME-Zarr 0.4 and 0.5: images, label images, and the layout of bioformats2raw."""

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from PIL import ImageColor

from napari_wsitx import limits
from napari_wsitx.errors import DamagedPixelsError, WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.outputs import GENERATOR
from napari_wsitx.rasters.level import DECODED, Level, Size, from_tiles, select_downsample
from napari_wsitx.rasters.planes import chosen_planes
from napari_wsitx.rasters.raster import Legend, Raster, in_microns, probe_boxes

_BLOCK = 2048
_TELLING_PROBES = 6


def holds_labels_alone(path: Path) -> bool:
    return "image-label" in _attributes(path)


def label_images(path: Path) -> list[Path]:
    """The label images of an image or its `labels` group, or else `path` itself."""
    for group in (path, path / "labels", path / "0" / "labels"):
        if names := _attributes(group).get("labels"):
            return [_inside(group, name) for name in names]
    return [path]


def read(path: Path) -> Raster:
    attributes = _attributes(path)
    if "bioformats2raw.layout" in attributes:  # the later series are the label and macro images
        return read(path / "0")
    if "multiscales" not in attributes:
        inner = sorted(each.name for each in path.iterdir() if each.is_dir() and "multiscales" in _attributes(each))
        advice = f"Give one of the images in it: {', '.join(inner)}." if inner else "Give an OME-Zarr 0.4 or 0.5 image."
        raise WsitxError(f"{path} is not an OME-Zarr image. {advice}")
    multiscale = attributes["multiscales"][0]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
    x, y = names.index("x"), names.index("y")
    arrays = [zarr.open_array(_inside(path, dataset["path"]), mode="r") for dataset in multiscale["datasets"]]
    sizes = [(array.shape[x], array.shape[y]) for array in arrays]
    scale, shift = _transformation(multiscale, multiscale["datasets"][0], len(axes))
    levels = []
    for dataset, array, size in zip(multiscale["datasets"], arrays, sizes, strict=True):
        limits.check(math.prod(array.chunks), 3 * limits.UNTILED_PIXELS, path, "values in a chunk", "Rechunk it.")
        planes = chosen_planes(names, array.shape, path)
        level_scale, _ = _transformation(multiscale, dataset, len(axes))
        declared_downsample = level_scale[x] / scale[x] if scale[x] else None
        step = select_downsample(sizes[0], size, (array.chunks[x], array.chunks[y]), declared_downsample)
        is_empty = partial(_has_no_chunks, _inside(path, dataset["path"]), array, names)
        read_box = partial(_read, path, array, names, planes, step)
        levels.append(Level(*size, step, _by_chunks(read_box, size, (array.chunks[x], array.chunks[y])), is_empty))
    pixel_size = in_microns(scale[x], scale[y], axes[x].get("unit"))
    return Raster(
        levels,
        _identity(levels[-1]),
        pixel_size=pixel_size,
        is_ome=True,
        stated_step=scale[x] if attributes.get("generator") == GENERATOR and not pixel_size else None,
        corner=(shift[x] / scale[x], shift[y] / scale[y]) if scale[x] and scale[y] else (0, 0),
        channels=[_channel(each) for each in attributes.get("omero", {}).get("channels", [])],
        values=_values(attributes.get("image-label") or {}),
    )


def _attributes(path: Path) -> dict[str, Any]:
    try:
        attributes: dict[str, Any] = dict(zarr.open_group(path, mode="r").attrs)
    except (OSError, zarr.errors.BaseZarrError):
        return {}
    return attributes.get("ome", attributes)


def _inside(group: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise WsitxError(f"{group} names {name!r}, which lies outside it. Give a complete OME-Zarr.")
    if not (group / name).is_dir():
        raise WsitxError(f"{group} is incomplete: {name!r} is missing. Copy the whole folder again.")
    return group / name


def _read(
    path: Path,
    array: zarr.Array,
    names: list[str],
    planes: tuple[int | slice, ...],
    step: float,
    left: int,
    top: int,
    right: int,
    bottom: int,
) -> np.ndarray:
    box = {"y": slice(top, bottom), "x": slice(left, right)}
    try:
        cells = np.asarray(array[tuple(box.get(name, plane) for name, plane in zip(names, planes, strict=True))])
    except (ValueError, RuntimeError, OSError, EOFError) as error:
        raise DamagedPixelsError(path, left * step, top * step, error) from error
    kept = [name for name, plane in zip(names, planes, strict=True) if isinstance(plane, slice)]
    return np.moveaxis(cells, (kept.index("y"), kept.index("x")), (0, 1)).reshape(bottom - top, right - left, -1)


def _by_chunks(read: Callable[..., np.ndarray], size: Size, chunk: Size) -> Callable[..., np.ndarray]:
    """zarr would decode a whole chunk again for each small box in it."""

    @DECODED.remembering
    def whole_chunk(row: int, column: int) -> np.ndarray:
        left, top = column * chunk[0], row * chunk[1]
        return np.ascontiguousarray(read(left, top, min(left + chunk[0], size[0]), min(top + chunk[1], size[1])))

    def read_box(left: int, top: int, right: int, bottom: int) -> np.ndarray:
        is_small = right - left <= 2 * chunk[0] and bottom - top <= 2 * chunk[1]
        return (partial(from_tiles, whole_chunk, chunk) if is_small else read)(left, top, right, bottom)

    return read_box if math.prod(chunk) <= _BLOCK**2 else read


def _has_no_chunks(
    folder: Path, array: zarr.Array, names: list[str], left: int, top: int, right: int, bottom: int
) -> bool:
    box = {"y": (top, bottom), "x": (left, right)}
    spans = (box.get(name, (0, length)) for name, length in zip(names, array.shape, strict=True))
    ranges = (
        range(start // side, -(-stop // side))
        for (start, stop), side in zip(spans, array.shards or array.chunks, strict=True)
    )
    files = (folder / array.metadata.encode_chunk_key(index) for index in itertools.product(*ranges))
    return not array.fill_value and not any(file.exists() for file in files)


def _transformation(
    multiscale: Mapping[str, Any], dataset: Mapping[str, Any], axes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and translation of the level `dataset`."""
    scale, shift = np.ones(axes), np.zeros(axes)
    for owner in (dataset, multiscale):
        for each in owner.get("coordinateTransformations") or []:
            factor = np.array(each.get("scale", 1), float)
            scale, shift = scale * factor, shift * factor + each.get("translation", 0)
    return scale, shift


def _identity(coarsest: Level) -> bytes:
    """From pixels, so that it outlasts rechunking."""
    whole = Window(0, 0, coarsest.width, coarsest.height)
    probes = [coarsest.read(*box) for box in probe_boxes(coarsest)] if max(whole.shape) > _BLOCK else []
    is_telling = sum(np.ptp(each, axis=(0, 1)).any() for each in probes) >= _TELLING_PROBES  # blank places are alike
    blocks = (coarsest.read(*map(int, whole.part(*part).bounds)) for part in whole.blocks(_BLOCK))
    digest = hashlib.sha256()
    for cells in probes if is_telling else blocks:
        digest.update(cells.tobytes())
    return digest.digest()


def _channel(described: Mapping[str, Any]) -> Legend:
    color: Any = described.get("color") and ImageColor.getrgb(f"#{described['color'].lstrip('#')}")[:3]
    return described.get("label"), color or None


def _values(label: Mapping[str, Any]) -> dict[int, Legend]:
    colors = {each["label-value"]: tuple(each["rgba"][:3]) for each in label.get("colors") or [] if each.get("rgba")}
    names = {
        each["label-value"]: next((str(each[key]) for key in ("name", "class", "label") if each.get(key)), None)
        for each in label.get("properties") or []
    }
    return {int(value): (names.get(value), colors.get(value)) for value in colors | names}
