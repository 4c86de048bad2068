"""The scratch directories in which outputs are written, and recovery from those that a killed process left.

One holds `destination.json`, the output as `new` until all of it is in place, and each previous output that was moved
aside as `old-<name>`.
"""

import json
import logging
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from napari_wsitx.leases import create_lease_name, is_expired, keep_renewed

_log = logging.getLogger(__name__)

SCRATCH_PREFIX = ".wsitx-partial-"
NEW = "new"
_OLD_PREFIX = "old-"
_DESTINATION = "destination.json"
_SCRATCH_NAME = re.compile(re.escape(SCRATCH_PREFIX) + ".+")
_TIMEOUT_SECONDS = 24 * 3600
_LARGE_DIRECTORY_ENTRIES = 100
_RESCAN_SECONDS = 60
_next_scan_times: dict[Path, float] = {}
"""By large directory. Listing one again for each file that is written to it would take quadratic time."""


class Destination(NamedTuple):
    directory_name: str = ""
    """The sibling of the scratch directory whose entries are replaced. If empty, a sibling itself is replaced."""
    marker_name: str = ""
    """The entry of that directory that holds `marker_text` while the others are replaced."""
    marker_text: str = ""


@contextmanager
def create_scratch(parent: Path, destination: Destination | None = None) -> Iterator[Path]:
    """Yield a new scratch directory in `parent`, and remove it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    scratch = parent / create_lease_name(SCRATCH_PREFIX)
    scratch.mkdir(mode=0o700)
    try:
        (scratch / _DESTINATION).write_text(json.dumps(destination or Destination()))
        with keep_renewed(scratch):
            yield scratch
    finally:
        with suppress(OSError):  # what cannot be restored now stays for a later process
            _remove_scratch(scratch)


def check_intact(scratch: Path) -> None:
    """Raise if `scratch` was removed while in use. Writers recreate directories, so the output would lack parts."""
    if not (scratch / _DESTINATION).exists():
        raise FileNotFoundError(f"{scratch} was removed while it was being written")


def move_aside(path: Path, scratch: Path) -> None:
    """Keep `path` in `scratch`, from where it is restored unless the new output arrives in full."""
    path.rename(scratch / f"{_OLD_PREFIX}{path.name}")


def remove_abandoned(directory: Path, name_pattern: re.Pattern[str] = _SCRATCH_NAME) -> None:
    """Remove the scratch files and directories in `directory` whose processes have ended."""
    if time.monotonic() < _next_scan_times.get(directory, 0):
        return
    try:
        names = os.listdir(directory)  # noqa: PTH208
    except OSError:
        return
    if len(names) > _LARGE_DIRECTORY_ENTRIES:
        _next_scan_times[directory] = time.monotonic() + _RESCAN_SECONDS
    for name in filter(name_pattern.fullmatch, names):
        path = directory / name
        if path.is_symlink() or not is_expired(path, _TIMEOUT_SECONDS):
            continue
        with suppress(OSError):  # read-only storage, or another process was quicker
            if path.is_dir():
                # Renaming takes over the lease, so that only one process restores its content.
                _remove_scratch(path.rename(directory / create_lease_name(SCRATCH_PREFIX)))
            else:
                path.unlink()


def _remove_scratch(scratch: Path) -> None:
    previous_outputs = [path for path in scratch.iterdir() if path.name.startswith(_OLD_PREFIX)]
    is_committed = (scratch / _DESTINATION).exists() and not (scratch / NEW).exists()
    if is_committed:
        for path in previous_outputs:  # before the evidence of the commit goes
            _delete(path)
    elif previous_outputs:
        _restore(scratch, previous_outputs)
    shutil.rmtree(scratch)


def _restore(scratch: Path, previous_outputs: list[Path]) -> None:
    destination = _read_destination(scratch)
    directory = scratch.parent / Path(destination.directory_name).name
    marker = directory / Path(destination.marker_name).name
    # The marker proves that what is in the way came from this scratch directory, and not from a later run.
    is_rollback = marker.is_file() and marker.read_bytes() == destination.marker_text.encode()
    directory.mkdir(exist_ok=True)
    for path in sorted(previous_outputs, key=lambda path: path.name == _OLD_PREFIX + destination.marker_name):
        target = directory / path.name.removeprefix(_OLD_PREFIX)
        if os.path.lexists(target) and not is_rollback:
            target = directory / f"recovered-{secrets.token_hex(4)}-{target.name}"
            _log.warning(f"An interrupted run had moved an earlier output aside. It is now {target}.")
        elif target.is_dir():
            _delete(target)
        path.replace(target)


def _read_destination(scratch: Path) -> Destination:
    try:
        return Destination(*map(str, json.loads((scratch / _DESTINATION).read_bytes())))
    except (FileNotFoundError, ValueError, TypeError):
        return Destination()


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
