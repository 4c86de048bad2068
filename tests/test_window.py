import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import shapely
from qtpy.QtCore import Qt
from shapely import LineString, Point, box

import napari_wsitx as wsitx
import synthetic
from driver import CONTROL, NO_BUTTON, RIGHT, Driver, answer_dialog, needs_display
from napari_wsitx import sample_data
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.viewer.launch import run_demo
from readers import areas, class_values, exported, value_at

pytestmark = needs_display


@pytest.fixture
def painting(ui, large_slide):
    ui.drop(large_slide)
    ui.add_class("tumor")
    return ui


def test_the_main_job(ui, tmp_path, monkeypatch):
    viewer, dock = ui.viewer, ui.dock

    # 1. The slide shows, in microns.
    viewer.open_sample("napari-wsitx", "skin")
    ui.wait(lambda: ui.session)
    assert viewer.layers[0].multiscale and str(viewer.layers.units[0]) == "micrometer"
    assert viewer.canvas.overlays.scale_bar.visible

    # 2. Attention covers the tissue and not the glass.
    ui.click(dock.explore.attention)
    ui.finish_work()
    attention = viewer.layers["attention"].data
    assert np.isfinite(attention[2500 // 16, 1400 // 16]) and np.isnan(attention[600 // 16, 300 // 16])
    ui.choose(dock.explore.head, "head 3")
    ui.finish_work()
    assert not np.allclose(viewer.layers["attention, head 3"].data, attention, equal_nan=True)

    # 3. A stroke of the brush, undone and redone.
    ui.add_class("dermis")
    ui.look(1500, 2000, 2)
    stroke = (1450, 2150), (1440, 2230), (1500, 2260)
    ui.drag(*stroke)
    ui.key("Z", CONTROL)
    assert not exported(ui.session.store, tmp_path)["dermis"].contains(Point(stroke[1]))
    ui.key("Z", CONTROL | Qt.KeyboardModifier.ShiftModifier)

    # 4. The classifier's three layers.
    ui.click(dock.train.train["classifier"])
    ui.finish_work()
    classes = viewer.layers["predicted class"]
    assert classes.features.set_index("index")["class"][classes.data[0][2500 // 8, 1400 // 8]] == "dermis"
    assert 0.25 < np.nanmean(viewer.layers["aleatoric confidence"].data[0]) < 1
    assert np.nanstd(viewer.layers["epistemic confidence"].data[0]) > 0

    # 5. Relevancy for the view, by both methods.
    ui.look(1300, 2200, 0.8)
    ui.choose(dock.explore.explained, "epidermis")
    for method in ("libra", "lrp"):
        ui.choose(dock.explore.method, method)
        ui.click(dock.explore.explain)
        ui.finish_work()
        relevancy = viewer.layers[f"relevancy: epidermis ({method})"].data
        assert np.nanmean(relevancy[116:128, 70:76]) > 2 * np.nanmean(relevancy[152:164, 84:96])  # epidermis, dermis
        assert np.isnan(relevancy[:60]).all()

    # 6. A mask; part of it is accepted, and then edited.
    dock.train.minutes.setValue(0.1)
    ui.click(dock.train.train["segmenter"])
    ui.finish_work()
    mask = viewer.layers["mask"].data[0]
    assert (
        mask[2500 // 2, 1400 // 2] and not mask[2300 // 2, 500 // 2] and not mask[1490:].any()
    )  # glass; past the edge
    ui.look(1300, 2800, 1)
    before = shapely.union_all(list(exported(ui.session.store, tmp_path).values()))
    ui.click(dock.train.accept_with_tools)
    ui.drag((1250, 2850), (1350, 2850))
    ui.finish_work()
    ui.click(dock.train.accept_with_tools)
    ui.click(dock.label.tools["erase"])
    ui.drag((1300, 2800), (1300, 2900))
    gained = shapely.union_all(list(exported(ui.session.store, tmp_path).values())) - before.buffer(0.1)
    assert gained.contains(Point(1260, 2850)) and not gained.contains(Point(1300, 2850))
    assert gained.within(box(1240, 2840, 1360, 2860))

    # 7. One doubted label is relabelled, and one kept.
    ui.click(dock.review.start)
    ui.finish_work()
    first, second, *_ = ui.queue.items
    assert box(*ui.session.view).contains(first.area)
    ui.key("R")
    assert box(*ui.session.view).contains(second.area)
    ui.key("K")
    assert not {first, second} & set(ui.queue.items)

    # 8. Export, from the dock and from File > Save.
    for button, name in ((dock.export.labels, "dock.geojson"), (dock.export.labels, "dock.ome.zarr")):
        answer_dialog(monkeypatch, "getSaveFileName", tmp_path / name)
        ui.click(button)
        ui.finish_work()
    viewer.layers.save(str(tmp_path / "menu.geojson"))
    viewer.layers["labels"].save(str(tmp_path / "menu.ome.zarr"))
    for source in ("dock", "menu"):
        found, image = areas(tmp_path / f"{source}.geojson"), tmp_path / f"{source}.ome.zarr"
        near = found["dermis"] & box(1400, 2100, 1550, 2290)
        assert near.hausdorff_distance(LineString(stroke).buffer(10)) <= 2  # a pixel at that zoom
        assert found[first.suggested].contains(first.area.representative_point())
        assert found[second.given].contains(second.area.representative_point())
        assert value_at(image, *stroke[1], 0.499) == class_values(image)["dermis"]
    assert not ui.errors


@pytest.mark.parametrize("screen_pixel", [0.25, 1, 7.3, 110])
def test_a_stroke_is_stored_and_shown_where_the_brush_went(painting, tmp_path, screen_pixel):
    ui, centre = painting, np.array([70_001.0, 60_003.0])
    ui.look(*centre, screen_pixel)
    path = centre + screen_pixel * np.array([(-150, -80), (0, 40), (90, 40), (140, -60)])
    before = ui.color_at(*path[1])
    ui.drag(*path)
    stored = exported(wsitx.Project().labels(ui.session.slide), tmp_path)["tumor"]
    assert stored.hausdorff_distance(LineString(path).buffer(5 * screen_pixel)) <= screen_pixel
    ui.look(*(centre + 20 * screen_pixel), screen_pixel / 2)
    below = path[1] + screen_pixel * np.array([(30, 4), (30, 6.5)])
    assert [abs(ui.color_at(*point) - before).max() > 40 for point in below] == [True, False]


def test_a_curve_keeps_its_shape_when_the_window_lags(painting, tmp_path):
    ui, path = painting, [(5000, 5000), (5000, 5400), (5300, 5400), (5300, 5000)]
    ui.look(5200, 5200, 2, settle=0)
    ui.mouse("MouseButtonPress", path[0])
    for point in path[1:]:  # the zoom and the moves come all at once, as after a stall
        ui.mouse("MouseMove", point, NO_BUTTON)
    ui.mouse("MouseButtonRelease", path[-1], held=NO_BUTTON)
    assert exported(ui.session.store, tmp_path)["tumor"].hausdorff_distance(LineString(path).buffer(10)) <= 2


def test_layers_cannot_be_dragged_apart_or_painted_in_vain(painting):
    for layer in painting.session.layers:
        layer.mode = "transform"
        assert layer.mode == "pan_zoom"
    data, state, _ = painting.session.labels.layer.as_layer_data_tuple()
    duplicate = painting.viewer.add_labels(data.copy(), metadata=dict(state["metadata"]))
    painting.pause()
    assert not duplicate.editable


@pytest.mark.parametrize("action_id", ["save_layers_dialog.selected", "save_layers_dialog"])
def test_file_save_exports_the_labels_whatever_the_name(painting, tmp_path, monkeypatch, action_id):
    painting.session.store.paint(box(90_000, 70_000, 90_010, 70_010), "tumor")
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "labels")
    painting.trigger_file_action(action_id)
    painting.finish_work()
    assert areas(tmp_path / "labels.geojson")["tumor"].area == 100


def test_training_goes_on_when_another_slide_is_opened(ui, two_tissues, monkeypatch):
    def encode_after_slide_change(encoder, tiles):
        slide_changed.wait(timeout=180)
        return encode(encoder, tiles)

    encode, slide_changed = Encoder.encode, threading.Event()
    monkeypatch.setattr(Encoder, "encode", encode_after_slide_change)
    ui.click(ui.dock.header.sample)
    ui.click(ui.dock.train.train["classifier"])
    ui.drop(two_tissues)
    slide_changed.set()
    ui.finish_work()
    assert "is trained" in ui.message and "predicted class" not in ui.viewer.layers
    ui.drop(sample_data.SLIDE)
    assert ui.dock.train.shown["classifier"].isEnabled()


def test_the_eraser_removes_detail_too_fine_to_see(painting, tmp_path):
    ui = painting
    ui.session.store.paint(box(50_010, 40_010, 50_013, 40_013), "tumor")
    ui.look(50_000, 40_000, 100)
    ui.click(ui.dock.label.tools["erase"])
    ui.drag((49_000, 40_000), (51_000, 40_000))
    assert exported(ui.session.store, tmp_path) == {}


def test_a_polygon_keeps_its_corners_when_the_view_moves(painting, tmp_path):
    ui, corners = painting, [(20_000, 20_000), (26_000, 20_000), (26_000, 25_000), (20_000, 24_000)]
    ui.click(ui.dock.label.tools["polygon"])
    for corner, screen_pixel in zip(corners, (4, 8, 2, 4), strict=True):
        ui.look(corner[0] + 100, corner[1] - 60, screen_pixel)
        ui.mouse("MouseMove", corner, NO_BUTTON, NO_BUTTON)
        ui.drag(corner, corner)
    ui.key("Return")
    assert exported(ui.session.store, tmp_path)["tumor"].hausdorff_distance(shapely.Polygon(corners)) <= 8


def test_fill_takes_an_enclosure_or_a_whole_region(painting, tmp_path):
    ui, ring = painting, box(10_000, 10_000, 12_000, 30_000) - box(10_200, 10_200, 11_000, 11_000)
    ui.session.store.paint(ring, "tumor")
    ui.add_class("stroma")
    ui.look(10_600, 10_600, 3)
    ui.click(ui.dock.label.tools["fill"])
    ui.drag((10_600, 10_600), (10_600, 10_600))
    found = exported(ui.session.store, tmp_path)
    assert found["stroma"].equals(box(10_200, 10_200, 11_000, 11_000)) and found["tumor"].equals(ring)
    ui.drag((11_400, 10_600), (11_400, 10_600))
    assert exported(ui.session.store, tmp_path)["stroma"].equals(ring.envelope)


def test_a_right_click_loop_is_filled_and_escape_gives_it_up(painting, tmp_path):
    ui, loop = painting, [(5000, 5000), (5400, 5000), (5400, 5400), (5000, 5400), (5000, 5002)]
    ui.look(5200, 5200, 2)
    for points in (loop[:3], loop):
        assert exported(ui.session.store, tmp_path) == {}
        ui.mouse("MouseButtonPress", points[0], RIGHT, RIGHT)
        ui.mouse("MouseButtonRelease", points[0], RIGHT, NO_BUTTON)
        for point in points[1:]:
            ui.pause(0.05)
            ui.mouse("MouseMove", point, NO_BUTTON, NO_BUTTON)
        ui.pause()
        ui.key("Escape")
    assert exported(ui.session.store, tmp_path)["tumor"].hausdorff_distance(box(5000, 5000, 5400, 5400).buffer(10)) < 3


def test_labels_and_undo_outlast_a_deleted_layer_and_a_restart(painting, large_slide, tmp_path):
    ui = painting
    ui.look(50_000, 40_000, 10)
    ui.drag((49_000, 40_000), (51_000, 40_000))
    ui.viewer.layers.remove("labels")
    ui.trigger_file_action("new_layer.new_labels")  # napari's own would take 8 GB
    assert [layer.name for layer in ui.viewer.layers] == ["large", "labels"] and ui.viewer.layers["labels"].data.any()
    ui.viewer.layers.clear()
    again = Driver()
    again.drop(large_slide)
    again.key("Z", CONTROL)
    assert exported(again.session.store, tmp_path) == {}
    again.close()


def test_fixing_a_huge_level_is_declined(painting):
    layer = painting.session.slide_layer
    layer.locked_data_level = 0
    assert layer.locked_data_level is None and "too large" in painting.message


def test_attention_starts_in_view_follows_a_pan_and_is_stored(
    painting, large_slide, monkeypatch, tiny_encoder, uncached_inference
):
    ui = painting
    monkeypatch.setenv("WSITX_WEIGHTS", str(tiny_encoder.parents[1]))
    ui.workspace.compute.encoder = "lab/tiny"

    def known(x, y):
        return "attention" in ui.viewer.layers and np.isfinite(ui.viewer.layers["attention"].data[0][y // 16, x // 16])

    ui.look(45_000, 40_000, 1)
    ui.click(ui.dock.explore.attention)
    ui.wait(lambda: known(45_000, 40_000))
    assert not known(58_000, 44_000)
    ui.look(58_000, 44_000, 1)
    ui.wait(lambda: known(58_000, 44_000))
    assert not known(51_000, 42_000)
    ui.drop(sample_data.SLIDE)
    monkeypatch.setenv("WSITX_WEIGHTS", "nowhere")  # so only stored results can show
    ui.drop(large_slide)
    ui.workspace.tasks.failed.disconnect(ui.errors.append)
    ui.click(ui.dock.explore.attention)
    ui.wait(lambda: known(45_000, 40_000) and known(58_000, 44_000))


def test_mistakes_get_a_message(ui, tmp_path):
    (tmp_path / "cut.svs").write_bytes(sample_data.SLIDE.read_bytes()[:100_000])
    ui.drop(tmp_path / "cut.svs")
    assert "truncated" in ui.message
    ui.drop(sample_data.ANNOTATIONS)
    assert "Open the slide first" in ui.message
    ui.viewer.open(synthetic.write_slide(tmp_path / "plain.svs", synthetic.halves(), mpp=None), plugin="napari-wsitx")
    ui.wait(lambda: ui.session)
    ui.click(ui.dock.explore.attention)
    assert "resolution" in ui.message and not ui.dock.explore.attention.isChecked()
    assert not ui.dock.train.train["classifier"].isEnabled() and "two classes" in ui.dock.train.uses.text()
    ui.drop(sample_data.ANNOTATIONS)
    ui.finish_work()
    assert "Imported 27" in ui.message


def test_the_demo_shows_every_layer(ui, small_segmenter):
    ui.workspace.project.scope(sample_data.SLIDE).region = box(1540, 1900, 1900, 2300)  # around a wrong label
    ui.click(ui.dock.header.sample)
    run_demo(ui.workspace, minutes=0.03)
    ui.finish_work()
    expected = {"attention", "predicted class", "aleatoric confidence", "epistemic confidence", "mask", "labels"}
    assert {layer.name for layer in ui.viewer.layers} > {*expected, "relevancy: epidermis (libra)"}
    assert ui.queue.items


CRASHES = {
    "loading triton beside Mesa": "ui.click(ui.dock.explore.attention); ui.wait(lambda: ui.session.stack.all)",
    # Whether the wrong context crashes depends on the driver, so the context is checked too.
    "opening the next slide": """
from qtpy.QtGui import QOpenGLContext
right = []
check = lambda event: right.append(QOpenGLContext.currentContext() is ui.canvas.context())
ui.viewer.layers.events.removed.connect(check, position="first")
for _ in range(6):
    for _ in range(3):
        ui.viewer.add_image(numpy.ones((64, 64)), units=("um", "um"))
    ui.pause()
    ui.viewer.layers.clear()
    ui.drop(SLIDE)
assert right and all(right)
""",
}


@pytest.mark.parametrize("name", CRASHES)
def test_known_crashes_are_prevented(name, tiny_encoder):
    start = "import numpy, driver; from napari_wsitx.sample_data import SLIDE; ui = driver.Driver(); ui.drop(SLIDE)"
    start += f"; ui.workspace.compute.encoder = {str(tiny_encoder)!r}"
    script = f"{start}\n{CRASHES[name]}\nui.viewer.screenshot(flash=False); ui.close()"
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
