"""Files in and out of the real window."""

import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from qtpy.QtWidgets import QPushButton
from shapely import box

import napari_wsitx as wsitx
from driver import CONTROL, answer_dialog, needs_display, when_a_dialog_opens
from napari_wsitx import sample_data
from napari_wsitx.analysis.tissue import analysed_tissue
from readers import exported, rows

pytestmark = needs_display


def press_in_next_dialog(text):
    when_a_dialog_opens(
        lambda dialog: next(
            each for each in dialog.findChildren(QPushButton) if each.text().replace("&", "") == text
        ).click()
    )


def write_outlines(path, shapes, name):
    path.write_text(
        json.dumps([{"geometry": each.__geo_interface__, "properties": {"classification": name}} for each in shapes])
    )
    return path


def test_dropped_files_land_on_their_own_slides(ui, two_tissues, tmp_path):
    (folder := tmp_path / "study").mkdir()
    for name, source in (("a", sample_data.SLIDE), ("a1", two_tissues)):
        shutil.copy(source, folder / f"{name}.svs")
        wsitx.convert_labels(
            write_outlines(tmp_path / "in.json", [box(0, 0, 99, 99)], f"on {name}"), folder / f"{name}.xml"
        )
    ui.drop(folder)
    ui.finish_work()
    project, store = ui.workspace.project, ui.session.store
    assert [project.labels(each).class_names() for each in project.slides()] == [["on a"], ["on a1"]]

    cells = np.full((371, 278, 3), 255, np.uint8)
    cells[100:200, 20:60] = 0, 0, 255
    Image.fromarray(cells).save(tmp_path / "map.png")
    (tmp_path / "legend.csv").write_text("class,color\n<b>blue</b>,#0000FF")
    ui.drop(tmp_path / "map.png", tmp_path / "legend.csv")
    ui.finish_work()
    assert exported(store, tmp_path)["<b>blue</b>"].equals(box(160, 800, 480, 1600))
    assert np.abs(ui.color_at(300, 1200) - (122, 122, 250)).max() < 10
    ui.key("Z", CONTROL)
    assert store.class_names() == ["on a"]

    tifffile.imwrite(tmp_path / "c.tif", ui.session.slide.levels[3].compute())
    ui.drop(tmp_path / "c.tif", tmp_path / "map.png", tmp_path / "legend.csv")
    ui.finish_work()
    assert ui.session.store.class_names() == ["<b>blue</b>"] and store.class_names() == ["on a"]
    ui.drop(folder / "a.svs")

    (tmp_path / "broken.svs").write_text("not a slide")
    ui.drop(tmp_path / "broken.svs", write_outlines(tmp_path / "b.json", [box(0, 0, 9, 9)], "for the broken one"))
    ui.finish_work()
    assert "broken.svs is not a slide" in ui.message and store.class_names() == ["on a"]


def test_a_crowd_is_drawn_in_the_background_and_no_stroke_is_drawn_over(ui, sample, tmp_path):
    ui.drop(sample.path)
    crowd = [box(x, y, x + 30, y + 30) for x in range(0, 2200, 40) for y in range(0, 2900, 40)]
    ui.session.store.load(write_outlines(tmp_path / "crowd.json", crowd, "cell"))
    ui.session.labels_changed()
    ui.session.store.paint(box(1000, 1000, 1400, 1400), "stroke")
    ui.session.labels_changed((1000, 1000, 1400, 1400))
    ui.finish_work()
    labels = ui.session.labels
    assert (labels.layer.data[labels.window.slices((1020, 1020, 1380, 1380))] == 2).all()
    assert (labels.layer.data == 1).mean() == pytest.approx(0.54, abs=0.03)

    ui.session.labels.layer.selected_label = 2
    press_in_next_dialog("OK")
    ui.click(ui.dock.label.remove)
    ui.finish_work()
    assert set(np.unique(labels.layer.data)) == {0, 1} and ui.dock.label.classes.count() == 1


def test_the_tissue_mask_and_a_region_steer_the_models(ui, two_tissues, tmp_path, monkeypatch):
    ui.drop(two_tissues)
    project, slide = ui.workspace.project, ui.session.slide

    def analysed(x, y):
        mask = analysed_tissue(project, slide)
        return mask.cells[int(y / mask.window.step), int(x / mask.window.step)]

    ui.click(ui.dock.slide.tissue)
    ui.finish_work()
    ui.drag((100, 100), (100, 400), (100, 700))
    ui.click(ui.dock.label.tools["erase"])
    ui.drag((2000, 500), (2000, 700), (2000, 900))
    assert analysed(100, 300) and not analysed(2000, 600)
    ui.key("Z", CONTROL)
    assert analysed(100, 300) and analysed(2000, 600) and not ui.session.store.annotations()
    ui.click(ui.dock.slide.tissue)

    ui.click(ui.dock.slide.region)
    ui.drag((500, 500), (1100, 500), (1100, 900), (500, 900), (500, 520), (500, 520))
    assert shapely.area(project.scope(slide).region) == pytest.approx(600 * 400, rel=0.05)
    ui.click(ui.dock.explore.attention)
    ui.finish_work()
    for button, name in ((ui.dock.export.layer, "attention.ome.tif"), (ui.dock.export.figure, "figure.svg")):
        answer_dialog(monkeypatch, "getSaveFileName", tmp_path / name)
        ui.click(button)
        ui.finish_work()
    attention = tifffile.imread(tmp_path / "attention.ome.tif")
    assert attention[700 // 16, 800 // 16] > 0 and np.isnan(attention[700 // 16, 2000 // 16])
    assert all(f"<!-- {words} -->" in (tmp_path / "figure.svg").read_text() for words in ("200 µm", "attention"))

    ui.viewer.layers.clear()  # as closing the window does
    ui.pause()
    ui.workspace.open(slide)
    assert "region" in ui.viewer.layers and project.scope(slide).region
    ui.pause()
    ui.click(ui.dock.slide.region)
    assert analysed(2000, 600)


def test_fluorescence_and_photos_are_labelled_and_exported(ui, sample, tmp_path, monkeypatch):
    planes = np.random.default_rng(0).poisson(30, (2, 900, 1200)).astype(np.uint16)
    planes[0, :, :600] += 4000
    planes[1, :450] += 900
    tifffile.imwrite(tmp_path / "if.ome.tif", planes, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "CD3"]}})
    ui.drop(tmp_path / "if.ome.tif")
    assert [(ui.color_at(*place) > 200).tolist() for place in ((300, 200), (900, 200))] == [[0, 1, 1], [0, 1, 0]]
    ui.click(ui.dock.explore.attention)
    assert "fluorescence" in ui.message
    ui.add_class("spot")
    ui.drag((700, 600), (800, 600), (900, 600))
    assert exported(ui.session.store, tmp_path)["spot"].contains(shapely.Point(800, 600))

    Image.fromarray(sample.levels[1].compute()).save(tmp_path / "photo.jpg")
    ui.drop(tmp_path / "photo.jpg")
    assert [layer.name for layer in ui.viewer.layers] == ["photo", "labels"]
    press_in_next_dialog("Work in pixels")
    ui.click(ui.dock.header.resolution)
    assert ui.session.slide.in_pixels
    ui.session.store.paint(box(448, 448, 896, 672), "spot")
    ui.click(ui.dock.export.codes)
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "set", "Images with masks (*)")
    ui.click(ui.dock.export.training_set)
    ui.finish_work()
    assert {row["slide"] for row in rows(tmp_path / "set" / "tiles.csv")} == {ui.workspace.project.slides()[1].code}


def test_a_stroke_that_cannot_be_stored_is_reported_and_not_shown(ui, sample):
    ui.drop(sample.path)
    ui.add_class("tumor")
    ui.session.store._database.run("PRAGMA query_only = ON")
    ui.drag((500, 500), (600, 600), (700, 700))
    assert ui.message.startswith("The change was not stored") and not ui.session.labels.layer.data.any()
