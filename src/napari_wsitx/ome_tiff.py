"""Writing pyramidal OME-TIFF, and reading what its XML says."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from lxml import etree
from numpy.typing import DTypeLike

from napari_wsitx.classes import Color, TissueClass, hex_color, parse_color
from napari_wsitx.frame import Window
from napari_wsitx.outputs import GENERATOR
from napari_wsitx.xml_text import escaped

TILE = 512
_CLASSES = f"{GENERATOR}/classes"
_TYPES = {"uint8": "uint8", "uint16": "uint16", "float32": "float"}


@dataclass(frozen=True)
class Metadata:
    pixel_size: list[tuple[str | None, str]]
    """Width and height, each with its unit."""
    channels: list[tuple[str | None, Color | None]]
    values: dict[int, tuple[str | None, Color | None]]


def read_metadata(xml: str, image: int) -> Metadata:
    root = etree.fromstring(xml.encode(), etree.XMLParser(resolve_entities=False))
    pixels = root.findall("{*}Image/{*}Pixels")[image]
    channels = [(each.get("Name"), _unpacked(each.get("Color"))) for each in pixels.iterfind("{*}Channel")]
    entries = root.iterfind(f".//{{*}}MapAnnotation[@Namespace='{_CLASSES}']//{{*}}M")
    values: Any = {int(each.get("K")): (each.text[8:], parse_color(each.text[:7])) for each in entries}
    size = [(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XY"]
    return Metadata(size, channels, values)


def is_our_image(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == GENERATOR
    except (OSError, ValueError, IndexError):
        return False


def write_image(
    path: Path,
    levels: Sequence[Window],
    read: Callable[[Window], np.ndarray | None],
    dtype: DTypeLike,
    mpp: float | None,
    *,
    classes: Sequence[TissueClass] | None = None,
) -> None:
    """Write a pyramid, one tile at a time. `read` returns None where there is nothing."""
    dtype = np.dtype(dtype)
    blank = np.full((TILE, TILE), np.nan if dtype.kind == "f" else 0, dtype)
    encoded_blank = _encoded(blank)

    def tiles(level: Window) -> Iterator[bytes]:
        for rows, columns in level.blocks(TILE):
            if (cells := read(level.part(rows, columns))) is None:
                yield encoded_blank
                continue
            tile = blank.copy()
            tile[: cells.shape[0], : cells.shape[1]] = cells
            yield _encoded(tile)

    with tifffile.TiffWriter(path, bigtiff=True, ome=False) as tiff:
        for number, level in enumerate(levels):
            first = {"subifds": len(levels) - 1, "description": _xml(level, dtype, mpp, classes).encode()}
            resolution = {"resolution": (1e4 / (mpp * level.step),) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            options: dict[str, Any] = (first if number == 0 else {"subfiletype": 1}) | resolution
            tiff.write(
                tiles(level),
                shape=level.shape,
                dtype=dtype,
                tile=(TILE, TILE),
                compression="zlib",
                photometric="minisblack",
                software=GENERATOR,
                metadata=None,
                **options,
            )


def _encoded(tile: np.ndarray) -> bytes:
    return bytes(imagecodecs.deflate_encode(tile.tobytes(), level=3))


def _xml(window: Window, dtype: np.dtype, mpp: float | None, classes: Sequence[TissueClass] | None) -> str:
    length, unit = (mpp * window.step, "\N{MICRO SIGN}m") if mpp else (window.step, "pixel")
    size = "".join(f' PhysicalSize{axis}="{length}" PhysicalSize{axis}Unit="{unit}"' for axis in "XY")
    entries = "".join(f'<M K="{each.value}">{hex_color(each.color)} {escaped(each.name)}</M>' for each in classes or ())
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" Creator="{GENERATOR}"><Image ID="Image:0">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="{_TYPES[dtype.name]}" SizeX="{window.width}" '
        f'SizeY="{window.height}" SizeC="1" SizeZ="1" SizeT="1"{size}>'
        '<Channel ID="Channel:0:0" SamplesPerPixel="1"/><TiffData IFD="0" PlaneCount="1"/></Pixels>'
        '<AnnotationRef ID="Annotation:0"/></Image><StructuredAnnotations>'
        f'<MapAnnotation ID="Annotation:0" Namespace="{_CLASSES}"><Value>{entries}</Value></MapAnnotation>'
        "</StructuredAnnotations></OME>"
    )


def _unpacked(rgba: str | None) -> Color | None:
    packed = None if rgba is None else int(rgba)
    return None if packed is None else (packed >> 24 & 255, packed >> 16 & 255, packed >> 8 & 255)
