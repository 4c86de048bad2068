"""Transactions on a project's database, with errors that say what to do."""

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from napari_wsitx.database import backups, checksums
from napari_wsitx.database.files import check_file_locks, copy_database, create_database, open_connection
from napari_wsitx.database.schema import FORMAT_VERSION, migrate_schema, read_format_version
from napari_wsitx.errors import DamagedProjectError, WsitxError

_DEFAULT_HINT = "Check that the directory is writable and the disk has room."
_HINTS = {
    sqlite3.SQLITE_ERROR: "It is not a project of any released version. Choose another directory.",
    sqlite3.SQLITE_BUSY: "Another window or command is writing to it. Try again when that has finished.",
}
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    """Each thread has its own connection, so a long import does not block the window's reads.

    With `read_only`, the file is neither created, upgraded nor changed.
    """

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        self.read_only = read_only
        self._connection_path = path
        self._thread_state = threading.local()
        self._verified_slide_keys: set[str] = set()
        self._damage_cause: str | None = None
        self.was_upgraded = False
        try:
            with self._translate_errors("Cannot open the project"):
                self._prepare_file()
                self._verify(checksums.verify_small_tables)
        except OSError as error:
            raise WsitxError(f"Cannot open the project: {error.strerror} ({path}). {_DEFAULT_HINT}") from error

    def run(self, statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Return all rows of a query."""
        with self._translate_errors("The change was not stored" if self._connection.in_transaction else "Cannot read"):
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the enclosed statements are on disk afterwards, or none. Inner transactions join the outer."""
        connection = self._connection
        if connection.in_transaction:
            yield
            return
        if self._damage_cause is not None:  # restoring a backup would discard the change
            raise self.create_damage_error(f"{self._damage_cause}; the change was not stored")
        with self._translate_errors("The change was not stored"):
            change_count = connection.total_changes
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                connection.commit()
            finally:
                connection.rollback()
        if connection.total_changes != change_count:
            backups.schedule_backup(self.path)

    def write(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Run a statement in a transaction, and return the id of the row that it inserted."""
        with self.transaction():
            return self._connection.execute(statement, parameters).lastrowid or 0

    def write_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement once for each of `rows`, in one transaction."""
        with self.transaction():
            self._connection.executemany(statement, rows)

    def insert_bounds(self, slide_key: str, rows: Sequence[Sequence[float]]) -> None:
        """Add entries to the spatial index for the slide's newest annotations, in the order of their ids."""
        if rows:
            with self.transaction():
                self._connection.executemany("INSERT INTO annotation_bounds VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                checksums.add_spatial_index_checksums(self._connection, slide_key, int(rows[0][0]))

    def verify_annotations(self, slide_key: str) -> None:
        """Raise `DamagedProjectError` unless the slide's annotations are as written. Each slide is checked once."""
        if slide_key not in self._verified_slide_keys:
            with self._translate_errors("Cannot read"):
                self._verify(lambda connection: checksums.verify_annotations(connection, slide_key))
            self._verified_slide_keys.add(slide_key)

    def create_damage_error(self, cause: object) -> DamagedProjectError:
        """Return the error for damage to this database, which names the newest backup. Later changes are refused."""
        self._damage_cause = self._damage_cause or str(cause)
        backup_paths = backups.list_backups(self.path)
        if backup_paths:
            backup_time = backups.parse_backup_time(backup_paths[0]).astimezone()
            hint = f"To go back to its backup of {backup_time:%d %b %Y, %H:%M}, run: wsitx restore --project "
            hint += f'"{self.path.parent}"'
        else:
            hint = "It has no automatic backup yet. Restore the file from a copy of your own."
        return DamagedProjectError(f"{self.path} is damaged ({cause}). {hint}", self.path.parent, bool(backup_paths))

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._thread_state, "connection"):
            if not self._connection_path.is_file():
                raise WsitxError(f"{self.path} no longer exists. Check that its drive is connected.")
            with self._translate_errors("Cannot open the project"):
                connection = open_connection(self._connection_path)
                connection.execute(f"PRAGMA query_only = {int(self.read_only)}")
            self._thread_state.connection = connection
        return self._thread_state.connection

    def _prepare_file(self) -> None:
        """Create or upgrade the file. If that is not allowed, read from an upgraded temporary copy."""
        if not self.path.exists():
            if backups.list_backups(self.path):
                raise self.create_damage_error("the file is missing")
            if self.read_only:
                self._use_temporary_copy()
                return
        check_file_locks(self.path.parent)
        if not self.path.exists():
            create_database(self.path)
        with closing(open_connection(self.path)) as connection:
            format_version = read_format_version(connection)
            if format_version == FORMAT_VERSION:
                return
            self._check_upgradable(connection, format_version)
            if self.read_only or not _is_writable(self.path):
                self._use_temporary_copy()
            else:
                backup_path = backups.write_backup(self.path)
                # Rotation leaves this name alone, so that the previous release can still be gone back to.
                shutil.copyfile(backup_path, backup_path.with_stem(f"{self.path.stem}-format-{format_version}"))
                migrate_schema(connection)
                self.was_upgraded = True

    def _check_upgradable(self, connection: sqlite3.Connection, format_version: int) -> None:
        if format_version > FORMAT_VERSION:
            raise WsitxError(
                f"{self.path} has project format {format_version}, and this napari-wsitx reads up to {FORMAT_VERSION}. "
                "Upgrade napari-wsitx to open it."
            )
        if format_version < 1:
            raise self.create_damage_error("it is empty, or another program's database")
        checksums.verify_structure(connection)

    def _use_temporary_copy(self) -> None:
        directory = Path(tempfile.mkdtemp(prefix="wsitx-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self._connection_path = directory / self.path.name
        self.read_only = True
        if self.path.exists():
            copy_database(self.path, self._connection_path)
        with closing(open_connection(self._connection_path, create=True)) as connection:
            migrate_schema(connection)

    def _verify(self, check: Callable[[sqlite3.Connection], None]) -> None:
        """Run `check`. Its queries are valid for any intact database, so a generic SQL error means damage."""
        try:
            check(self._connection)
        except sqlite3.OperationalError as error:
            if _get_error_code(error) in (None, sqlite3.SQLITE_ERROR):
                raise self.create_damage_error(error) from error
            raise

    @contextmanager
    def _translate_errors(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            error_code = _get_error_code(error)
            if isinstance(error, checksums.ChecksumError | UnicodeDecodeError) or error_code in _DAMAGE_CODES:
                raise self.create_damage_error(error) from error
            hint = _HINTS.get(error_code or 0, _DEFAULT_HINT)
            if getattr(error, "sqlite_errorname", None) == "SQLITE_READONLY_DBMOVED":
                hint = "The file was restored or moved while it was open. Open the project again."
            raise WsitxError(f"{consequence}: {error} ({self.path}). {hint}") from error


def _get_error_code(error: Exception) -> int | None:
    """Return SQLite's primary result code, or None for an error that Python's module raised itself."""
    extended_code = getattr(error, "sqlite_errorcode", None)
    return None if extended_code is None else extended_code & 0xFF


def _is_writable(path: Path) -> bool:
    effective_ids = os.access in os.supports_effective_ids
    return all(os.access(each_path, os.W_OK, effective_ids=effective_ids) for each_path in (path, path.parent))
