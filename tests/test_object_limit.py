"""A file with too many objects is refused before any is built, and one at the limit is imported."""

import gzip
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx import limits
from napari_wsitx.labels import tracing
from napari_wsitx.labels.exchange import object_count
from napari_wsitx.labels.exchange.arrivals import Arrivals
from readers import features

LIMIT = 40


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS", LIMIT)
    monkeypatch.setattr(object_count, "_CHUNK_BYTES", 509)
    monkeypatch.setattr(object_count, "_MASK_BLOCK_SIZE", 7)


def create_point(index):
    return {"type": "Point", "coordinates": [index, 1]}


def create_cells(count):
    """Return features whose nuclei and properties look like further objects."""
    properties = {
        "name": '{"type": "Feature", "geometry": {',
        "geometry": create_point(0),
        "parts": [{"coordinates": 1}],
    }
    cell = {"type": "Feature", "nucleusGeometry": create_point(0), "properties": properties}
    return {"type": "FeatureCollection", "features": [cell | {"geometry": create_point(n)} for n in range(count)]}


def create_collection(count):
    geometry = {"type": "GeometryCollection", "geometries": [create_point(index) for index in range(count)]}
    return {"type": "Feature", "geometry": geometry, "properties": {"type": "Feature"}}


def create_asap(count):
    dot = '<Annotation Type="Dot"><Coordinates><Coordinate Order="0" X="{}" Y="1"/></Coordinates></Annotation>'
    dots = "".join(map(dot.format, range(count)))
    return f"<ASAP_Annotations><Annotations><!-- {dots} -->{dots}</Annotations></ASAP_Annotations>"


def create_imagescope(count):
    """Return squares with one hole each."""
    region = (
        '<Region Type="1" NegativeROA="{}"><Vertices><Vertex X="{}" Y="{}"/><Vertex X="{}" Y="{}"/></Vertices></Region>'
    )
    regions = "".join(
        region.format(0, x, 0, x + 9, 9) + region.format(1, x + 3, 3, x + 6, 6) for x in range(0, 10 * count, 10)
    )
    return f'<Annotations><Annotation Name="a"><Regions>{regions}</Regions></Annotation></Annotations>'


def write_file(path, content):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.geojson", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


FILES = {
    "cells.geojson": lambda count: json.dumps(create_cells(count)).encode(),
    "sorted.geojson.gz": lambda count: json.dumps(create_cells(count), sort_keys=True, indent=1).encode(),
    "utf-16.zip": lambda count: json.dumps(create_cells(count)).encode("utf-16"),
    "bare.json": lambda count: json.dumps([create_point(index) for index in range(count)]).encode(),
    "collection.json": lambda count: json.dumps(create_collection(count)).encode(),
    "asap.xml": lambda count: create_asap(count).encode(),
    "imagescope.xml": lambda count: create_imagescope(count).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_annotation_file_is_refused_by_counting_only_past_the_limit(tmp_path, monkeypatch, name):
    wsitx.convert_labels(write_file(tmp_path / name, FILES[name](LIMIT)), tmp_path / "out.geojson")
    assert len(features(tmp_path / "out.geojson")) == LIMIT

    monkeypatch.setattr(Arrivals, "add", lambda *arguments: pytest.fail("an object was built"))
    with pytest.raises(wsitx.WsitxError, match=f"{name} is past the limit of {LIMIT} objects"):
        wsitx.convert_labels(write_file(tmp_path / name, FILES[name](LIMIT + 1)), tmp_path / "out.geojson")


@pytest.mark.parametrize("format", ["asap", "imagescope"])
def test_an_object_exported_in_parts_counts_once(labels, tmp_path, format):
    for x in range(0, 10 * LIMIT, 10):
        labels.paint(box(x, 0, x + 9, 9) - box(x + 3, 3, x + 6, 6), "ring")
    labels.export(tmp_path / "rings.xml", format)
    wsitx.convert_labels(tmp_path / "rings.xml", tmp_path / "out.geojson")
    assert len(features(tmp_path / "out.geojson")) == LIMIT


def test_mask_is_refused_before_tracing_only_past_the_limit(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(3, size=(30, 40), dtype=np.uint8)
    Image.fromarray(values).save(tmp_path / "mask.png")
    region_count = sum(ndimage.label(values == value)[1] for value in (1, 2))
    monkeypatch.setattr(limits, "OBJECTS", region_count)
    wsitx.convert_labels(tmp_path / "mask.png", tmp_path / "out.geojson")
    assert len(features(tmp_path / "out.geojson")) == region_count

    monkeypatch.setattr(limits, "OBJECTS", region_count - 1)
    monkeypatch.setattr(tracing.features, "shapes", lambda *arguments, **options: pytest.fail("a block was traced"))
    with pytest.raises(wsitx.WsitxError, match=rf"mask\.png is past the limit of {region_count - 1} objects"):
        wsitx.convert_labels(tmp_path / "mask.png", tmp_path / "out.geojson")
