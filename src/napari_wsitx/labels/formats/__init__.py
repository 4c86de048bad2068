"""Annotation files. A new format is one more module here that defines a `Format`."""

import importlib
import logging
import pkgutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import shapely

from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import Annotation, geometries
from napari_wsitx.labels.exchange import xml_files
from napari_wsitx.labels.exchange.document import Document, Format, Source
from napari_wsitx.labels.formats import geojson, label_images
from napari_wsitx.outputs import check_replaceable, staged
from napari_wsitx.rasters.opening import is_zarr

_log = logging.getLogger(__name__)
_MODULES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
FORMATS = sorted(
    dict.fromkeys(each for module in _MODULES for each in vars(module).values() if isinstance(each, Format)),
    key=lambda format: (format is not geojson.FORMAT, format.read is None, not format.holds_objects),
)
"""As dialogs offer them. Of those that share a suffix, the first is written."""
READABLE = tuple(format for format in FORMATS if format.read)
WRITABLE = tuple(format for format in FORMATS if format.write)
_ARCHIVES = (".gz", ".zip")
_FAR_OUTSIDE = 0.02  # of the slide's size; outlines often run a little over its edge


def holds_outlines(path: Path) -> bool:
    """By its name. An image may be a mask too, which takes a look at its pixels."""
    return any(_named(path, format) for format in READABLE if format.holds_objects)


def with_suffix(path: Path, format: Format) -> Path:
    """`path`, with the format's suffix unless it already names a format."""
    named = any(_named(path, each) for each in WRITABLE)
    return path if named else path.with_name(path.name + format.suffixes[0])


def read(source: Source, name: str | None = None) -> list[Annotation]:
    path = source.path
    if not path.exists():
        raise WsitxError(f"{path} does not exist. Check the path.")
    try:
        format = _called(READABLE, name, "imported") if name else _recognised(path)
        assert format.read
        annotations = format.read(source)
    except (ValueError, TypeError) as error:  # from work on several objects together
        raise WsitxError(f"{path} is malformed ({error}). Export it again from its program.") from error
    except OSError as error:
        raise WsitxError(f"Cannot read {path}: {error.strerror or error}. Give a readable annotation file.") from error
    if not annotations:
        _log.warning(f"{path} holds no annotations.")
    elif source.frame:
        _report_outside(annotations, source)
    return annotations


def for_writing(path: Path, name: str | None = None) -> Format:
    if path.name.lower().endswith(_ARCHIVES):
        raise WsitxError(f"{path} would not be an archive. Leave out {path.suffix}.")
    if name:
        return _called(WRITABLE, name, "exported")
    if not (fitting := [format for format in WRITABLE if _named(path, format)]):
        raise _unknown(WRITABLE, path, "exported")
    if len(fitting) > 1:
        _log.warning(
            f"{path.name} is written as {fitting[0].title}. For the other kind, give --format {fitting[1].name}."
        )
    return fitting[0]


def write(path: Path, document: Document, format: Format, *, overwrite: bool = False) -> None:
    if document.pixels and not format.holds_pixels:
        raise WsitxError(f"{format.name} cannot hold the slide's pixels. Export to .ome.zarr.")
    assert format.write
    with replacing(path, format, overwrite) as partial:
        format.write(partial, document)


def replacing(path: Path, format: Format, overwrite: bool) -> AbstractContextManager[Path]:
    # A folder that is not ours may hold anything, so it is never replaced.
    advice = "Choose another name" + (", or replace it with --overwrite." if path.is_file() else ".")
    check_replaceable(
        path, lambda target: (overwrite and target.is_file()) or format.is_our_output(target), advice=advice
    )
    return staged(path)


def _named(path: Path, format: Format) -> bool:
    return path.name.lower().endswith(format.suffixes)


def _recognised(path: Path) -> Format:
    if is_zarr(path):
        return label_images.OME_ZARR
    if not (fitting := [format for format in READABLE if _named(path, format)]):
        raise _unknown(READABLE, path, "imported")
    if not fitting[0].xml_root:
        return fitting[0]
    root = xml_files.root_name(path)
    if format := next((each for each in READABLE if each.xml_root == root), None):
        return format
    raise WsitxError(f"{path} is XML that begins with <{root}>. Give annotations from ASAP, ImageScope or NDP.view.")


def _called(formats: Sequence[Format], name: str, verb: str) -> Format:
    if format := next((each for each in formats if each.name == name.lower()), None):
        return format
    raise _unknown(formats, name, verb)


def _unknown(formats: Sequence[Format], what: object, verb: str) -> WsitxError:
    choices = ", ".join(f"{format.name} ({format.suffixes[0]})" for format in formats)
    return WsitxError(f"{what} is not in a format that can be {verb}. Use one of: {choices}.")


def _report_outside(annotations: Sequence[Annotation], source: Source) -> None:
    assert source.frame
    boxes, size = shapely.bounds(geometries(annotations)), np.array([source.frame.width, source.frame.height])
    wholly = (boxes[:, :2] > size) | (boxes[:, 2:] < 0)
    partly = (boxes[:, :2] < -_FAR_OUTSIDE * size) | (boxes[:, 2:] > (1 + _FAR_OUTSIDE) * size)
    if outside := np.count_nonzero((wholly | partly).any(axis=1)):
        _log.warning(
            f"{outside} of {len(annotations)} annotations of {source.path} lie outside the slide, wholly or by far. "
            "That is a probable mismatch: is the file for another slide?"
        )
