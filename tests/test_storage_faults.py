"""Killed writers, read-only projects, and storage with no file locks."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx import leases
from napari_wsitx.outputs import staged, staged_folder
from readers import rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fcntl")

TWO_DAYS = 2 * 24 * 3600
# It writes version 2 of an output, and is killed just before its nth rename, or else after the last.
KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from napari_wsitx.outputs import staged, staged_folder

target, is_merging, remaining_renames = Path(sys.argv[1]), sys.argv[2] == "True", int(sys.argv[3])

def kill_at_rename(event, arguments):
    global remaining_renames
    if event == "shutil.rmtree" or (event == "os.rename" and remaining_renames == 0):
        os.kill(os.getpid(), signal.SIGKILL)
    remaining_renames -= event == "os.rename"

with staged_folder(target, last="card") if is_merging else staged(target) as partial:
    (partial / "maps").mkdir(parents=True)
    for name in ("card", "weights", "maps/0"):
        (partial / name).write_text("2")
    sys.addaudithook(kill_at_rename)
"""


def write_version_1(directory):
    (directory / "maps").mkdir(parents=True)
    for name in ("card", "weights", "maps/0"):
        (directory / name).write_text("1")


def read_versions(directory):
    return {(directory / name).read_text() for name in ("card", "weights", "maps/0")}


def run_killed_writer(target, is_merging, rename_count):
    arguments = map(str, (target, is_merging, rename_count))
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, *arguments]).returncode == -signal.SIGKILL


def set_age(path, seconds):
    for child in (path, *path.rglob("*")):
        os.utime(child, (time.time() - seconds,) * 2)


@contextmanager
def act_as_another_machine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leases, "_get_machine_id", lambda: "f" * 16)
        yield


@pytest.fixture
def export_into(labels):
    labels.paint(box(0, 0, 9, 9), "tumor")
    return lambda directory: labels.export(directory / "labels.geojson")


@pytest.mark.parametrize(
    ("is_merging", "rename_count", "expected_version"),
    [(False, 0, "1"), (False, 1, "1"), (False, 2, "2"), *((True, count, "1") for count in range(7)), (True, 7, "2")],
)
def test_a_killed_writer_leaves_one_whole_output(export_into, tmp_path, is_merging, rename_count, expected_version):
    write_version_1(target := tmp_path / "out" / "model")
    run_killed_writer(target, is_merging, rename_count)
    assert list(target.parent.glob(".wsitx-partial-*"))
    export_into(target.parent)
    assert sorted(path.name for path in target.parent.iterdir()) == ["labels.geojson", "model"]
    assert read_versions(target) == {expected_version}


def test_a_restored_output_does_not_replace_a_newer_one(export_into, tmp_path):
    write_version_1(target := tmp_path / "out" / "model")
    run_killed_writer(target, False, 1)
    target.write_text("newer")
    export_into(target.parent)
    [recovered] = target.parent.glob("recovered-*-model")
    assert target.read_text() == "newer" and read_versions(recovered) == {"1"}


def test_a_failed_replacement_restores_the_earlier_output(tmp_path, monkeypatch):
    write_version_1(tmp_path / "model")
    replace = Path.replace

    def interrupt_at_weights(source, target):
        if source.name == "weights":
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupt_at_weights)
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "model", last="card") as partial:
        for name in ("card", "weights"):
            (partial / name).write_text("2")
    assert read_versions(tmp_path / "model") == {"1"} and os.listdir(tmp_path) == ["model"]  # noqa: PTH208


def test_a_live_writers_scratch_directory_stays(export_into, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 0.01)
    with staged(tmp_path / "out" / "a.txt") as partial:
        partial.write_text("whole")
        export_into(tmp_path / "out")
        set_age(partial.parent, TWO_DAYS)
        while partial.parent.stat().st_mtime < time.time() - 60:
            time.sleep(0.01)
        with act_as_another_machine():
            export_into(tmp_path / "out")
    assert (tmp_path / "out" / "a.txt").read_text() == "whole"


def test_another_machines_scratch_directory_goes_only_after_a_day(export_into, tmp_path):
    run_killed_writer(tmp_path / "out" / "model", False, 0)
    [scratch] = (tmp_path / "out").iterdir()
    with act_as_another_machine():
        export_into(tmp_path / "out")
        assert scratch.exists()
        set_age(scratch, TWO_DAYS)
        export_into(tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["labels.geojson"]  # noqa: PTH208


def test_an_output_whose_scratch_directory_was_removed_is_not_published(tmp_path):
    with pytest.raises(wsitx.WsitxError, match="removed while"), staged(tmp_path / "a.zarr") as partial:
        shutil.rmtree(partial.parent)
        (partial / "last chunk").mkdir(parents=True)
    assert not list(tmp_path.iterdir())


def test_abandoned_files_leave_the_cache(project, cohort, tmp_path):
    wsitx.analyze(cohort / "case0.svs", tmp_path / "first", project=project)
    expected = set(project.cache_folder.rglob("*"))
    encoding = next(project.cache_folder.glob("*/encoding-*.zarr"))
    run_killed_writer(encoding.parent / "stopped.checkpoint", False, 0)
    for path in (project.cache_folder / ".models-a1b2c3d4", encoding.parent / f".{'0' * 32}.gone"):
        write_version_1(path)
        set_age(path, TWO_DAYS)
    (encoding / f".{'1' * 32}").write_text("half a block")
    set_age(encoding, TWO_DAYS)
    wsitx.analyze(cohort / "case0.svs", tmp_path / "second", project=project)
    assert set(project.cache_folder.rglob("*")) == expected


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS], ids=["NFS", "Lustre"])
def without_flock(request, monkeypatch):
    def refuse_lock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("fcntl.flock", refuse_lock)


def test_a_running_analysis_keeps_its_cache_without_file_locks(project, cohort, tmp_path, without_flock):
    def clear_cache(stage, done, total):
        assert project.cache.clear() == 0

    [results] = wsitx.analyze(cohort / "case0.svs", tmp_path / "out", project=project, progress=clear_cache)
    assert len(rows(results / "tiles.csv")) == 9 and project.cache.clear() > 0


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_workers_get_distinct_gpus_without_file_locks(tmp_path, monkeypatch, without_flock):
    from napari_wsitx.analysis.cluster import _own_place

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    claims = [_own_place.__wrapped__() for _ in range(2)]
    assert [number for number, _ in claims] == [0, 1]


def test_a_read_only_project_serves_what_is_cached(run_doomed_with_torch, cohort, tile_folder, tiny_encoder):
    with tempfile.TemporaryDirectory() as name:  # any user can reach it
        directory = Path(name)
        shutil.copytree(tile_folder, directory / "tiles")
        shutil.copy(cohort / "case1.svs", directory)
        shutil.copytree(tiny_encoder, directory / "encoder")
        process = run_doomed_with_torch("using_a_read_only_project", directory)
        assert process.returncode == 0, process.stderr
        messages = process.stdout.splitlines()
        assert len(messages) == 2 and all("project/cache" in text and "is read-only" in text for text in messages)
        for table in ("results/case1/tiles.csv", "regions/rois.csv", "audit.csv", "predictions.csv", "areas.csv"):
            assert rows(directory / "read-only" / table) == rows(directory / "writable" / table)
