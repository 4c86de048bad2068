"""The paint tools store every gesture, and the layers never show pixels that are not stored."""

import napari
import numpy as np
import pytest
import shapely
from napari.layers import Labels
from shapely import LineString, box

import napari_wsitx as wsitx
from driver import CONTROL, NO_BUTTON, RIGHT, needs_display
from napari_wsitx import sample_data
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.viewer.dock.workbench import Workbench
from readers import exported

pytestmark = needs_display

PATH = [(1000, 1000), (1000, 1400), (1300, 1400)]
BRUSH_RADIUS = 10  # napari's default of 10 screen pixels across, at 2 slide pixels each


@pytest.fixture
def painting(ui):
    ui.drop(sample_data.SLIDE)
    ui.add_class("tumor")
    ui.look(1100, 1200, 2)
    return ui


def read_stored_areas(tmp_path):
    return exported(wsitx.Project().labels(sample_data.SLIDE), tmp_path)


def assert_path_is_stored(tmp_path):
    assert read_stored_areas(tmp_path)["tumor"].hausdorff_distance(LineString(PATH).buffer(BRUSH_RADIUS)) <= 2


def press_and_move(ui):
    ui.mouse("MouseButtonPress", PATH[0])
    for point in PATH[1:]:
        ui.mouse("MouseMove", point, NO_BUTTON)


def test_tools_call_no_painting_method_of_napari(painting, tmp_path, monkeypatch):
    calls = []
    for name in dir(Labels):
        if name.lstrip("_").startswith(("paint", "fill", "draw", "data_setitem")):
            monkeypatch.setattr(Labels, name, lambda *arguments, name=name, **options: calls.append(name))
    painting.drag(*PATH)
    assert_path_is_stored(tmp_path)

    painting.click(painting.dock.label.tools["fill"])
    painting.drag((1200, 1200), (1200, 1200))
    assert read_stored_areas(tmp_path)["tumor"].contains(box(900, 900, 1400, 1500))
    assert calls == []


def test_stroke_is_previewed_before_release(painting):
    def get_window_color():
        painting.pause()
        position = painting.canvas.mapTo(painting.canvas.window(), painting.on_screen(1000, 1200).toPoint())
        return np.array(painting.canvas.window().grab().toImage().pixelColor(position).getRgb()[:3])

    original_color = get_window_color()
    press_and_move(painting)

    expected_color = 0.45 * original_color + 0.55 * np.array(painting.session.store.classes.require("tumor").color)
    assert np.abs(get_window_color() - expected_color).max() < 5


@pytest.mark.parametrize("interruption", ["lost release", "mode change", "slide closed"])
def test_interrupted_stroke_is_stored(painting, tmp_path, interruption):
    press_and_move(painting)
    if interruption == "lost release":
        painting.mouse("MouseMove", (1500, 900), NO_BUTTON, NO_BUTTON)
    elif interruption == "mode change":
        painting.session.labels.layer.mode = "pan_zoom"
        painting.mouse("MouseButtonRelease", PATH[-1], held=NO_BUTTON)
    else:
        painting.viewer.layers.remove(painting.session.slide_layer)

    assert_path_is_stored(tmp_path)


def test_stroke_is_stored_in_place_on_a_transposed_and_flipped_view(painting, tmp_path):
    viewer = painting.viewer
    viewer.dims.order = (1, 0)
    viewer.scene.camera.orientation2d = ("up", "right")
    painting.pause()
    painting.drag((1150, 1100), (1150, 1100))

    # The click was right of and above the center, which napari's own cursor reports in world coordinates.
    painting.mouse("MouseMove", (1150, 1100), NO_BUTTON, NO_BUTTON)
    painting.pause()
    expected_y, expected_x = np.array(viewer.cursor.position) / painting.session.slide.mpp + 0.5
    assert read_stored_areas(tmp_path)["tumor"].centroid.distance(shapely.Point(expected_x, expected_y)) <= 3


def test_polygon_vertices_can_be_removed_before_a_double_click(painting, tmp_path):
    painting.click(painting.dock.label.tools["polygon"])
    for vertex in [*PATH[:2], (700, 1500), (600, 900)]:
        painting.drag(vertex, vertex)
    painting.mouse("MouseButtonPress", (600, 900), RIGHT, RIGHT)
    painting.mouse("MouseButtonRelease", (600, 900), RIGHT, NO_BUTTON)
    painting.key("Z", CONTROL)
    painting.drag(PATH[2], PATH[2])
    painting.mouse("MouseButtonDblClick", PATH[2])

    assert read_stored_areas(tmp_path)["tumor"].hausdorff_distance(shapely.Polygon(PATH)) <= 2


def test_undo_button_removes_a_vertex_and_not_the_previous_stroke(painting, tmp_path):
    painting.drag((800, 800), (900, 800))
    painting.click(painting.dock.label.tools["polygon"])
    for vertex in [*PATH, (1400, 900)]:
        painting.drag(vertex, vertex)

    painting.click(painting.dock.label.undo)
    painting.click(painting.dock.label.tools["paint"])  # choosing another tool stores the polygon

    expected_area = shapely.Polygon(PATH) | LineString([(800, 800), (900, 800)]).buffer(BRUSH_RADIUS)
    assert read_stored_areas(tmp_path)["tumor"].hausdorff_distance(expected_area) <= 2


def test_choosing_another_tool_cancels_a_loop(painting, tmp_path):
    painting.mouse("MouseButtonPress", PATH[0], RIGHT, RIGHT)
    painting.mouse("MouseButtonRelease", PATH[0], RIGHT, NO_BUTTON)
    for point in PATH[1:]:
        painting.mouse("MouseMove", point, NO_BUTTON, NO_BUTTON)

    painting.click(painting.dock.label.tools["erase"])
    painting.drag((800, 800), (900, 800))

    assert read_stored_areas(tmp_path) == {}


def test_selected_class_stays_when_another_slide_opens(painting, two_tissues):
    painting.add_class("stroma")

    painting.drop(two_tissues)

    assert painting.dock.label.classes.currentItem().text() == "stroma"


def write_in_place(layer):
    layer.data[5:50, 5:50] = 1
    layer.refresh()


EXTERNAL_EDITS = {
    "paint": lambda layer: layer.paint((20, 20), 1),
    "paint_polygon": lambda layer: layer.paint_polygon([(5, 5), (5, 40), (40, 40)], 1),
    "fill": lambda layer: layer.fill((20, 20), 1),
    "data_setitem": lambda layer: layer.data_setitem((np.array([20]), np.array([20])), 1),
    "in place": write_in_place,
    "new array": lambda layer: setattr(layer, "data", np.ones((7, 9), np.uint8)),
}


@pytest.mark.parametrize("layer_name", ["labels", "tissue"])
def test_external_pixel_changes_are_reverted_with_an_error(painting, layer_name):
    painting.drag(*PATH)
    painting.click(painting.dock.slide.tissue)
    painting.finish_work()
    layer = painting.viewer.layers[layer_name]
    stored_pixels = layer.data.copy()

    for name, edit in EXTERNAL_EDITS.items():
        painting.workspace.tell("")
        edit(layer)
        painting.pause(0.03)
        assert np.array_equal(layer.data, stored_pixels), name
        assert "reverted" in painting.message, name


def test_fill_marks_connected_glass_as_tissue(painting):
    painting.click(painting.dock.slide.tissue)
    painting.finish_work()
    painting.click(painting.dock.label.tools["fill"])
    painting.look(300, 300, 2)
    painting.drag((200, 200), (200, 200))

    mask = analysed_tissue(painting.workspace.project, painting.session.slide)
    assert mask.cells[int(600 / mask.window.step), int(300 / mask.window.step)]


def test_dock_names_a_missing_napari_hook(qtbot, monkeypatch):
    viewer = napari.Viewer(show=False)
    monkeypatch.delattr(type(viewer.window._qt_viewer), "_save_layers_dialog")
    try:
        with pytest.raises(wsitx.WsitxError, match=f"napari {napari.__version__} lacks .*_save_layers_dialog"):
            Workbench(viewer)
    finally:
        viewer.close()
