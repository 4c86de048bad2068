"""Damage to a project's database is detected, and backups restore it."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx import sample_data
from napari_wsitx.database import backups
from readers import exported, features

FIXTURES = Path(__file__).with_name("projects")
PAGE_SIZE = 4096


@pytest.fixture(scope="module")
def closed_project_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("closed") / "project"
    command = ["labels", "import", sample_data.SLIDE, sample_data.ANNOTATIONS, "--project", directory]
    subprocess.run([sys.executable, "-m", "napari_wsitx", *command], check=True)
    return directory


@pytest.fixture
def closed_project(closed_project_template, tmp_path):
    """The directory of a project with the sample's annotations, as a command left it."""
    return shutil.copytree(closed_project_template, tmp_path / "closed")


def export_features(project_directory, slide):
    wsitx.Project(project_directory).labels(slide).export(project_directory / "labels.geojson")
    return features(project_directory / "labels.geojson")


def generate_damaged_contents(content):
    """Yield `content` with each page's last sector zeroed, with single bits flipped, and truncated."""
    for page_end in range(PAGE_SIZE, len(content) + 1, PAGE_SIZE):
        yield content[: page_end - 512] + bytes(512) + content[page_end:]
    generator = np.random.default_rng(0)
    for offset in generator.choice(np.flatnonzero(np.frombuffer(content, np.uint8)), 150):
        damaged_content = bytearray(content)
        damaged_content[offset] ^= 1 << generator.integers(8)
        yield bytes(damaged_content)
    for length in (0, 50, PAGE_SIZE, len(content) - PAGE_SIZE):
        yield content[:length]


def test_damaged_database_exports_all_labels_or_raises(closed_project, sample, tmp_path):
    expected_features = export_features(closed_project, sample)
    error_count = 0

    for index, content in enumerate(generate_damaged_contents((closed_project / "project.sqlite").read_bytes())):
        directory = tmp_path / f"damaged-{index}"
        directory.mkdir()
        (directory / "project.sqlite").write_bytes(content)
        try:
            assert export_features(directory, sample) == expected_features, index
        except wsitx.WsitxError as error:
            assert "project.sqlite" in str(error)
            error_count += 1
        shutil.rmtree(directory)

    assert error_count > 100


@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_restore_brings_back_the_labels_of_the_last_command(closed_project, sample, cli_process, damage):
    expected_features = export_features(closed_project, sample)
    if damage == "truncated":
        (closed_project / "project.sqlite").write_bytes(b"SQLite")
    else:
        (closed_project / "project.sqlite").unlink()
    assert "wsitx restore" in cli_process("slides", "list", "--project", closed_project, fails=True)

    cli_process("restore", "--project", closed_project)

    assert export_features(closed_project, sample) == expected_features
    replaced_contents = [path.read_bytes() for path in closed_project.glob("project-replaced-*")]
    assert replaced_contents == ([b"SQLite"] if damage == "truncated" else [])


def test_restore_skips_a_damaged_backup(closed_project, sample):
    expected_features = export_features(closed_project, sample)
    newest_backup = backups.write_backup(closed_project / "project.sqlite")
    newest_backup.write_bytes(newest_backup.read_bytes().replace(b"epidermis", b"epidermix"))

    assert wsitx.Project.restore(closed_project) != newest_backup
    assert export_features(closed_project, sample) == expected_features


def test_damaged_database_is_not_backed_up(closed_project):
    database_path = closed_project / "project.sqlite"
    original_backups = sorted((closed_project / "backups").iterdir())
    database_path.write_bytes(database_path.read_bytes().replace(b"objectType", b"objectTypo"))

    with pytest.raises(sqlite3.DatabaseError):
        backups.write_backup(database_path)

    assert sorted((closed_project / "backups").iterdir()) == original_backups


def test_edits_are_refused_once_damage_is_found(closed_project, sample):
    database_path = closed_project / "project.sqlite"
    database_path.write_bytes(database_path.read_bytes().replace(b"objectType", b"objectTypo"))
    labels = wsitx.Project(closed_project).labels(sample)
    with pytest.raises(wsitx.WsitxError, match="damaged"):
        labels.export(closed_project / "labels.geojson")

    with pytest.raises(wsitx.WsitxError, match="not stored"):
        labels.paint(box(0, 0, 9, 9), "tumor")


@pytest.mark.parametrize(
    "statement",
    ["UPDATE annotation_bounds SET x1 = x0 WHERE id = 3", "DELETE FROM changes WHERE annotation = 3"],
    ids=["spatial index", "history"],
)
def test_damage_outside_the_annotation_rows_is_found(closed_project, sample, statement):
    with closing(sqlite3.connect(closed_project / "project.sqlite", isolation_level=None)) as connection:
        connection.execute("DROP TRIGGER checksum_changes_delete")
        connection.execute(statement)

    with pytest.raises(wsitx.WsitxError, match="damaged"):
        export_features(closed_project, sample)


def test_backups_keep_the_newest_three_and_one_for_each_of_seven_days(closed_project):
    [first_backup] = (closed_project / "backups").iterdir()
    noon = datetime.now(UTC).replace(hour=12) - timedelta(days=3)
    for days, hours in np.ndindex(10, 3):
        time = noon - timedelta(days=days, hours=hours)
        shutil.copy(first_backup, first_backup.with_name(f"project-{time:%Y%m%d-%H%M%S-%f}.sqlite"))
    first_backup.rename(first_backup.with_name("project-before-review.sqlite"))

    new_backup = backups.write_backup(closed_project / "project.sqlite")

    expected_times = [noon - timedelta(hours=1), *(noon - timedelta(days=days) for days in range(6))]
    expected_names = {f"project-{time:%Y%m%d-%H%M%S-%f}.sqlite" for time in expected_times}
    actual_names = {path.name for path in (closed_project / "backups").iterdir()}
    assert actual_names == expected_names | {new_backup.name, "project-before-review.sqlite"}


def test_open_project_is_backed_up_after_an_edit(project, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "_DELAY_SECONDS", 0.2)
    labels = project.labels(sample)
    labels.paint(box(0, 0, 9, 9), "tumor")
    for timer in [timer for timer in list(backups._pending_timers.values()) if timer.interval == 0.2]:
        timer.join()
    monkeypatch.undo()
    labels.paint(box(20, 0, 29, 9), "tumor")

    wsitx.Project.restore(project.folder)

    assert exported(wsitx.Project(project.folder).labels(sample), tmp_path)["tumor"].area == 81


def test_old_project_is_backed_up_before_its_upgrade(tmp_path):
    directory = shutil.copytree(FIXTURES / "format-2", tmp_path / "project")

    wsitx.Project(directory)

    for _ in range(4):
        backups.write_backup(directory / "project.sqlite")
    with closing(sqlite3.connect(directory / "backups" / "project-format-2.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchall() == [(2,)]


@pytest.mark.parametrize(
    "arguments",
    [
        ("info", sample_data.SLIDE),
        ("labels", "export", sample_data.SLIDE, "labels.geojson"),
        ("labels", "log", "log.csv"),
        ("labels", "compare", sample_data.SLIDE, sample_data.ANNOTATIONS),
        ("slides", "list"),
        ("codes",),
        ("cache",),
    ],
    ids=lambda arguments: " ".join(word for word in arguments[:2] if isinstance(word, str)),
)
def test_reading_command_does_not_upgrade_a_project(tmp_path, cli, arguments):
    directory = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")

    cli(*arguments, "--project", directory)

    assert (directory / "project.sqlite").read_bytes() == (FIXTURES / "format-1" / "project.sqlite").read_bytes()


def test_unwritable_old_project_opens_whole(sample, tmp_path, monkeypatch):
    directory = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    monkeypatch.setattr(os, "access", lambda *arguments, **options: False)

    assert export_features(directory, sample) == features(directory / "expected.geojson")
    with pytest.raises(wsitx.WsitxError, match="not stored"):
        wsitx.Project(directory).labels(sample).paint(box(0, 0, 9, 9), "tumor")


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS])
def test_missing_file_locks_are_named_as_the_cause(tmp_path, monkeypatch, error_number):
    def fail_to_lock(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "lockf", fail_to_lock)

    with pytest.raises(wsitx.WsitxError, match="does not support file locks"):
        wsitx.Project(tmp_path / "project")
