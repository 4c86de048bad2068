import shutil

import numpy as np
import pytest
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx.analysis import maps
from readers import rows


def cached_slides(project):
    names = {each.key: each.path.stem for each in project.slides()}
    return sorted(names[entry.name] for entry in project.cache.entries())


def test_the_cache_is_listed_and_cleared_and_nothing_else_goes(cohort, project, tmp_path, cli):
    first, second = cohort / "case0.svs", cohort / "case1.svs"
    project.labels(first).paint(box(0, 0, 50, 50), "tumor")
    [folder, _] = wsitx.analyze([first, second], tmp_path / "out", project=project)
    (checkpoint := project.cache_folder / project.add(first).key / "stopped.checkpoint").write_text("hours")
    on_disk = sum(each.stat().st_size for each in project.cache_folder.glob("*/*.zarr/*"))
    assert project.cache.size() == on_disk and f"MB\t{first}" in cli("cache", "--project", project.folder)
    cli("cache", first, "--clear", "--project", project.folder)
    assert cached_slides(project) == ["case1"]
    assert project.cache.clear() > 0 == project.cache.size()
    assert checkpoint.exists() and project.labels(first).class_names() == ["tumor"]
    [again] = wsitx.analyze(first, tmp_path / "again", project=project)
    assert rows(again / "tiles.csv") == rows(folder / "tiles.csv")


def test_a_limit_keeps_the_slides_that_were_used_last(cohort, project, tmp_path, cli):
    wsitx.analyze(cohort / "case0.svs", tmp_path / "out", project=project)
    cli("cache", "--limit", 2.5 * project.cache.size() / 1e9, "--project", project.folder)
    wsitx.analyze([cohort / f"case{n}.svs" for n in (0, 1, 2, 3)], tmp_path / "other", project=project)
    assert cached_slides(project) == ["case2", "case3"]
    assert "number of gigabytes" in cli("cache", "--limit", "nan", "--project", project.folder, fails=True)
    project.cache.limit = np.inf
    wsitx.analyze(cohort / "case4.svs", tmp_path / "out", project=project)
    assert len(cached_slides(project)) == 3


def test_a_running_analysis_keeps_its_cache(two_tissues, project, tmp_path):
    def clear(stage, done, total):
        project.cache.limit = 0
        project.cache.trim()
        assert project.cache.clear() == 0

    [folder] = wsitx.analyze(two_tissues, tmp_path / "out", project=project, progress=clear)
    assert rows(folder / "tiles.csv") and project.cache.size() == 0


def test_deleting_the_cache_during_an_analysis_never_leaves_a_map_with_gaps(
    two_tissues, project, tmp_path, monkeypatch
):
    monkeypatch.setattr(maps, "_MOST_CELLS_IN_MEMORY", 10_000)
    monkeypatch.setattr(maps, "_COARSEST", 64)

    def clear_at_the_end(stage, done, total):
        if stage.startswith("Writing"):
            shutil.rmtree(project.cache_folder)

    with pytest.raises(wsitx.WsitxError, match="cleared while they were in use"):
        wsitx.analyze(two_tissues, tmp_path / "out", project=project, progress=clear_at_the_end)
    assert not (tmp_path / "out" / two_tissues.stem).exists()
