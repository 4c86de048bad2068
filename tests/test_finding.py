"""Regions of interest, similar tiles, and taking them to a microscope."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from shapely import Point, box

import napari_wsitx as wsitx
import simulated_microscope
from napari_wsitx.analysis.spread import spread_sample
from napari_wsitx.analysis.stitching import evened, strongest
from napari_wsitx.frame import Window
from readers import features, rows

FOCUS = box(512, 1280, 1024, 1792)
PLACES = np.array([(100, 200), (2500, 300), (900, 2100), (2000, 1900)])


def test_the_focus_tops_the_list_and_artefacts_do_not(with_a_focus, tile_cache, tmp_path):
    table = np.column_stack([PLACES, simulated_microscope.on_stage(PLACES)])
    np.savetxt(tmp_path / "places.csv", table, delimiter=";", header="Slide_X;slide_y;stage_x;stage_y", comments="")
    regions = wsitx.find_regions(
        with_a_focus, tmp_path / "out", project=tile_cache, calibration=tmp_path / "places.csv"
    )
    assert FOCUS.contains(Point(regions[0].centre))
    spoilt = box(1650, 250, 2150, 750) | box(1500, 1500, 2300, 1900) | box(2500, 0, 2816, 2304)
    assert not any(spoilt.contains(Point(each.centre)) for each in regions[:3])

    first, outline = rows(tmp_path / "out" / "rois.csv")[0], features(tmp_path / "out" / "rois.geojson")[0]
    x, y, side = (int(first[name]) for name in ("x", "y", "width"))
    assert (
        shapely.geometry.shape(outline["geometry"]).bounds == (x, y, x + side, y + side)
        and float(first["x_um"]) == x / 2
    )
    assert np.array_equal(
        Image.open(tmp_path / "out" / "region-01.png"), wsitx.open_slide(with_a_focus).read(Window(x, y, side, side))
    )
    position = json.loads((tmp_path / "out" / "rois.pos").read_text())["map"]["StagePositions"]["array"][0]
    assert position["DevicePositions"]["array"][0]["Position_um"]["array"] == pytest.approx(
        simulated_microscope.on_stage(regions[0].centre)
    )


def test_with_a_classifier_regions_are_of_the_asked_class(with_a_focus, tile_cache, trained, tmp_path):
    options = {"project": tile_cache, "find": "epidermis"}
    [first, *_] = wsitx.find_regions(with_a_focus, model=trained / "classifier", **options)
    assert FOCUS.contains(Point(first.centre)) and "epidermis" in first.reason
    [folder] = wsitx.analyze(with_a_focus, tmp_path, models=[trained / "classifier"], **options)
    assert shapely.geometry.shape(features(folder / "rois.geojson")[0]["geometry"]).bounds == first.bounds
    with pytest.raises(wsitx.WsitxError, match="--model and --find"):
        wsitx.find_regions(with_a_focus, **options)


def test_similar_tiles_are_found_on_other_slides(with_a_focus, two_tissues, tile_cache):
    matches = wsitx.find_similar(
        with_a_focus, 768, 1536, slides=[with_a_focus, two_tissues], count=20, project=tile_cache
    )
    elsewhere = [each for each in matches if each.slide.path == two_tissues]
    assert len(elsewhere) > 10 and all(each.bounds[2] > 1536 for each in elsewhere)
    scope = wsitx.Project(tile_cache).scope(two_tissues)
    scope.region = box(448, 448, 896, 672)
    assert len(wsitx.find_similar(with_a_focus, 768, 1536, slides=[two_tissues], project=tile_cache)) == 2
    scope.region = None
    assert [each.similarity for each in matches] == sorted((each.similarity for each in matches), reverse=True)


@given(st.integers(20, 70), st.integers(20, 70), st.integers(30, 200))
def test_a_spread_sample_leaves_no_wide_gap_and_grows_by_adding(height, width, count):
    tiles = np.ones((height, width), bool)
    sample = spread_sample(tiles, count)
    assert sample.sum() == count and (spread_sample(tiles, 2 * count) >= sample).all()
    assert ndimage.distance_transform_cdt(~sample, "chessboard").max() < 2 * (tiles.size / count) ** 0.5


def test_stitched_attention_keeps_content_and_loses_the_grid():
    rng = np.random.default_rng(0)
    content = rng.lognormal(0, 0.5, (36, 2, 14, 14))
    rim = np.pad(np.ones(12), 1, constant_values=2.5)
    shown = evened(content * np.outer(rim, rim) * rng.uniform(0.3, 1, (36, 2, 1, 1)))
    assert shown[..., 0, :].mean() == pytest.approx(shown[..., 7, :].mean(), rel=0.08)
    assert np.corrcoef(shown.ravel(), content.ravel())[0, 1] > 0.98
    assert np.array_equal(strongest(np.array([[[1.0, 5], [3, 1]]]), 0.6), [[[0, 5], [3, 0]]])


def test_calibration_shows_a_bad_point_and_refuses_a_line():
    stage = simulated_microscope.on_stage(PLACES)
    assert wsitx.Calibration.fit(PLACES[:3], stage[:3], 0.5).to_stage(PLACES[3]) == pytest.approx(stage[3])
    stage[1] += (30, 0)
    assert 5 < wsitx.Calibration.fit(PLACES[:3], stage[:3]).residual < 30
    for points, target, cause in (
        (PLACES[:2], stage[:2], "three"),
        ([(0, 0), (5, 5), (9, 9)], stage[:3], "one line"),
        (PLACES, 2 * stage, "imply"),
    ):
        with pytest.raises(wsitx.WsitxError, match=cause):
            wsitx.Calibration.fit(points, target, 0.5)


def test_the_stage_moves_only_within_its_limits(with_a_focus):
    slide = wsitx.open_slide(with_a_focus)
    core, stage = simulated_microscope.core_for(slide)
    microscope, target = wsitx.Microscope(core), simulated_microscope.on_stage((768, 1536))
    for microscope.limits, cause in (
        (None, "Set the stage's travel limits"),
        ((0, 0, 10, 10), "outside the travel limits"),
    ):
        with pytest.raises(wsitx.WsitxError, match=cause):
            microscope.move_to(*target)
    assert len(stage.visited) == 1
    microscope.limits = 19_000, -5_000, 22_000, 0
    microscope.move_to(*target)
    assert np.array_equal(microscope.snap(), slide.read(Window(768 - 240, 1536 - 240, 480, 480)))
