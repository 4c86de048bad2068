"""A model's map, written for other tools."""

from pathlib import Path

import numpy as np
import shapely

from napari_wsitx import ome_tiff, ome_zarr
from napari_wsitx.analysis.maps import Map
from napari_wsitx.analysis.masked_map import MaskedMap, clear_beyond_slide
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.labels import formats
from napari_wsitx.labels.annotation import FROM_MODEL, Annotation, polygonal
from napari_wsitx.labels.exchange.document import Document, Format
from napari_wsitx.labels.formats import WRITABLE, label_images
from napari_wsitx.labels.tracing import trace
from napari_wsitx.progress import Progress, counting, unwatched

_IMAGES = (label_images.OME_ZARR, label_images.OME_TIFF)


def formats_for(tile_map: Map) -> tuple[Format, ...]:
    """A map of classes can be polygons too."""
    return WRITABLE if tile_map.spec.classes else _IMAGES


def export_map(
    path: Path,
    tile_map: Map,
    document: Document,
    format: Format,
    *,
    overwrite: bool = False,
) -> None:
    """`document` gives the slide's frame and title."""
    if format not in formats_for(tile_map):
        raise WsitxError(f"This map has no classes, so it cannot be {format.title}. Export it as an image.")
    with formats.replacing(path, format, overwrite) as partial:
        write_map(partial, tile_map, document, format)


def write_map(path: Path, tile_map: Map, document: Document, format: Format) -> None:
    frame, classes = document.require_frame(), tile_map.spec.classes
    if format not in _IMAGES:
        assert format.write
        polygons = _polygons(tile_map, frame, document.progress)
        format.write(path, Document(polygons, frame, title=document.title, progress=document.progress))
        return
    writer = ome_zarr if format is label_images.OME_ZARR else ome_tiff
    # The map has levels down to half of an OME-TIFF's tile.
    levels = Window.covering(frame.bounds, tile_map.extent.step).pyramid(ome_tiff.TILE)
    dtype = tile_map.dtype if classes else np.dtype(np.float32)  # few readers know float16

    def read_on_slide(window: Window) -> np.ndarray | None:
        values = tile_map.read(window)
        if values is None or not isinstance(tile_map, MaskedMap):
            return values
        return clear_beyond_slide(values, window, frame)

    read = counting(read_on_slide, levels, f"Writing {tile_map.spec.name}", document.progress)
    writer.write_image(path, levels, read, dtype, frame.mpp, classes=classes)


def _polygons(tile_map: Map, frame: Frame, progress: Progress = unwatched) -> list[Annotation]:
    window, slide = Window.covering(frame.bounds, tile_map.extent.step), shapely.box(*frame.bounds)
    found = trace(window, lambda rows, columns: tile_map.read(window.part(rows, columns)), progress)
    return [
        Annotation(
            region if slide.covers(region.envelope) else polygonal(region & slide),
            each,
            FROM_MODEL + tile_map.spec.model,
        )
        for each in tile_map.spec.classes or ()
        for region in found.get(each.value, ())
    ]
