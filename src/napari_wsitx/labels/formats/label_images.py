"""Labels as images. They are written at the slide's full resolution, and read at any."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_wsitx import ome_tiff, ome_zarr
from napari_wsitx.classes import TissueClass
from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.exchange.document import Document, Format, Source
from napari_wsitx.labels.raster import LabelIndex, render
from napari_wsitx.progress import counting

_MASK_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2")


def _read(source: Source) -> list[Annotation]:
    from napari_wsitx.labels.exchange.mask_reader import read_masks  # loads the readers of all images

    return read_masks(source)


def _write_zarr(path: Path, document: Document) -> None:
    frame = document.require_frame()
    levels = frame.window().pyramid(ome_zarr.CHUNK)
    if document.pixels:
        pixels = counting(document.pixels, levels, "Writing the slide", document.progress)
        ome_zarr.write_image(path, levels, pixels, np.uint8, frame.mpp, rgb=True)
        ome_zarr.create_group(path / "labels", labels=["annotations"])
        path = path / "labels" / "annotations"
    read, dtype, classes = _drawing(document)
    read = counting(read, levels, "Writing the labels", document.progress)
    ome_zarr.write_image(path, levels, read, dtype, frame.mpp, classes=classes)


def _write_tiff(path: Path, document: Document) -> None:
    frame = document.require_frame()
    levels = frame.window().pyramid(ome_tiff.TILE)
    read, dtype, classes = _drawing(document)
    read = counting(read, levels, "Writing the labels", document.progress)
    ome_tiff.write_image(path, levels, read, dtype, frame.mpp, classes=classes)


def _drawing(document: Document) -> tuple[Callable[[Window], np.ndarray | None], np.dtype, list[TissueClass]]:
    labels = [each for each in document.annotations if each.is_label]
    used = dict.fromkeys(each.tissue_class for each in labels)
    # A project's classes keep their values on every slide. A converted file's have none yet.
    classes = {each: replace(each, value=each.value or number) for number, each in enumerate(used, 1) if each}
    index = LabelIndex(
        each if own.value else replace(each, tissue_class=classes[own]) for each in labels if (own := each.tissue_class)
    )
    table = sorted(classes.values(), key=lambda each: each.value)
    dtype = np.min_scalar_type(table[-1].value if table else 0)

    def read(window: Window) -> np.ndarray | None:
        near = index.near(window)
        return render(near, window).astype(dtype) if near else None

    return read, dtype, table


OME_ZARR = Format(
    "ome-zarr",
    "OME-Zarr labels",
    (".ome.zarr", ".zarr"),
    _read,
    _write_zarr,
    ome_zarr.is_our_group,
    holds_objects=False,
    holds_pixels=True,
)
OME_TIFF = Format(
    "ome-tiff",
    "OME-TIFF mask",
    (".ome.tif", ".tif", ".tiff"),
    _read,
    _write_tiff,
    ome_tiff.is_our_image,
    holds_objects=False,
)
MASK = Format("mask", "Mask image", _MASK_SUFFIXES, _read, holds_objects=False)
