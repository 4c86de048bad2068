"""Exploring an unlabelled slide in the real window."""

import numpy as np
import pytest
import shapely
from qtpy.QtCore import QPoint
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QInputDialog
from shapely import Point, box

import napari_wsitx as wsitx
import simulated_microscope
from driver import CONTROL, LEFT, answer_dialog, needs_display
from napari_wsitx.viewer.dock import regions_panel
from readers import exported, features, rows

pytestmark = needs_display
FOCUS = box(512, 1280, 1024, 1792)


@pytest.fixture
def opened(ui, with_a_focus, tile_cache, tmp_path):
    """In a new project, with the tiles that other tests have encoded."""
    (project := wsitx.Project(tmp_path / "explored")).cache_folder = wsitx.Project(tile_cache).cache_folder
    ui.workspace.set_project(project)
    ui.drop(with_a_focus)
    return ui


def centre(ui):
    return box(*ui.session.view).centroid


def lasso(window, chosen):
    """Drag around the chosen dots."""
    ring = (
        shapely.MultiPoint(window.atlas.places[chosen]).convex_hull.buffer(0.05 * np.ptp(window.atlas.places)).exterior
    )
    pixels = window.axes.transData.transform(ring.coords) / window.canvas.device_pixel_ratio
    points = [
        QPoint(round(x), window.canvas.height() - round(y))
        for x, y in pixels.clip(2, np.subtract(window.canvas.get_width_height(), 2))
    ]
    QTest.mousePress(window.canvas, LEFT, pos=points[0])
    for point in points:
        QTest.mouseMove(window.canvas, point)
    QTest.mouseRelease(window.canvas, LEFT, pos=points[-1])


def test_regions_are_stepped_through_noted_and_taken_to_the_microscope(opened, tmp_path, monkeypatch):
    ui, panel, row = opened, opened.dock.regions, opened.dock.slide
    ui.click(panel.find)
    ui.finish_work()
    ui.key("J")
    assert FOCUS.contains(centre(ui)) and panel.regions.currentRow() == 0 and ui.session.overview.isVisible()
    monkeypatch.setattr(QInputDialog, "getText", lambda *arguments: ("<b>margin</b> {0}?", True))
    ui.click(row.note)
    ui.session.store.export(tmp_path / "notes.geojson")
    assert (
        features(tmp_path / "notes.geojson")[0]["properties"]["name"] == row.notes.currentText() == "<b>margin</b> {0}?"
    )
    ui.key("Z", CONTROL)
    assert "notes" not in ui.viewer.layers

    ui.click(panel.microscope)
    window, (core, stage) = panel.window_beside, simulated_microscope.core_for(ui.session.slide)
    window.use(wsitx.Microscope(core))
    for place in ((200, 200), (2400, 300), (1200, 2100)):
        ui.look(*place, 1)
        core.setXYPosition(*simulated_microscope.on_stage(place))
        ui.click(window.add)
        ui.finish_work()
    assert "Residual 0.0" in window.state.text()
    monkeypatch.setattr(ui, "errors", [])  # a refusal is expected
    ui.click(window.go)
    ui.finish_work()
    assert "travel limits" in window.message.text() and len(stage.visited) == 4
    for box_, value in zip(window.limits, (19_000, -5_000, 22_000, 0), strict=True):
        box_.setValue(value)
    ui.click(window.go)
    ui.finish_work()
    assert stage.visited[-1] == pytest.approx(simulated_microscope.on_stage(ui.session.regions.current.centre), abs=0.5)
    ui.click(window.live.attention)
    ui.click(window.live.camera)
    ui.wait(lambda: window.live.frames > 1)
    window.close()
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "regions")
    ui.click(window.export)
    ui.finish_work()
    assert '"XY"' in (tmp_path / "regions" / "rois.pos").read_text() and rows(tmp_path / "regions" / "rois.csv")
    ui.workspace.open(ui.session.slide)
    assert window.calibration is None


def test_magnifications_the_overview_the_ruler_and_the_heads(opened):
    ui = opened
    ui.key("F4")
    assert ui.session.placement.screen_pixel(ui.viewer) == pytest.approx(0.5)
    overview = ui.session.overview
    ui.wait(overview.isVisible)
    QTest.mouseClick(overview, LEFT, pos=QPoint(overview.width() // 4, overview.height() // 2))
    assert centre(ui).distance(Point(704, 1152)) < 25
    ui.click(ui.dock.slide.ruler)
    ui.drag((600, 1100), (700, 1150), (760, 1220), (760, 1220))
    assert float(ui.viewer.layers["ruler"].features["length"][0].removesuffix(" µm")) == pytest.approx(100, abs=1)
    ui.session.store.paint(box(0, 0, 9, 9), "kept")
    ui.key("Z", CONTROL)
    assert not ui.viewer.layers["ruler"].data and ui.session.store.annotations()

    ui.choose(ui.dock.explore.share, "top 40%")
    ui.click(ui.dock.explore.heads)
    ui.wait(lambda: len(ui.dock.explore.window_beside.pictures) == 8)
    ui.finish_work()
    assert 0.05 < (ui.viewer.layers["attention"].data[:140, :140] > 0).mean() < 0.4


def read_layer(ui, name, x, y):
    layer = ui.viewer.layers[name]
    values = layer.data[0] if layer.multiscale else layer.data
    return values[tuple(layer.world_to_data(np.multiply((y, x), ui.session.slide.mpp)).round().astype(int))]


def test_similar_tiles_clusters_and_the_map_become_labels(opened, tmp_path, monkeypatch):
    ui, panel = opened, opened.dock.regions
    ui.add_class("focus")
    ui.click(panel.similar)
    ui.drag((768, 1536), (768, 1536))
    ui.wait(lambda: "similarity" in ui.viewer.layers)
    ui.finish_work()
    similarities = [read_layer(ui, "similarity", x, y) for x, y in ((768, 1536), (560, 560))]
    assert similarities[0] > 0.7 > similarities[1] and not ui.session.store.annotations()
    QTest.mouseClick(panel.matches.viewport(), LEFT, pos=panel.matches.visualItemRect(panel.matches.item(0)).center())
    assert FOCUS.contains(centre(ui))

    ui.click(panel.clusters)
    ui.wait(lambda: "clusters" in ui.viewer.layers)
    ui.finish_work()
    value = read_layer(ui, "clusters", 768, 1536)
    monkeypatch.setattr(regions_panel, "ask_cluster_name", lambda *arguments: (value, "focus"))
    ui.click(panel.name)
    ui.finish_work()
    named = exported(ui.session.store, tmp_path)["focus"]
    pixel_count = (np.asarray(ui.viewer.layers["clusters"].data[0]) == value).sum()
    assert named.contains(Point(768, 1536)) and named.area == 8**2 * pixel_count
    ui.session.tools.undo()

    ui.click(panel.map)
    window = panel.window_beside
    ui.click(window.slide)
    ui.finish_work()
    lasso(window, window.atlas.within(ui.session.slide.key, (700, 1400, 850, 1700)))
    assert read_layer(ui, "lassoed tiles", 768, 1536) and window.pictures.count() == window.chosen.sum() < 30
    window.name.setCurrentText("lassoed")
    ui.click(window.label)
    ui.finish_work()
    assert exported(ui.session.store, tmp_path)["lassoed"].contains(Point(768, 1536))
    lasso(window, window.atlas.groups == 0)
    ui.workspace.open(ui.session.slide)
    ui.wait(lambda: "lassoed tiles" in ui.viewer.layers)
    ui.workspace.set_project(wsitx.Project(tmp_path / "another"))
    ui.pause()
    assert not window.label.isEnabled()


def test_a_data_set_is_mapped_and_labelled(ui, tile_folder, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *arguments: str(tile_folder))
    ui.click(ui.dock.regions.map)
    window = ui.dock.regions.window_beside
    ui.click(window.folder)
    ui.finish_work()
    lasso(window, window.atlas.groups == 1)
    window.name.setCurrentText("skin")
    ui.click(window.label)
    ui.finish_work()
    decided = ui.workspace.project.file_decisions(tile_folder).in_effect()
    assert {f"epidermis/{number}.png" for number in range(8)} <= {
        name for name, each in decided.items() if each.chosen == "skin"
    }
