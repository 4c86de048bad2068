"""How much room a project's cache takes, and giving it back."""

import errno
import math
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from napari_wsitx.database import Database
from napari_wsitx.errors import WsitxError
from napari_wsitx.leases import create_lease_name, is_expired, keep_renewed
from napari_wsitx.scratch import SCRATCH_PREFIX, remove_abandoned

GIGABYTE = 1e9
IMAGE_FILES = "images"
"""The entry for the features of image files. The others are named by their slide's key."""
ARRAY_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.zarr")
"""Names are matched in full, as file managers and sync clients leave files and copies of their own in the cache."""
_ENTRY_NAME = re.compile(f"{IMAGE_FILES}|[0-9a-f]+")
_FILE_CACHE_NAME = re.compile("[0-9a-f]{16}")
_HOLD_PREFIX = ".wsitx-hold-"
_TEMPORARY_NAME = re.compile(r"\.(wsitx-partial|wsitx-hold|models)-.+|\.[0-9a-f]{32}(\.gone)?|[0-9a-f]{32}\.lock")
_HOLD_TIMEOUT_SECONDS = 3600
_IN_USE_SECONDS = 600


class Entry(NamedTuple):
    name: str
    size: int
    """In bytes."""
    last_used: float


class CacheSpace:
    """Only results that can be computed again count, and only they are ever removed."""

    def __init__(self, folder: Path, database: Database) -> None:
        self._folder, self._database = folder, database

    @property
    def limit(self) -> float:
        """In gigabytes. At first there is none, as a slide's results may have taken an hour."""
        rows = self._database.run("SELECT value FROM settings WHERE name = 'cache_limit'")
        return rows[0][0] if rows else math.inf

    @limit.setter
    def limit(self, gigabytes: float) -> None:
        if not gigabytes >= 0:
            raise WsitxError(f"The cache's limit is a number of gigabytes, from 0 up: not {gigabytes}.")
        self._database.write("INSERT OR REPLACE INTO settings VALUES ('cache_limit', ?)", (float(gigabytes),))

    def entries(self) -> list[Entry]:
        """The one that was used last comes first."""
        found = []
        for name in self._list_names():
            with suppress(FileNotFoundError):  # another process is removing it
                if results := self._results(name):
                    size = sum(
                        file.stat(follow_symlinks=False).st_size for each in results for file in os.scandir(each)
                    )
                    found.append(Entry(name, size, max(each.stat().st_mtime for each in results)))
        return sorted(found, key=lambda entry: -entry.last_used)

    def size(self) -> int:
        return sum(entry.size for entry in self.entries())

    def clear(self, names: Collection[str] | None = None) -> int:
        """Remove these entries, or all, and return the bytes that they took. Those that are being analysed stay."""
        for directory in (self._folder, *(self._folder / name for name in self._list_names())):
            remove_abandoned_files(directory)
        chosen = [
            each for each in self.entries() if (names is None or each.name in names) and not self._is_held(each.name)
        ]
        for entry in chosen:
            self._remove(entry.name)
        return sum(entry.size for entry in chosen)

    def trim(self, spared: Collection[str] = (), done_with: Collection[str] | None = None) -> None:
        """Get within the limit, removing first what was used longest ago.

        With `done_with`, other entries that were used just now stay, as another window may be showing them.
        """
        remove_abandoned_files(self._folder)
        entries = self.entries() if (limit := self.limit) < math.inf else []
        excess = sum(entry.size for entry in entries) - limit * GIGABYTE
        for entry in reversed(entries):
            is_free = done_with is None or entry.name in done_with or time.time() - entry.last_used > _IN_USE_SECONDS
            if excess > 0 and is_free and entry.name not in spared and not self._is_held(entry.name):
                with suppress(WsitxError):  # a read-only project
                    self._remove(entry.name)
                excess -= entry.size

    def _list_names(self) -> list[str]:
        return [path.name for path in self._folder.glob("*/") if _ENTRY_NAME.fullmatch(path.name)]

    def _is_held(self, name: str) -> bool:
        holds = (self._folder / name).glob(f"{_HOLD_PREFIX}*")
        return any(not is_expired(hold, _HOLD_TIMEOUT_SECONDS) for hold in holds)

    def _results(self, name: str) -> list[Path]:
        """Beside them lie stopped trainings and fine-tuned encoders, which are not to be had again."""
        name_pattern = _FILE_CACHE_NAME if name == IMAGE_FILES else ARRAY_NAME
        directories = (self._folder / name).glob("*/")
        return [path for path in directories if name_pattern.fullmatch(path.name) and not path.is_symlink()]

    def _remove(self, name: str) -> None:
        try:
            for each in self._results(name):
                with suppress(FileNotFoundError):
                    # In one step, so that no job finds half of it.
                    removed = each.rename(each.with_name(create_lease_name(SCRATCH_PREFIX)))
                    shutil.rmtree(removed, ignore_errors=True)
        except OSError as error:
            raise WsitxError(f"Cannot clear {self._folder}: {error.strerror}. Check its permissions.") from error


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep a slide's entry from being cleared, for as long as this process lives."""
    hold = folder / create_lease_name(_HOLD_PREFIX)
    with suppress(OSError):  # a read-only project is still read
        folder.mkdir(parents=True, exist_ok=True)
        hold.touch()
    try:
        with keep_renewed(hold):
            yield
    finally:
        with suppress(OSError):
            hold.unlink()


def remove_abandoned_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left in `directory`, which is in the cache."""
    remove_abandoned(directory, _TEMPORARY_NAME)


def explain_unwritable(path: Path, error: OSError) -> WsitxError:
    """Return the error for results that are not cached yet, and cannot be stored in `path`."""
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        advice = "The project is read-only, and these results are not in its cache. Use a writable copy of it."
    else:
        advice = "Free some space, or use another project."
    return WsitxError(f"Cannot store results in {path}: {error.strerror or error}. {advice}")


def in_words(size: float) -> str:
    return f"{size / GIGABYTE:,.1f} GB" if size >= GIGABYTE else f"{size / 1e6:,.1f} MB"
