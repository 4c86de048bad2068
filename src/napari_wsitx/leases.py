"""Telling whether the process that created a scratch file is still alive, on any machine and with no file locks.

The file's name holds its owner's machine and process id, and the owner updates its modification time. On the same
machine the process id decides. On any other, the time since the last update does.
"""

import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from napari_wsitx.digests import digest_of

_OWNER = re.compile(r"(?P<machine_id>[0-9a-f]{16})-(?P<pid>\d{1,9})-[0-9a-f]{8}$")
_RENEWAL_SECONDS = 60


def create_lease_name(prefix: str) -> str:
    """Return a unique file name that begins with `prefix` and identifies this process."""
    return f"{prefix}{_get_machine_id()}-{os.getpid()}-{secrets.token_hex(4)}"


@contextmanager
def keep_renewed(path: Path) -> Iterator[None]:
    """Update the modification time of `path` in the background, so that other machines see that it is in use."""
    is_released = threading.Event()

    def renew() -> None:
        while not is_released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                os.utime(path)

    thread = threading.Thread(target=renew, name="wsitx-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_released.set()
        thread.join()


def is_expired(path: Path, timeout_seconds: float) -> bool:
    """Return whether the owner of `path` has died, or is elsewhere and has been silent for `timeout_seconds`."""
    import psutil  # slow to import

    try:
        expiry_time = path.lstat().st_mtime + timeout_seconds
        owner = _OWNER.search(path.name)
        if owner and owner["machine_id"] == _get_machine_id():
            # A process that started after the expiry has only reused the id.
            return psutil.Process(int(owner["pid"])).create_time() > expiry_time
        if time.time() < expiry_time:
            return False
        return all(child.lstat().st_mtime + timeout_seconds < time.time() for child in path.rglob("*"))
    except psutil.NoSuchProcess:
        return True
    except (OSError, psutil.Error):
        return False


@cache
def _get_machine_id() -> str:
    """Return an id that two processes share only if each can look up the other's process id."""
    parts = [socket.gethostname(), str(os.getuid()) if hasattr(os, "getuid") else ""]
    with suppress(OSError):  # Linux only. Containers and cloned machines may share a host name.
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return digest_of(parts)
