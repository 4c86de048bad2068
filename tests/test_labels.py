import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import Point, box

import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.raster import burn, render
from napari_wsitx.labels.tracing import outlines
from readers import exported, features

corner = st.integers(0, 11)
rectangles = st.tuples(corner, corner, st.integers(1, 8), st.integers(1, 8))
steps = st.tuples(st.sampled_from(["a", "b", "c", "erase", "undo", "redo", "restart"]), rectangles)


@given(st.lists(steps, max_size=14))
def test_edits_agree_with_painting_an_array(tmp_path_factory, sample, script):
    folder = tmp_path_factory.mktemp("edits")
    store = wsitx.Project(folder).labels(sample)
    values = {name: store.classes.add(name).value for name in "abc"} | {"erase": 0}
    history, undone = [np.zeros((20, 20), int)], []
    for action, (x, y, width, height) in script:
        if action == "restart":
            store = wsitx.Project(folder).labels(sample)
        elif action == "undo":
            assert bool(store.undo()) == (len(history) > 1)
            undone += [history.pop()] if len(history) > 1 else []
        elif action == "redo":
            assert bool(store.redo()) == bool(undone)
            history += [undone.pop()] if undone else []
        else:
            area, after = box(x, y, x + width, y + height), history[-1].copy()
            after[y : y + height, x : x + width] = values[action]
            store.erase(area) if action == "erase" else store.paint(area, action)
            if action != "erase" or (after != history[-1]).any():
                history, undone = [*history, after], []
        assert np.array_equal(render(store.annotations(), Window(0, 0, 20, 20)), history[-1])
    assert sum(each.geometry.area for each in store.objects()) == np.count_nonzero(history[-1])


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.5, 1, 7]))
def test_a_mask_survives_becoming_polygons(seed, step):
    mask, window = np.random.default_rng(seed).integers(0, 3, (12, 15), np.uint8), Window(30, 40, 15, 12, step)
    shapes = outlines(mask, window)
    assert np.array_equal(burn(list(shapes.values()), list(shapes), window), mask)


def test_an_edit_is_on_disk_when_paint_returns(project, sample, tmp_path):
    script = (
        "import os, sys, shapely, napari_wsitx as w;"
        "w.Project(sys.argv[1]).labels(sys.argv[2]).paint(shapely.box(1, 2, 30, 40), 'tumor'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, project.folder, sample.path]).returncode == 9
    assert exported(project.labels(sample), tmp_path)["tumor"].equals(box(1, 2, 30, 40))


def test_touching_strokes_export_as_one_object_with_its_hole(labels, tmp_path):
    for side in (box(0, 0, 30, 10), box(0, 20, 30, 30), box(0, 0, 10, 30), box(20, 0, 30, 30)):
        labels.paint(side, "wall")
    assert exported(labels, tmp_path)["wall"].equals(box(0, 0, 30, 30) - box(10, 10, 20, 20))
    assert len(features(tmp_path / "exported.geojson")) == 1


def test_keep_existing_and_erasing_one_class(labels, tmp_path):
    labels.paint(box(0, 0, 10, 10), "a")
    labels.paint(box(0, 0, 20, 10), "b", keep_existing=True)
    labels.erase(box(0, 0, 20, 5), "b")
    found = exported(labels, tmp_path)
    assert found["a"].equals(box(0, 0, 10, 10)) and found["b"].equals(box(10, 5, 20, 10))


def test_the_smaller_of_two_overlapping_objects_shows(project):
    big, small = project.classes.add("big"), project.classes.add("small")
    objects = [Annotation(box(2, 2, 4, 4), small, depth=4), Annotation(box(0, 0, 6, 6), big, depth=36)]
    assert render(objects, Window(0, 0, 6, 6))[3].tolist() == [1, 1, 2, 2, 1, 1]


def test_undo_leaves_another_windows_edits_alone(project, sample, tmp_path):
    first, second = project.labels(sample), wsitx.Project(project.folder).labels(sample)
    first.paint(box(0, 0, 10, 10), "mine")
    second.paint(box(50, 50, 60, 60), "theirs")
    first.undo()
    assert set(exported(second, tmp_path)) == {"theirs"}
    first.redo()
    second.erase(box(0, 0, 5, 10))
    with pytest.raises(wsitx.WsitxError, match="Another window"):
        first.undo()
    assert exported(first, tmp_path)["mine"].equals(box(5, 0, 10, 10))


def test_labels_and_a_given_resolution_follow_a_moved_slide(project, tmp_path):
    project.labels(wsitx.open_slide(sample_data.SLIDE, mpp=0.25)).paint(box(0, 0, 5, 5), "tumor")
    moved = wsitx.Project(project.folder).add(shutil.copy(sample_data.SLIDE, tmp_path / "moved.svs"))
    assert moved.mpp == 0.25
    assert exported(project.labels(moved), tmp_path)["tumor"].area == 25


def test_renaming_a_class_keeps_its_labels(project, labels, tmp_path):
    labels.paint(box(0, 0, 5, 5), "tumour")
    labels.paint(box(10, 0, 15, 5), "stroma")
    project.classes.rename("tumour", "腫瘍")
    with pytest.raises(wsitx.WsitxError, match="already a class"):
        project.classes.rename("stroma", "腫瘍")
    assert set(exported(labels, tmp_path)) == {"腫瘍", "stroma"}


@pytest.mark.parametrize(
    "geometry", [Point(1, 1), shapely.LineString([(0, 0), (5, 5)]), [(0, 0)], box(0, 0, np.inf, 1)]
)
def test_painting_what_has_no_area_is_refused(labels, geometry):
    with pytest.raises(wsitx.WsitxError):
        labels.paint(geometry, "tumor")
    assert labels.annotations() == []


def test_an_intricate_object_is_whole_until_it_is_edited(labels, tmp_path):
    disc = synthetic.ragged_disc(20_000, (1000, 1000), 800)
    feature = {"type": "Feature", "id": "x", "geometry": disc.__geo_interface__}
    feature["properties"] = {"classification": "a", "measurements": {"n": 1}}
    (tmp_path / "disc.geojson").write_text(json.dumps(feature))
    assert labels.load(tmp_path / "disc.geojson") == 1
    assert np.array_equal(
        render(labels.annotations(), Window(0, 0, 500, 500, 4)), burn([disc], [1], Window(0, 0, 500, 500, 4))
    )
    stroke = shapely.LineString([(100, 980), (1200, 1030)]).buffer(30)
    labels.paint(stroke, "b")
    edited = exported(labels, tmp_path)["a"]
    assert edited.geom_type == "Polygon" and not edited.interiors and (edited ^ (disc - stroke)).area < 1
    assert labels.load(tmp_path / "disc.geojson") == 0
    labels.undo()
    labels.export(tmp_path / "out.geojson")
    [back] = features(tmp_path / "out.geojson")
    assert shapely.geometry.shape(back["geometry"]).equals_exact(disc, 0)
    assert (back["id"], back["properties"]["measurements"]) == ("x", {"n": 1})


def test_a_long_stroke_among_many_objects_cuts_just_those_under_it(labels, tmp_path):
    squares = [box(x, y, x + 40, y + 40) for x in range(0, 2000, 50) for y in range(0, 2000, 50)]
    content = [{"geometry": each.__geo_interface__, "properties": {"classification": "cell"}} for each in squares]
    (tmp_path / "cells.geojson").write_text(json.dumps(content))
    labels.load(tmp_path / "cells.geojson")
    labels.erase(stroke := shapely.LineString([(0, 10), (1900, 2000), (2000, 30)]).buffer(45))
    assert (exported(labels, tmp_path)["cell"] ^ (shapely.MultiPolygon(squares) - stroke)).area < 1
