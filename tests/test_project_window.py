"""Relinking and removing slides, and restoring a damaged project, in the window."""

import shutil

import numpy as np
import tifffile
from qtpy.QtWidgets import QFileDialog
from shapely import box

import napari_wsitx as wsitx
from driver import answer_dialog, needs_display
from napari_wsitx import sample_data
from napari_wsitx.database.backups import write_backup
from napari_wsitx.viewer.windows.slide_table import SlideTable

pytestmark = needs_display


def select_first_row(ui):
    table = SlideTable.shown_for(ui.workspace)
    table.view.selectRow(0)
    return table


def test_relink_shows_the_labels_on_the_chosen_file(ui, sample, tmp_path, monkeypatch):
    ui.workspace.project.labels(sample).paint(box(0, 0, 99, 99), "tumor")
    tifffile.imwrite(tmp_path / "converted.tif", np.asarray(sample.levels[0]) // 2, tile=(256, 256))
    answer_dialog(monkeypatch, "getOpenFileName", tmp_path / "converted.tif")

    ui.click(select_first_row(ui).relink)
    ui.wait(lambda: ui.session)

    assert ui.session.slide.path.name == "converted.tif"
    assert ui.session.store.class_names() == ["tumor"]


def test_removing_the_open_slide_closes_it_and_keeps_its_labels(ui):
    ui.drop(sample_data.SLIDE)
    ui.session.store.paint(box(0, 0, 99, 99), "tumor")

    ui.click(select_first_row(ui).remove)
    ui.finish_work()

    assert len(ui.viewer.layers) == 0
    assert ui.workspace.project.slides() == []
    ui.drop(sample_data.SLIDE)
    assert ui.session.store.class_names() == ["tumor"]


def test_damaged_project_is_restored_from_the_dock(ui, project, sample, tmp_path, monkeypatch):
    project.labels(sample).paint(box(0, 0, 99, 99), "tumor")
    write_backup(project.folder / "project.sqlite")
    directory = shutil.copytree(project.folder, tmp_path / "damaged")
    (directory / "project.sqlite").write_bytes(b"")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *arguments: str(directory))
    ui.click(ui.dock.header.project)
    assert "is damaged" in ui.message

    ui.press(ui.dock.status.restore_button)

    assert ui.workspace.project.folder == directory
    assert wsitx.Project(directory).labels(sample).class_names() == ["tumor"]
