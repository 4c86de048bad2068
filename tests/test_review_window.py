import json
import re

import shapely
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from shapely import box

import napari_wsitx as wsitx
import synthetic
from driver import CONTROL, PLAIN, answer_dialog, needs_display
from readers import exported, rows

pytestmark = needs_display


def test_keys_the_brush_and_refits(ui, tmp_path, monkeypatch):
    panel = ui.dock.review
    ui.click(ui.dock.header.sample)
    ui.click(panel.start)
    ui.finish_work()
    first, second, third = ui.queue.items[:3]
    assert re.search(f"labelled {first.given} .*; looks like {first.suggested}", panel.detail.text.text())
    QTest.mouseClick(
        panel.items.viewport(),
        Qt.MouseButton.LeftButton,
        pos=panel.items.visualRect(panel.items.model().index(1)).center(),
    )
    assert box(*ui.session.view).contains(second.area)
    ui.key("4")
    assert exported(ui.session.store, tmp_path)["glass"].contains(second.area.representative_point())
    view = ui.session.view
    ui.finish_work()
    assert ui.queue.current is third and ui.session.view == view
    assert {item.source for item in ui.queue.items} > {third.source}  # the rest is the refitted model's

    ui.click(ui.dock.label.tools["erase"])
    ui.session.labels.layer.brush_size = 1000
    ui.drag(*[third.area.centroid.coords[0]] * 2)
    revision = ui.session.store.journal.edits_in_effect()
    assert ui.session.view == view and ui.queue.current is not third
    ui.key("R")  # the next item was not on the screen, so this only shows it
    assert ui.session.store.journal.edits_in_effect() == revision and ui.session.view != view
    ui.key("D")
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "log.csv")
    ui.click(ui.dock.export.log)
    assert [row["action"] for row in rows(tmp_path / "log.csv")] == ["relabel", "exclude"]

    ui.choose(panel.which, "Worth labelling")
    ui.click(panel.start)
    ui.finish_work()
    place = ui.queue.current
    ui.key("R")
    assert exported(ui.session.store, tmp_path)[place.suggested].contains(place.area.representative_point())


def test_a_held_key_or_an_item_out_of_view_decides_nothing_unseen(ui):
    ui.click(ui.dock.header.sample)
    ui.click(ui.dock.review.start)
    ui.finish_work()
    ui.look(100, 100, 0.2)
    ui.key("R")
    assert len(ui.session.store.journal.edits_in_effect()) == 1 and box(*ui.session.view).contains(
        ui.queue.current.area
    )
    for repeated in (False, True, True):
        QApplication.sendEvent(ui.canvas, QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_R, PLAIN, "r", repeated))
    assert len(ui.session.store.journal.edits_in_effect()) == 2
    ui.click(ui.dock.review.done)
    ui.pause()
    assert "review" not in ui.viewer.layers and ui.session.labels.layer.contour == 0


def test_a_projects_queue_crosses_slides_and_so_does_undo(ui, tmp_path):
    project, mistakes = ui.workspace.project, [box(1600, 1300, 2050, 1750), box(2250, 1200, 2750, 1600)]
    slides = [project.add(synthetic.write_slide(tmp_path / f"{n}.svs", synthetic.halves(8 + n))) for n in range(2)]
    for slide, wrong in zip(slides, mistakes, strict=True):
        dermis = box(300, 300, 1300, 750) | box(300, 1200, 1300, 1750)
        project.labels(slide).paint_all({"dermis": dermis | wrong, "epidermis": box(1600, 300, 2800, 950)})
    ui.drop(slides[0].path)
    ui.choose(ui.dock.review.scope, "in the project")
    ui.click(ui.dock.review.start)
    ui.finish_work()
    first, second = ui.queue.items[:2]
    assert first.place != second.place and ui.session.slide.key == first.place
    revisions = [project.labels(slide).journal.edits_in_effect() for slide in slides]
    ui.key("Z", CONTROL)  # no decision yet, so no slide loses its painting
    assert [project.labels(slide).journal.edits_in_effect() for slide in slides] == revisions
    ui.key("R")
    ui.wait(lambda: ui.session.slide.key == second.place)
    ui.key("Z", CONTROL)
    ui.wait(lambda: ui.session.slide.key == first.place)
    assert ui.queue.current is first
    for _ in range(2):
        ui.key("R")
        ui.pause(0.5)
    for slide, wrong in zip(slides, mistakes, strict=True):
        assert exported(project.labels(slide), tmp_path)["epidermis"].covers(wrong)


def test_a_second_readers_differences_are_a_queue(ui, two_tissues, tmp_path, monkeypatch):
    ui.drop(two_tissues)
    ui.session.store.paint(box(400, 400, 800, 800), "tumor")
    theirs = {"geometry": shapely.geometry.mapping(box(400, 400, 1200, 800)), "properties": {"classification": "tumor"}}
    (tmp_path / "second.geojson").write_text(json.dumps(theirs))
    answer_dialog(monkeypatch, "getOpenFileName", tmp_path / "second.geojson")
    ui.click(ui.dock.review.compare)
    ui.finish_work()
    assert "tumor: Dice 0.67" in ui.dock.review.agreement.text()
    ui.key("R")
    assert exported(ui.session.store, tmp_path)["tumor"].equals(box(400, 400, 1200, 800))


def test_the_gallery(ui, noisy_table, tmp_path, monkeypatch):
    answer_dialog(monkeypatch, "getOpenFileName", noisy_table)
    ui.dock.review.tile_table.trigger()
    ui.finish_work()
    gallery = ui.dock.review.gallery
    gallery.activateWindow()
    ui.wait(gallery.isActiveWindow, seconds=10)
    for _ in range(5):
        QTest.keyClick(gallery, Qt.Key.Key_R)
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "corrected.csv")
    ui.click(gallery.export)
    assert all(row["label"] == row["region"][:-1] for row in rows(tmp_path / "corrected.csv"))
    gallery.close()
    audited = rows(wsitx.audit(noisy_table, tmp_path / "audit.csv", project=ui.workspace.project))
    assert all(row["label"] == row["path"].split("/")[0] for row in audited)  # with no export in between
