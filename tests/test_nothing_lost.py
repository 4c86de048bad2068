import json
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from shapely import MultiPolygon, box

import napari_wsitx as wsitx
from napari_wsitx import sample_data
from napari_wsitx.database import FORMAT_VERSION
from napari_wsitx.frame import Window
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.labels.raster import render
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.project.trained import load_any_model
from readers import exported, features, rows

FIXTURES = Path(__file__).with_name("projects")


def test_200_kills_lose_no_acknowledged_edit(doomed, tmp_path, sample):
    results = json.loads(doomed("killed_while_editing", tmp_path, 200).communicate()[0])
    assert len(results) == 200 and all(acknowledged <= found <= acknowledged + 1 for acknowledged, found in results)
    store = wsitx.Project(tmp_path).labels(sample)
    expected = np.zeros((2960, 2000), int)
    for number in range(results[-1][1]):
        x, y = number % 200 * 10, number // 200 * 10
        expected[y : y + 10, max(x - 2, 0) : x + 10] = 1 + number % 2
    assert np.array_equal(render(store.annotations(), Window(0, 0, 2000, 2960)), expected)
    assert sum(each.geometry.area for each in store.annotations()) == np.count_nonzero(expected)  # no edit is half done


@pytest.mark.parametrize("why", ["full", "read-only"])
def test_an_edit_that_cannot_be_stored_says_so_at_once(doomed, sample, why):
    with tempfile.TemporaryDirectory() as folder:  # any user can reach it
        wsitx.Project(folder).labels(sample).paint(box(0, 0, 99, 99), "earlier")
        readable, message = doomed("refused", folder, why).communicate()[0].splitlines()
        assert readable == "1" and message.startswith("The change was not stored") and folder in message
        assert [each.geometry.area for each in wsitx.Project(folder).labels(sample).objects()] == [99 * 99]


def test_two_programs_on_one_project_keep_each_others_edits(doomed, tmp_path, sample):
    editors = [doomed("editing", tmp_path, start) for start in (0, 1)]
    assert [each.communicate() and each.returncode for each in editors] == [0, 0]
    found = exported(wsitx.Project(tmp_path).labels(sample), tmp_path)
    assert {name: area.area for name, area in found.items()} == {"editor 0": 6000, "editor 1": 6000}


def test_an_edit_during_an_import_is_kept(labels, project, sample, tmp_path):
    labels.paint(box(0, 0, 10, 10), "a")
    labels.export(tmp_path / "out.geojson")
    (tmp_path / "back.geojson").write_text((tmp_path / "out.geojson").read_text().replace('"a"', '"b"'))
    reports = []

    def meddle(stage, done, total):
        reports.append(stage)
        if reports.count("Storing back.geojson") == 2 and stage.startswith("Storing"):
            wsitx.Project(project.folder).labels(sample).erase(box(0, 0, 4, 10))

    labels.load(tmp_path / "back.geojson", progress=meddle)
    assert {name: area.area for name, area in exported(labels, tmp_path).items()} == {"a": 60, "b": 100}


@pytest.mark.parametrize("name", ["a.geojson", "a.ome.zarr"])
def test_a_killed_export_leaves_the_earlier_one(doomed, project, labels, tmp_path, name):
    def content():
        return {path: path.read_bytes() for path in [target, *target.rglob("*")] if path.is_file()}

    labels.paint(box(0, 0, 9, 9), "a")
    labels.export(target := tmp_path / "out" / name)
    before = content()
    labels.paint(MultiPolygon([box(x, y, x + 9, y + 9) for x in range(0, 2000, 40) for y in range(0, 2000, 40)]), "b")
    process = doomed("exporting", project.folder, target)
    assert process.communicate() and process.returncode == -signal.SIGKILL
    assert content() == before and [path.name for path in target.parent.glob("[!.]*")] == [name]


def test_a_killed_analysis_leaves_no_results_and_resumes(
    run_doomed_with_torch, project, two_tissues, tmp_path, monkeypatch
):
    process = run_doomed_with_torch("analysing", project.folder, two_tissues, tmp_path / "out")
    assert process.returncode == -signal.SIGKILL, process.stderr
    [summary] = (tmp_path / "out").glob("[!.]*")
    assert [row["status"] for row in rows(summary)] == ["waiting"]
    encode, encoded = Encoder.encode, []
    monkeypatch.setattr(Encoder, "encode", lambda self, tiles: encoded.append(len(tiles)) or encode(self, tiles))
    [folder] = wsitx.analyze(two_tissues, tmp_path / "out", project=project)
    assert 0 < sum(encoded) < len(rows(folder / "tiles.csv")) - 30


def test_a_training_killed_as_it_saves_leaves_the_earlier_model(run_doomed_with_torch, trained, tmp_path):
    target = shutil.copytree(trained / "segmenter", tmp_path / "model")
    process = run_doomed_with_torch("saving_a_model", trained / "classifier", target)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert load_any_model(target).card.kind == "segmenter"


def test_a_project_copied_with_its_slides_finds_them(tmp_path):
    (tmp_path / "here" / "slides").mkdir(parents=True)
    slide = shutil.copy(sample_data.SLIDE, tmp_path / "here" / "slides")
    wsitx.Project(tmp_path / "here" / "study").labels(slide).paint(box(1, 2, 30, 40), "tumor")
    project = wsitx.Project(shutil.move(tmp_path / "here", tmp_path / "there") / "study")
    [found] = project.chosen_slides(None)
    assert found.path.parent == tmp_path / "there" / "slides"
    assert exported(project.labels(found), tmp_path)["tumor"].equals(box(1, 2, 30, 40))


def test_another_slide_under_the_old_name_gets_no_labels(project, two_tissues, tmp_path):
    project.labels(path := shutil.copy(sample_data.SLIDE, tmp_path / "a.svs")).paint(box(1, 2, 30, 40), "tumor")
    shutil.copy(two_tissues, path)
    with pytest.raises(wsitx.WsitxError, match="no longer there"):
        project.chosen_slides(None)
    assert project.labels(path).annotations() == []


def test_merging_classes_reaches_every_slide_and_can_be_undone(project, sample, two_tissues, tmp_path):
    stores = [project.labels(slide) for slide in (sample, two_tissues)]
    for store in stores:
        store.paint_all({"tumour": box(0, 0, 10, 10), "tumor": box(20, 0, 30, 10)})
    stores[0].decide(box(0, 0, 5, 10), Decision("exclude", "tumour", "tumour"))
    project.merge_classes("tumour", into="tumor")
    assert [each.name for each in project.classes.all()] == ["tumor"]
    assert [exported(store, tmp_path)["tumor"].area for store in stores] == [200, 200]
    assert sum(each.geometry.area for each in stores[0].training_labels()) == 150
    assert stores[0].undo() == stores[1].undo() == "merge"
    stores[0].paint(box(0, 0, 10, 10), "tumor")
    assert sum(each.geometry.area for each in stores[0].training_labels()) == 200
    assert set(exported(stores[1], tmp_path)) == {each.name for each in project.classes.all()} == {"tumor", "tumour"}


def test_deleting_a_class_needs_consent_and_can_be_undone(project, labels, tmp_path):
    labels.paint_all({"a": box(0, 0, 10, 10), "b": box(20, 0, 30, 10)})
    with pytest.raises(wsitx.WsitxError, match="in use on 1 slides"):
        project.delete_class("b")
    project.delete_class("b", with_labels=True)
    assert set(exported(labels, tmp_path)) == {"a"}
    project.classes.add("c")
    project.classes.rename("c", "b")
    labels.undo()
    assert {name: area.bounds[0] for name, area in exported(labels, tmp_path).items()} == {"a": 0, "b (2)": 20}


@pytest.mark.parametrize("harm", ["deleted", "damaged"])
def test_a_harmed_cache_costs_only_time(trained, two_tissues, tmp_path, harm):
    project = wsitx.Project(shutil.copytree(trained / "project", tmp_path / "project"))
    options = {"project": project, "region": box(300, 300, 900, 900)}
    before = (
        exported(project.labels(two_tissues), tmp_path),
        rows(wsitx.analyze(two_tissues, tmp_path / "a", **options)[0] / "tiles.csv"),
    )
    for number, file in enumerate(sorted(path for path in project.cache_folder.rglob("*") if path.is_file())):
        if harm == "deleted":
            file.unlink()
        elif file.name != "zarr.json" or number % 2:
            file.write_bytes(file.read_bytes()[:-9] + b"scribbles")
    after = rows(wsitx.analyze(two_tissues, tmp_path / "b", **options)[0] / "tiles.csv")
    assert exported(project.labels(two_tissues), tmp_path) == before[0]
    assert [float(row["rarity"]) for row in after] == pytest.approx(
        [float(row["rarity"]) for row in before[1]], abs=0.03
    )


def test_a_newer_project_is_refused_untouched(project):
    with closing(sqlite3.connect(file := project.folder / "project.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    with pytest.raises(wsitx.WsitxError, match="Upgrade"):
        wsitx.Project(project.folder)
    assert file.read_bytes() == before and list(project.folder.iterdir()) == [file]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_project_of_every_format_opens_whole(version, sample, tmp_path):
    """Each fixture was written by the code of its day, and is never regenerated."""
    project = wsitx.Project(shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "project"))
    store, scope = project.labels(sample), project.scope(sample)
    store.export(tmp_path / "labels.geojson")
    assert features(tmp_path / "labels.geojson") == features(project.folder / "expected.geojson")
    assert (project.add(sample).mpp, project.tile_size(sample), project.uses_codes) == (0.5, 112, True)
    assert scope.region.equals(box(0, 0, 1500, 1500)) and scope.corrections()[0][0].equals(box(0, 0, 64, 64))
    assert project.export_decisions(tmp_path / "log.csv") == 1
    assert [(each.label, each.patient) for each in project.slide_labels.all().values()] == [("tumor", "p1")] * (
        version > 1
    )
    assert (store.redo(), store.undo(), store.undo()) == ("erase", "erase", "merge")
