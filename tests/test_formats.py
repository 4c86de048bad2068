import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import zarr
from ome_zarr_models.v04 import Image, ImageLabel
from shapely import Point, box

import napari_wsitx as wsitx
from napari_wsitx import sample_data
from readers import areas, class_values, exported, features, value_at

SQUARE = {"type": "Polygon", "coordinates": [[[10.123, 10], [50, 10], [50, 50.5], [10, 50], [10.123, 10]]]}
MODERN = {
    "type": "Feature",
    "id": "6423a977-ffff-48db-affc-cd11632010f0",
    "geometry": SQUARE,
    "properties": {
        "objectType": "annotation",
        "name": "région",
        "classification": {"name": "Tumor", "color": [200, 0, 0]},
        "measurements": {"Area": 3.5},
    },
}
OLD = {
    "type": "Feature",
    "id": "PathAnnotationObject",
    "geometry": SQUARE,
    "properties": {
        "name": "région",
        "classification": {"name": "Tumor", "colorRGB": -3670016},
        "measurements": [{"name": "Area", "value": 3.5}],
    },
}


@pytest.fixture
def write(tmp_path):
    def write(content, encoding="utf-8"):
        (path := tmp_path / "in.geojson").write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", [MODERN, [MODERN], {"type": "FeatureCollection", "features": [MODERN]}])
def test_an_untouched_annotation_comes_back_as_it_was(labels, write, tmp_path, content, encoding):
    labels.load(write(content, encoding))
    labels.paint(box(50, 10, 60, 50), "beside it")
    labels.export(tmp_path / "out.geojson")
    assert features(tmp_path / "out.geojson")[0] == MODERN


def test_old_qupath_files_become_new_ones(write, tmp_path):
    wsitx.convert_labels(write([OLD]), tmp_path / "out.geojson")
    [feature] = features(tmp_path / "out.geojson")
    assert feature | {"id": MODERN["id"]} == MODERN


def test_real_files_keep_every_object(data, tmp_path):
    files = sorted((data / "annotations" / "geojson").iterdir())
    assert files
    for file in files:
        content = json.loads(file.read_bytes())
        originals = content if isinstance(content, list) else content.get("features", [content])
        wsitx.convert_labels(file, tmp_path / "out.geojson")
        for before, after in zip(originals, features(tmp_path / "out.geojson"), strict=True):
            shapes = [shapely.geometry.shape(each.get("geometry", each)) for each in (before, after)]
            assert shapes[1].is_valid
            assert shapes[0].equals_exact(shapes[1], 0) or not shapes[0].is_valid


def test_importing_twice_or_importing_an_export_adds_nothing(labels, write, tmp_path):
    assert labels.load(write(MODERN)) == 1
    labels.paint(Point(50, 30).buffer(9), "Stroma")
    labels.export(tmp_path / "out.geojson")
    assert labels.load(write(MODERN)) == labels.load(tmp_path / "out.geojson") == 0


def test_objects_that_come_back_reclassified_replace_themselves(labels, write, tmp_path):
    labels.load(write(MODERN))
    labels.paint(box(100, 0, 110, 10), "Tumor")
    labels.paint(box(105, 0, 120, 10), "Tumor")
    labels.export(tmp_path / "out.geojson")
    changed = features(tmp_path / "out.geojson")
    for feature in changed:
        feature["properties"]["classification"] = {"name": "Stroma", "color": [0, 200, 0]}
    labels.load(write(changed))
    labels.export(tmp_path / "out.geojson")
    assert features(tmp_path / "out.geojson") == changed


def test_an_object_changed_on_both_sides_keeps_both_versions(labels, write, tmp_path):
    labels.load(write(MODERN))
    labels.erase(box(0, 0, 30, 100))
    labels.load(write(MODERN | {"properties": {"classification": "Stroma"}}))
    assert set(exported(labels, tmp_path)) == {"Tumor", "Stroma"}
    assert len({feature["id"] for feature in features(tmp_path / "exported.geojson")}) == 2


def test_an_import_is_one_undoable_step(labels, write):
    labels.load(write([MODERN, {"type": "Point", "coordinates": [5, 5]}]))
    assert len(labels.annotations()) == 2
    assert labels.undo() == "import"
    assert labels.annotations() == []


def test_qupath_counts_from_the_scanned_area(project, sample, write, tmp_path):
    store = project.labels(replace(sample, origin=(1000, 2000)))
    store.load(write(MODERN))
    assert store.annotations()[0].geometry.bounds == (1010, 2010, 1050, 2050.5)
    store.export(tmp_path / "out.geojson")
    assert features(tmp_path / "out.geojson") == [MODERN]


def test_a_self_crossing_ring_is_repaired_and_counted(labels, write, tmp_path, caplog):
    labels.load(write({"type": "Polygon", "coordinates": [[[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]]}))
    assert exported(labels, tmp_path)[None].area == 50
    assert "Repaired 1" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["", "{", "3", '{"a": 1}', "[" * 100_000, '[{"geometry": {"type": "Polygon", "coordinates": [[[0, NaN]]]}}]'],
    ids=lambda text: text[:20],
)
def test_a_malformed_file_is_named_and_imports_nothing(labels, tmp_path, text):
    (tmp_path / "bad.geojson").write_text(f"[{json.dumps(MODERN)}, {text}]")
    with pytest.raises(wsitx.WsitxError, match=r"bad\.geojson"):
        labels.load(tmp_path / "bad.geojson")
    assert labels.annotations() == labels.classes.all() == []


def test_ome_zarr_labels_are_valid_and_exact(labels, tmp_path):
    labels.paint(box(1000, 2000, 1100, 2100) - box(1040, 2040, 1060, 2060), "ring")
    labels.paint(box(0, 0, 8, 8), "corner")
    labels.export(path := tmp_path / "labels.ome.zarr")
    group, values = zarr.open_group(path, mode="r"), class_values(path)
    ImageLabel.from_zarr(group)
    expected = np.zeros((2967, 2220), np.uint8)
    expected[2000:2100, 1000:1100], expected[2040:2060, 1040:1060] = values["ring"], 0
    expected[:8, :8] = values["corner"]
    assert np.array_equal(group["0"][:], expected)
    assert np.array_equal(group["2"][:-1], expected[2::4, 2::4][: len(group["2"][:-1])])


def test_ome_zarr_can_carry_the_slide(labels, sample, tmp_path):
    labels.paint(box(0, 0, 8, 8), "corner")
    labels.export(path := tmp_path / "both.ome.zarr", pixels=sample.read)
    group = zarr.open_group(path, mode="r")
    Image.from_zarr(group)
    assert np.array_equal(np.moveaxis(group["0"][:], 0, -1), sample.levels[0])
    assert group["labels/annotations/0"][4, 4] == 1


def test_a_sparse_gigapixel_export_holds_only_what_is_labelled(project, large_slide, tmp_path):
    store = project.labels(large_slide)
    store.paint(box(99_000, 79_000, 99_100, 79_100), "far")
    store.export(path := tmp_path / "labels.ome.zarr")
    assert [value_at(path, x, 79_050, 0.5) for x in (98_999, 99_000, 99_099, 99_100)] == [0, 1, 1, 0]
    assert sum(file.is_file() for file in path.rglob("*")) < 40


def test_an_export_replaces_only_an_earlier_export(labels, write, tmp_path):
    labels.paint(box(0, 0, 8, 8), "corner")
    theirs, folder = write(MODERN), tmp_path / "theirs.zarr"
    folder.mkdir()
    (folder / "thesis.txt").write_text("years")
    for attempt in (lambda: labels.export(theirs), lambda: labels.export(folder, overwrite=True)):
        with pytest.raises(wsitx.WsitxError, match="not an earlier output"):
            attempt()
    assert json.loads(theirs.read_bytes()) == MODERN and (folder / "thesis.txt").exists()
    labels.export(theirs, overwrite=True)
    labels.paint(box(0, 0, 9, 9), "corner")
    labels.export(theirs)
    assert areas(theirs)["corner"].area == 81


@pytest.mark.parametrize("which", [0, 1])
def test_one_half_of_a_split_stroke_comes_back_without_the_other(labels, write, tmp_path, which):
    labels.paint(box(0, 0, 300, 100), "a")
    labels.erase(box(180, -5, 200, 105))
    labels.export(tmp_path / "out.geojson")
    halves = features(tmp_path / "out.geojson")
    halves[which]["properties"]["classification"]["name"] = "b"
    labels.load(write(halves))
    assert sorted(area.area for area in exported(labels, tmp_path).values()) == [10_000, 18_000]


def test_measurements_made_elsewhere_come_back_even_after_a_rename(labels, write, tmp_path):
    labels.load(write(MODERN))
    labels.classes.rename("Tumor", "Tumour")
    labels.export(tmp_path / "out.geojson")
    [feature] = features(tmp_path / "out.geojson")
    feature["properties"]["measurements"] = {"Area": 3.5, "Cells": 12}
    assert labels.load(write(feature)) == 1
    labels.export(tmp_path / "out.geojson")
    assert features(tmp_path / "out.geojson") == [feature]


@pytest.mark.parametrize("format", ["geojson", "asap", "imagescope"])
def test_an_export_imported_after_more_painting_adds_nothing(labels, write, tmp_path, format):
    labels.load(write(MODERN))
    labels.erase(box(20, 20, 40, 40) - box(25, 25, 35, 35))
    labels.paint(Point(200, 200).buffer(30), "stroke")
    labels.export(tmp_path / "out", format)
    labels.paint(Point(220, 200).buffer(30), "stroke")
    assert labels.load(tmp_path / "out", format) == 0


@pytest.mark.parametrize("format", ["geojson", "asap", "imagescope"])
def test_an_export_of_objects_cut_along_their_own_edges_comes_back_as_nothing_new(labels, tmp_path, format):
    labels.load(sample_data.ANNOTATIONS)
    for step in range(4):
        cut = shapely.box(1568, 2016 + 7 * step, 1700 + 13 * step, 2240)
        labels.paint(exported(labels, tmp_path)["epidermis"] & cut, "dermis")
        labels.export(tmp_path / "again.out", format)
        assert labels.load(tmp_path / "again.out", format) == 0
