"""Opening, creating and copying SQLite files."""

import errno
import os
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from napari_wsitx.database.checksums import register_checksum_function
from napari_wsitx.database.schema import migrate_schema
from napari_wsitx.errors import WsitxError

_BUSY_TIMEOUT_SECONDS = 30
_PAGES_PER_COPY_STEP = 2048
_NO_LOCK_ERRORS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()


def open_connection(path: Path, *, create: bool = False) -> sqlite3.Connection:
    """Return a connection in autocommit mode. It keeps the rollback journal, as WAL fails on network shares."""
    if not create and not path.is_file():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    connection = sqlite3.connect(
        path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, factory=_Connection
    )
    register_checksum_function(connection)
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA cache_spill = OFF")  # spilling would lock readers out until the commit
    connection.execute("PRAGMA cache_size = -32000")  # kB
    return connection


def create_database(path: Path) -> None:
    """Create an empty project at `path` in one step, so that a file of zero bytes always means damage."""
    with reserve_temporary_path(path.parent) as temporary_path:
        with closing(open_connection(temporary_path, create=True)) as connection:
            migrate_schema(connection)
        try:
            path.hardlink_to(temporary_path)  # unlike a rename, this never replaces another process's database
        except OSError:
            if not path.exists():  # the file system has no hard links
                temporary_path.rename(path)


def copy_database(source_path: Path, target_path: Path) -> None:
    """Write a consistent copy, in steps between which other connections can commit."""
    with closing(open_connection(source_path)) as source, closing(sqlite3.connect(target_path)) as target:
        source.backup(target, pages=_PAGES_PER_COPY_STEP)


@contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `directory`, and delete any file that is left there."""
    path = directory / f".{uuid.uuid4().hex}.partial"
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def check_file_locks(directory: Path) -> None:
    """Raise `WsitxError` if `directory` has no file locks, which SQLite would report as a busy or unreadable file."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in _NO_LOCK_ERRORS:
            raise WsitxError(
                f"The file system of {directory} does not support file locks ({error.strerror}), which keep a "
                "project's labels safe. Put the project on another disk, or have this one mounted with locks: "
                "`flock` on Lustre, and a running lock service on NFS."
            ) from error
