"""The three jobs of docs/jobs.md, with mouse and keys, on a laptop's screen."""

import itertools
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QApplication, QComboBox, QDoubleSpinBox, QFileDialog, QLineEdit
from shapely import Point, box

import napari_wsitx as wsitx
import synthetic
from driver import CONTROL, Driver, answer_dialog, needs_display, when_a_dialog_opens
from napari_wsitx import sample_data
from readers import areas, exported, rows

pytestmark = needs_display
LAPTOP = 1366, 700  # what a screen of 1366 x 768 leaves beside a task bar and a title bar
WRONG = box(1600, 1300, 2050, 1750)


@pytest.fixture
def ui(qtbot, request):
    driver, numbers = Driver(LAPTOP), itertools.count(1)
    driver.viewer.theme = os.environ.get("WSITX_TEST_THEME", "dark")

    def step(name):
        driver.pause(0.45)
        window, page = driver.dock.window(), driver.dock.tabs.currentWidget()
        if folder := os.environ.get("WSITX_SCREENSHOTS"):
            window.grab().save(str(Path(folder) / f"{request.node.name[5:]}-{next(numbers)}-{name}.png"))
        assert window.width() <= LAPTOP[0] and window.height() <= LAPTOP[1]
        assert not page.horizontalScrollBar().isVisible() and not driver.errors
        for each in filter(QComboBox.isVisible, page.findChildren(QComboBox)):
            assert each.fontMetrics().horizontalAdvance(each.currentText()) + 32 <= each.width(), each.currentText()

    driver.step = step
    yield driver
    driver.close()


@pytest.fixture
def study(tmp_path):
    """Two slides with ASAP's annotations. On the second, some epidermis is labelled as dermis."""
    (folder := tmp_path / "study").mkdir()
    other_tool = wsitx.Project(tmp_path / "other-tool")
    for number in range(2):
        store = other_tool.labels(synthetic.write_slide(folder / f"case{number}.svs", synthetic.halves(8 + number)))
        dermis = box(300, 300, 1300, 750) | box(300, 1200, 1300, 1750)
        store.paint_all({"dermis": dermis | WRONG if number else dermis, "epidermis": box(1600, 300, 2800, 950)})
        store.export(folder / f"case{number}.xml", "asap")
    return folder


def test_review(ui, study, tmp_path, monkeypatch):
    ui.step("empty")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *arguments: str(study))
    ui.press(ui.dock.header.folder)
    ui.finish_work()
    ui.step("opened")
    assert "2 files for 2 slides" in ui.message and "epidermis" in ui.dock.legend.key.text()

    assert ui.press(ui.dock.review.start) == 2
    ui.step("checking")
    ui.finish_work()
    ui.step("flagged")
    assert ui.session.slide.path.name == "case1.svs" and box(*ui.session.view).contains(WRONG)
    ui.press(ui.dock.review.buttons.accept)
    ui.finish_work()
    while ui.queue.current:
        ui.key("K")
        ui.finish_work()
    ui.step("done")

    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "corrected")
    ui.press(ui.dock.export.all_labels)
    ui.finish_work()
    ui.step("exported")
    assert [areas(tmp_path / "corrected" / f"case{n}.geojson")["epidermis"].covers(WRONG) for n in (0, 1)] == [
        False,
        True,
    ]

    ui.drop(tmp_path / "corrected" / "case1.geojson")
    ui.finish_work()
    assert "nothing new" in ui.message
    ui.workspace.set_project(wsitx.Project(tmp_path / "a colleague's"))
    ui.drop(tmp_path / "corrected" / "case1.geojson")
    ui.finish_work()
    ui.step("opened-again")
    assert exported(ui.session.store, tmp_path)["epidermis"].covers(WRONG)


def test_explore(ui, with_a_focus, tmp_path, monkeypatch):
    ui.drop(with_a_focus)
    ui.step("dropped")
    assert ui.press(ui.dock.regions.find) == 1
    ui.step("finding")
    ui.finish_work()
    ui.step("listed")
    ui.key("J")
    assert box(512, 1280, 1024, 1792).contains(Point(ui.session.centre)) and "unlike the rest" in ui.message
    ui.pause(0.5)
    is_outline = (ui.viewer.screenshot(flash=False)[..., :3] == (0, 160, 0)).all(2)
    assert 0 < np.median(is_outline.sum(1)) <= 3 * 3 * ui.canvas.devicePixelRatio()  # a row crosses up to three, thin
    ui.press(ui.dock.regions.why)
    ui.finish_work()
    ui.step("why")
    assert ui.viewer.layers["attention"].visible and "Where the encoder looks" in ui.dock.legend.key.text()

    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "figure.png")
    ui.press(ui.dock.export.figure)
    ui.finish_work()
    ui.step("saved")
    figure = Image.open(tmp_path / "figure.png")
    assert figure.width >= ui.canvas.width() and np.asarray(figure.convert("RGB")).std() > 20


def test_teach(ui, study, tmp_path, cli, small_segmenter):
    def type_class(name):
        ui.show_tab_of(field := ui.dock.label.new_class)
        QTest.keyClicks(field, name)
        QTest.keyClick(field, Qt.Key.Key_Return)

    def predicted_at(x, y):
        layer = ui.viewer.layers["predicted class"]
        finest_level = layer.data[0] if layer.multiscale else layer.data
        indices = layer.world_to_data(np.multiply((y, x), ui.session.slide.mpp)).round().astype(int)
        return layer.features.set_index("index")["class"][finest_level[tuple(indices)]]

    ui.drop(study / "case0.svs")
    ui.show_tab_of(ui.dock.label)
    ui.step("unlabelled")
    for name, left in (("dermis", 350), ("epidermis", 1700)):
        type_class(name)
        for y in (560, 1010, 1460):
            ui.drag((left, y), (left + 450, y), (left + 950, y))
    ui.step("strokes")
    ui.press(ui.dock.label.train)
    ui.finish_work()
    ui.step("trained")
    assert (predicted_at(800, 780), predicted_at(2200, 1230)) == ("dermis", "epidermis")

    type_class("edge")
    for y in (112, 1904):
        ui.drag((350, y), (1500, y), (2700, y))
    ui.press(ui.dock.label.train)
    ui.finish_work()
    ui.step("retrained")
    assert ui.session.models.card("classifier").classes == ["dermis", "epidermis", "edge"]

    ui.dock.train.minutes.setValue(0.1)
    ui.press(ui.dock.train.train["segmenter"])
    ui.wait(lambda: ui.dock.train.curves.history)
    ui.step("segmenting")
    ui.finish_work()
    ui.step("segmented")
    assert ui.viewer.layers["mask"].visible

    ui.press(ui.dock.train.copy_command)
    ui.step("copied")
    cli(*shlex.split(QApplication.clipboard().text())[1:], study / "case1.svs")
    tiles = {(row["x"], row["y"]): row["prediction"] for row in rows(tmp_path / "results" / "case1" / "tiles.csv")}
    assert (tiles["672", "896"], tiles["2240", "896"]) == ("dermis", "epidermis")
    ui.drop(study / "case1.svs", tmp_path / "results")
    ui.finish_work()
    ui.step("results")
    assert ui.viewer.layers["mask (results)"].visible or ui.viewer.layers["predicted class (results)"].visible


def test_a_typed_resolution_counts_and_a_slide_without_one_stops_no_review(ui, study):
    def type_resolution(dialog):
        QTest.keyClicks(dialog.findChild(QDoubleSpinBox), "0.25")
        QTest.keyClick(dialog, Qt.Key.Key_Return)

    synthetic.write_slide(study / "case2.svs", synthetic.halves(7), mpp=None)
    shutil.copy(study / "case0.xml", study / "case2.xml")
    ui.drop(study)
    ui.finish_work()
    ui.press(ui.dock.review.start)
    ui.finish_work()
    assert "case2.svs is left out" in ui.message and ui.session.slide.path.name == "case1.svs"
    ui.key("PageDown")
    ui.finish_work()
    assert ui.session.slide.mpp is None and box(*ui.session.view).area < 3 * 3072 * 1792
    ui.key("Z", CONTROL)
    assert "Took back: import" in ui.message
    when_a_dialog_opens(type_resolution)
    ui.press(ui.dock.header.resolution)
    assert ui.session.slide.mpp == 0.25


def test_a_small_biopsys_planted_mistakes_come_first_and_leave_no_slivers(ui, tmp_path):
    ui.drop(sample_data.SLIDE, sample_data.ANNOTATIONS)
    ui.finish_work()
    ui.press(ui.dock.review.start)
    ui.finish_work()
    planted = shapely.MultiPoint([(1670, 2130), (1210, 930), (880, 2740)])
    for _ in range(3):
        assert ui.queue.current.area.intersects(planted)
        ui.key("R")
    ui.finish_work()
    assert (
        min(part.area for each in exported(ui.session.store, tmp_path).values() for part in shapely.get_parts(each))
        > 500
    )


def test_every_control_explains_itself_and_fits(ui):
    ui.press(ui.dock.header.sample)
    ui.finish_work()
    for panel in (ui.dock.slide, ui.dock.regions, ui.dock.label, ui.dock.train, ui.dock.review, ui.dock.export):
        ui.show_tab_of(panel)
        ui.step(type(panel).__name__)
        assert not ui.dock.tabs.currentWidget().verticalScrollBar().isVisible()
        for kind in (QAbstractButton, QComboBox, QLineEdit):
            for control in panel.findChildren(kind):
                assert control.toolTip() or control.parent().toolTip(), control


def test_work_in_the_wrong_order_loses_nothing(ui, study, large_slide, tmp_path):
    dock, stroke = ui.dock, shapely.LineString([(400, 1000), (1200, 1000)])
    ui.drop(study / "case0.svs", study / "case0.xml")
    ui.finish_work()
    for control in (dock.regions.find, dock.explore.attention, dock.label.train, dock.review.start):
        ui.press(control)
    ui.viewer.layers.remove("labels")
    ui.press(dock.label.tools["paint"])
    ui.drag(*stroke.coords)
    ui.drop(large_slide)  # while all of that runs
    ui.press(dock.explore.attention)
    ui.wait(lambda: "attention" in ui.viewer.layers)
    ui.viewer.layers.remove("attention")
    ui.press(dock.regions.find)
    ui.wait(lambda: dock.status.findChildren(QAbstractButton))
    for key in list(ui.workspace.tasks.running):
        ui.workspace.tasks.stop(key)
    ui.press(dock.settings.clear)
    ui.finish_work()
    assert [each.name for each in ui.workspace.project.cache.entries()] == [ui.session.slide.key]
    ui.press(dock.explore.attention)
    ui.viewer.layers.clear()
    ui.step("cleared")
    ui.drop(large_slide)
    ui.press(dock.explore.attention)
    ui.wait(lambda: "attention" in ui.viewer.layers)  # the window closes with that running
    assert exported(wsitx.Project().labels(study / "case0.svs"), tmp_path)["dermis"].contains(stroke.centroid)
