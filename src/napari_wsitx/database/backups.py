"""Rotating, verified backups of a project's database, and restoring from one."""

import atexit
import logging
import sqlite3
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from napari_wsitx.database.checksums import ChecksumError, verify_all_tables, verify_structure
from napari_wsitx.database.files import copy_database, open_connection, reserve_temporary_path
from napari_wsitx.database.schema import FORMAT_VERSION, read_format_version
from napari_wsitx.errors import WsitxError

_log = logging.getLogger(__name__)

BACKUP_DIRECTORY_NAME = "backups"
_TIME_FORMAT = "%Y%m%d-%H%M%S-%f"
_DELAY_SECONDS = 300
_MAX_BYTES_AT_EVERY_EXIT = 16_000_000
_RECENT_BACKUP_COUNT = 3
_DAILY_BACKUP_COUNT = 7

_pending_timers: dict[Path, threading.Timer] = {}
_pending_timers_lock = threading.Lock()


def schedule_backup(database_path: Path) -> None:
    """Back the database up after `_DELAY_SECONDS`, or when the process exits if that is sooner."""
    with _pending_timers_lock:
        if database_path not in _pending_timers:
            timer = threading.Timer(_DELAY_SECONDS, _run_scheduled_backup, [database_path])
            timer.daemon = True
            _pending_timers[database_path] = timer
            timer.start()


def write_backup(database_path: Path) -> Path:
    """Write a backup and return its path. A copy that fails verification is discarded, and rotates nothing out."""
    directory = database_path.with_name(BACKUP_DIRECTORY_NAME)
    directory.mkdir(exist_ok=True)
    backup_path = directory / f"{database_path.stem}-{datetime.now(UTC):{_TIME_FORMAT}}.sqlite"
    with reserve_temporary_path(directory) as temporary_path:
        copy_database(database_path, temporary_path)
        _verify_file(temporary_path)
        temporary_path.replace(backup_path)
    _rotate_backups(database_path)
    return backup_path


def list_backups(database_path: Path) -> list[Path]:
    """Return the backups of `database_path`, newest first."""
    paths = []
    for path in database_path.with_name(BACKUP_DIRECTORY_NAME).glob(f"{database_path.stem}-*.sqlite"):
        with suppress(ValueError):  # a file that the user put there
            parse_backup_time(path)
            paths.append(path)
    return sorted(paths, reverse=True)


def parse_backup_time(backup_path: Path) -> datetime:
    """Return the time at which the backup was written."""
    return datetime.strptime(backup_path.stem.partition("-")[2], _TIME_FORMAT).replace(tzinfo=UTC)


def restore_backup(database_path: Path, backup_path: Path | None = None) -> Path:
    """Replace the database with `backup_path`, or with the newest intact backup, and return the backup's path.

    The replaced file is kept beside it, as `project-replaced-<time>.sqlite`.
    """
    for candidate_path in [backup_path] if backup_path else list_backups(database_path):
        try:
            _verify_file(candidate_path)
        except (sqlite3.DatabaseError, OSError, ValueError) as error:
            _log.warning(f"The backup {candidate_path} cannot be used: {error}.")
            continue
        try:
            _replace_database(database_path, candidate_path)
        except (sqlite3.DatabaseError, OSError) as error:
            raise WsitxError(f"Cannot restore {database_path}: {error}. Check the directory and its disk.") from error
        return candidate_path
    raise WsitxError(f"There is no intact backup of {database_path}. Restore that file from a copy of your own.")


def _replace_database(database_path: Path, backup_path: Path) -> None:
    with reserve_temporary_path(database_path.parent) as temporary_path:
        copy_database(backup_path, temporary_path)
        replaced_path = database_path.with_stem(f"{database_path.stem}-replaced-{datetime.now(UTC):{_TIME_FORMAT}}")
        # SQLite would roll a journal of the replaced file back into the restored one.
        for suffix in ("-journal", ""):
            with suppress(FileNotFoundError):
                Path(f"{database_path}{suffix}").rename(f"{replaced_path}{suffix}")
        temporary_path.rename(database_path)


def _verify_file(path: Path) -> None:
    with closing(open_connection(path)) as connection:
        format_version = read_format_version(connection)
        if format_version == 0:
            raise ChecksumError("it holds no project")
        if format_version == FORMAT_VERSION:
            verify_all_tables(connection)
        else:
            verify_structure(connection)


def _rotate_backups(database_path: Path) -> None:
    """Keep the newest few backups, and the last one of each of the last days on which the project changed."""
    backup_paths = list_backups(database_path)
    last_path_by_day = {parse_backup_time(path).date(): path for path in reversed(backup_paths)}
    retained_paths = {*backup_paths[:_RECENT_BACKUP_COUNT], *list(last_path_by_day.values())[-_DAILY_BACKUP_COUNT:]}
    for path in backup_paths:
        if path not in retained_paths:
            path.unlink(missing_ok=True)


def _run_scheduled_backup(database_path: Path) -> None:
    with _pending_timers_lock:
        timer = _pending_timers.pop(database_path, None)
    if timer is None or not database_path.is_file():
        return
    timer.cancel()
    try:
        write_backup(database_path)
    except (sqlite3.DatabaseError, OSError, ValueError) as error:
        _log.warning(f"{database_path} was not backed up: {error}. If it is damaged, run `wsitx restore`.")


@atexit.register
def _run_pending_backups() -> None:
    """A large project is skipped if its last backup is recent, or a loop of commands would copy it each time."""
    for database_path in list(_pending_timers):
        with suppress(OSError):
            backup_paths = list_backups(database_path)
            is_recent = backup_paths and time.time() - parse_backup_time(backup_paths[0]).timestamp() < _DELAY_SECONDS
            if not is_recent or database_path.stat().st_size <= _MAX_BYTES_AT_EVERY_EXIT:
                _run_scheduled_backup(database_path)
