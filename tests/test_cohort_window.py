import shutil

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from shapely import box

import napari_wsitx as wsitx
from driver import answer_dialog, needs_display
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.viewer.windows.slide_table import SlideTable
from readers import rows

pytestmark = needs_display


def column(table, name):
    model = table.view.model()
    [number] = [n for n in range(model.columnCount()) if model.headerData(n, Qt.Orientation.Horizontal) == name]
    return [model.index(row, number).data() for row in range(model.rowCount())]


def test_slide_labels_train_a_model_that_shows_its_evidence(ui, cohort, monkeypatch, picture):
    ui.drop(cohort)
    ui.session.store.paint(box(0, 0, 200, 500), "dermis")
    ui.click(ui.dock.header.table)
    table = SlideTable.shown_for(ui.workspace)
    assert not table.train.isEnabled()
    table.view.edit(table.view.model().index(1, 1))
    editor = table.view.indexWidget(table.view.model().index(1, 1))
    QTest.keyClicks(editor, "=unsure")
    table.model.read_again()  # as happens while the user types
    ui.pause()
    QTest.keyClick(editor, Qt.Key.Key_Return)
    ui.pause()
    answer_dialog(monkeypatch, "getOpenFileName", cohort / "labels.csv")
    ui.click(table.load)
    ui.click(table.undo)
    assert column(table, "Label")[:3] == ["", "=unsure", ""]
    ui.click(table.redo)
    ui.click(table.train)
    ui.finish_work()
    ui.wait(lambda: all("(" in each for each in column(table, "Score")))
    for name in ("Score", "Held out"):
        assert [each.split()[0] for each in column(table, name)] == column(table, "Label") == ["normal", "tumor"] * 4
    assert column(table, "Analysed") == ["100%"] * 8 and column(table, "Labelled")[:2] == ["0.0250 mm²", ""]
    assert "AUROC 1.00" in table.summary.text() and "normal" in ui.dock.train.verdict.text()
    picture(table, "table")

    ui.key("PageDown")
    ui.finish_work()
    assert ui.session.slide.path.name == "case1.svs" and "tumor" in ui.dock.train.verdict.text()
    tile_centers = np.s_[14::28, 14::28]
    evidence, certainty = (ui.viewer.layers[name].data[tile_centers] for name in ("evidence: tumor", "certainty"))
    assert evidence.argmax() == 8 and evidence.max() > 0.5 and np.isfinite(certainty).all()
    assert ui.session.regions.regions[0].bounds == (448, 448, 672, 672)
    picture(ui.dock.window(), "evidence")
    ui.click(ui.dock.header.previous)
    ui.finish_work()
    assert ui.session.slide.path.name == "case0.svs" and not ui.dock.header.previous.isEnabled()


def test_results_from_a_server_open_with_no_model_and_no_cache(
    ui, trained, two_tissues, slide_model, tmp_path, monkeypatch, picture
):
    models = [trained / "classifier", trained / "segmenter", slide_model]
    [made] = wsitx.analyze(two_tissues, tmp_path / "server", models=models, project=trained / "project")
    results = shutil.move(made.parent, tmp_path / "desktop")
    monkeypatch.setattr(Encoder, "__init__", None)
    ui.drop(results)
    assert ui.session is None and "Open the slide too" in ui.message
    ui.drop(two_tissues)
    ui.finish_work()
    assert len(ui.session.stack.all) == 8 and not ui.errors
    assert [round(each.bounds[0]) for each in ui.session.regions.regions] == [
        int(row["x"]) for row in rows(results / made.name / "rois.csv")
    ]
    ui.choose(ui.dock.legend.showing, "Show mask (results)")
    ui.session.regions.clear()
    shown = ui.session.stack.showing
    shown.layer.opacity = 1
    for x, each in zip((800, 2200), shown.map.spec.classes, strict=True):
        assert np.abs(ui.color_at(x, 1000) - each.color).max() < 3
    picture(ui.dock.window(), "results")


def test_a_segmenter_is_watched_stopped_resumed_and_fine_tuned(ui, two_tissues, picture, small_segmenter, tiny_encoder):
    def stop_after(points):
        ui.wait(lambda: len(panel.curves.history) >= points)
        picture(ui.dock.window(), f"curves-{points}", panel)
        ui.workspace.tasks.stop(("segmenter", ui.session.slide.key))
        ui.finish_work()
        models = panel.models["segmenter"]
        ui.choose(models, models.itemText(models.findText("stopped", Qt.MatchFlag.MatchEndsWith)))
        ui.finish_work()
        return ui.session.models.card("segmenter")

    ui.workspace.compute.encoder = str(tiny_encoder)
    ui.workspace.project.scope(two_tissues).region = box(1540, 780, 2300, 1530)  # one tile of the mask
    ui.drop(two_tissues)
    panel = ui.dock.train
    ui.session.store.paint_all({"dermis": box(300, 300, 1500, 1700), "epidermis": box(1600, 300, 2700, 1700)})
    ui.session.labels_changed()
    ui.pause()
    panel.minutes.setValue(0.5)
    ui.choose(panel.start, "New: unet")
    ui.click(panel.train["segmenter"])
    stopped = stop_after(8)
    assert "mask confidence" in ui.viewer.layers and panel.start.currentText().startswith("Resume")
    ui.click(panel.train["segmenter"])
    resumed = stop_after(len(stopped.history) + 2)
    assert resumed.history[: len(stopped.history)] == stopped.history and resumed.trained_on.started_from is None

    ui.session.store.paint(box(2000, 800, 2500, 1300), "dermis")
    ui.session.labels_changed()
    ui.click(ui.dock.review.start)
    ui.finish_work()
    ui.click(ui.dock.header.table)
    table = SlideTable.shown_for(ui.workspace)
    ui.wait(lambda: column(table, "To review") == [str(len(ui.queue.items))])
    assert ui.queue.items and panel.start.currentText().startswith("Fine-tune")
    ui.click(panel.train["segmenter"])
    assert stop_after(1).trained_on.started_from == resumed.id
