"""Outputs that appear whole or not at all, and replace only earlier outputs."""

import csv
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_wsitx.errors import WsitxError
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.scratch import NEW, Destination, check_intact, create_scratch, move_aside

GENERATOR = "napari-wsitx"
"""Written near the start of an output, so that a later run knows that it may replace it."""
_SQLITE_SIGNATURE = b"SQLite format 3\0"
_SYSTEM_FILE_NAMES = {".ds_store", ".directory", "@eadir", "desktop.ini", "icon\r", "thumbs.db"}


def is_ours(file: Path) -> bool:
    return file.is_file() and GENERATOR.encode() in file_start(file)


def file_start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(256)


def has_header(*columns: str) -> Callable[[Path], bool]:
    """Recognises a CSV of ours by how it begins."""
    return lambda file: file.is_file() and file_start(file).startswith(",".join(columns).encode())


def is_system_file(path: Path) -> bool:
    """Return whether a file manager or a file server creates `path` of its own accord."""
    return path.name.startswith("._") or path.name.casefold() in _SYSTEM_FILE_NAMES


def check_replaceable(
    target: Path,
    is_earlier_output: Callable[[Path], bool] = is_ours,
    inputs: Iterable[object] = (),
    advice: str = "Choose another name.",
) -> None:
    """Refuse a target that overlaps one of `inputs`, holds something of the user's, or cannot be written."""
    with _translate_errors(target):
        check_outside_inputs([target], inputs)
        # Creating it also restores an earlier output that a killed process had moved aside.
        with create_scratch(target.resolve().parent):
            pass
        if not target.exists():
            return
        if target.is_file() and file_start(target).startswith(_SQLITE_SIGNATURE):
            raise WsitxError(f"{target} is a database, such as a project's labels. Choose another name for the output.")
        is_empty = all(map(is_system_file, target.iterdir())) if target.is_dir() else target.stat().st_size == 0
        if not is_empty and not is_earlier_output(target):
            raise WsitxError(f"{target} exists and is not an earlier output of this kind. {advice}")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write a file or folder to, which takes the place of `target` once it is complete."""
    location = target.absolute() if target.is_symlink() else target.resolve()
    with _translate_errors(target), create_scratch(location.parent) as scratch:
        yield scratch / NEW
        check_intact(scratch)
        if location.is_dir():
            move_aside(location, scratch)
        (scratch / NEW).replace(location)


@contextmanager
def staged_folder(
    target: Path, last: str | None = None, obsolete: Collection[str] = (), merged: Collection[str] = ()
) -> Iterator[Path]:
    """Like `staged`, for a folder in which users may keep files of their own: those stay.

    The entry named `last` vouches for the rest, so it says "unfinished" until they have arrived, and an interruption
    is rolled back. Files named `obsolete` are from an earlier output, and go. Folders named `merged` keep their other
    files too.
    """
    directory = target.resolve()
    marker_text = json.dumps({"generator": GENERATOR, "unfinished": True, "run": secrets.token_hex(8)})
    destination = Destination(directory.name, last or "", marker_text)
    with _translate_errors(target), create_scratch(directory.parent, destination) as scratch:
        new_directory = scratch / NEW
        new_directory.mkdir()
        yield new_directory
        check_intact(scratch)
        if not directory.exists():
            new_directory.rename(directory)
            return
        if last:
            (scratch / "marker").write_text(marker_text)
            if (directory / last).exists():
                move_aside(directory / last, scratch)
            (scratch / "marker").replace(directory / last)
        for file in list(directory.iterdir()):
            if file.name in obsolete and file.is_file():
                move_aside(file, scratch)
        for entry in sorted(new_directory.iterdir(), key=lambda entry: entry.name == last):
            previous = directory / entry.name
            if entry.name in merged and previous.is_dir():
                for file in entry.iterdir():
                    file.replace(previous / file.name)
                entry.rmdir()
                continue
            if previous.is_dir() or (last and entry.name != last and previous.exists()):
                move_aside(previous, scratch)
            entry.replace(previous)
        new_directory.rmdir()


@contextmanager
def _translate_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WsitxError(f"Cannot write {target}: {error.strerror or error}. Choose another place.") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def as_typed(cell: str) -> str:
    """A cell of a CSV of ours, without the quote that kept it from being a formula."""
    return cell[1:] if _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
