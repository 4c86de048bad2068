"""Input that is too large, malformed, or that tries to be more than text."""

import gzip
import json
import zipfile

import pytest
from geojson_pydantic import FeatureCollection
from hypothesis import given
from hypothesis import strategies as st
from shapely import Point, box

import napari_wsitx as wsitx
from readers import exported, features

TRIANGLE = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}
NAMES = [
    "=1+1",
    "../x",
    "<b>",
    "a\"&amp;'b",
    "_hidden",
    "None",
    "Unclassified",
    "$x^$",
    "Robert'); DROP TABLE classes;--",
]


def test_oversized_files_are_refused_under_a_memory_cap(doomed, tmp_path):
    with gzip.open(tmp_path / "bomb.geojson.gz", "wb", compresslevel=1) as stream:
        for _ in range(101):
            stream.write(b" " * 10_000_000)
    (tmp_path / "vertices.geojson").write_text(
        '{"type": "Polygon", "coordinates": [[' + "[0,0]," * 3_000_000 + "[0,0]]]}"
    )
    (tmp_path / "vertices.xml").write_text("<ASAP_Annotations><Annotation>" + "<a/>" * 3_000_000)
    (tmp_path / "deep.geojson").write_text("[" * 100 + json.dumps(TRIANGLE) + "]" * 100)
    (tmp_path / "deep.xml").write_text("<Annotations>" + "<a>" * 100 + "<Region/>" + "</a>" * 100 + "</Annotations>")
    tangle = [[n * 7919 % 1000, n * n % 997] for n in range(20_000)]
    (tmp_path / "tangle.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [tangle]}))
    causes = {
        "bomb.geojson.gz": "1,000,000,000 bytes",
        "vertices.geojson": "2,000,000 vertices",
        "vertices.xml": "2,000,000 vertices",
        "deep.geojson": "nesting",
        "deep.xml": "nesting",
        "tangle.geojson": "crosses itself too often",
    }
    said = doomed("importing_under_a_cap", tmp_path / "p", *(tmp_path / name for name in causes)).communicate()[0]
    for (name, cause), message in zip(causes.items(), said.splitlines(), strict=True):
        assert name in message and cause in message


@pytest.mark.parametrize("entity", ['"ha"', 'SYSTEM "secret.txt"'])
@pytest.mark.parametrize("format", [None, "imagescope"])
def test_xml_entities_are_not_expanded(labels, tmp_path, entity, format):
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "a.xml").write_text(
        f"<!DOCTYPE a [<!ENTITY e {entity}>]><Annotations><Annotation>&e;</Annotation></Annotations>"
    )
    with pytest.raises(wsitx.WsitxError, match=r"a\.xml defines XML entities"):
        labels.load(tmp_path / "a.xml", format)


@pytest.mark.parametrize("format", ["geojson", "asap", "imagescope"])
def test_class_names_stay_text(labels, sample, tmp_path, format):
    labels.paint_all({name: box(10 * n, 0, 10 * n + 5, 5) for n, name in enumerate(NAMES)})
    labels.export(tmp_path / "out", format)
    other = wsitx.Project(tmp_path / "other").labels(sample)
    other.load(tmp_path / "out", format)
    assert set(exported(other, tmp_path)) == set(NAMES)


def test_geojson_is_read_from_archives_and_written_to_the_standard(labels, tmp_path):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(json.dumps(TRIANGLE).encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", json.dumps(Point(3, 4).__geo_interface__))
    assert labels.load(tmp_path / "a.geojson.gz") == labels.load(tmp_path / "a.zip") == 1
    labels.paint(box(20, 0, 50, 30) - Point(30, 9).buffer(3), "ring")
    labels.export(tmp_path / "out.geojson")
    parsed = FeatureCollection.model_validate_json((tmp_path / "out.geojson").read_bytes())
    assert [each.geometry.type for each in parsed.features] == ["Polygon", "Point", "Polygon"]


def test_collapsed_rings_are_kept_as_lines_and_counted(labels, tmp_path, caplog):
    rings = [[[0, 0], [5, 5], [0, 0]], [[0, 0], [9, 0], [9, 9]], [[1, 1], [2, 2], [3, 3], [1, 1]]]
    (tmp_path / "a.json").write_text(json.dumps([{"type": "Polygon", "coordinates": [ring]} for ring in rings]))
    labels.load(tmp_path / "a.json")
    assert [each.geometry.geom_type for each in labels.objects()] == ["LineString", "Polygon", "LineString"]
    assert "Repaired 2" in caplog.text


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
anything = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "names", "color", "value"]), inner)
    ),
    max_leaves=6,
)
rings = st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=2), max_size=6)
shapes = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["Polygon", "MultiPolygon", "LineString", "MultiLineString", "MultiPoint", "Point"]),
        "coordinates": rings
        | st.lists(rings, max_size=3)
        | st.lists(st.lists(rings, max_size=2), max_size=3)
        | anything,
    }
)
properties = st.dictionaries(st.sampled_from(["classification", "measurements", "name", "color", "metadata"]), anything)


@given(shape=shapes | st.just(TRIANGLE), properties=properties, identifier=leaves)
def test_any_feature_is_refused_or_can_be_written_in_every_format(tmp_path_factory, shape, properties, identifier):
    folder = tmp_path_factory.mktemp("any")
    (folder / "a.json").write_text(
        json.dumps({"type": "Feature", "id": identifier, "geometry": shape, "properties": properties})
    )
    try:
        wsitx.convert_labels(folder / "a.json", folder / "out.geojson")
    except wsitx.WsitxError as error:
        assert "a.json" in str(error)
        return
    for format in ("asap", "imagescope"):
        wsitx.convert_labels(folder / "a.json", folder / "out.xml", format=format)
        wsitx.convert_labels(folder / "out.xml", folder / "back.geojson")
        assert bool(features(folder / "back.geojson")) == bool(features(folder / "out.geojson"))
