"""A project's slides, and which of them a file is."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_wsitx.database import Database
from napari_wsitx.errors import DamagedProjectError, WsitxError
from napari_wsitx.frame import Frame, Stage
from napari_wsitx.slides.signature import PixelSignature, compute_signature, matches_patches
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_RECORD_COLUMNS = "key, path, width, height, coalesce(given_mpp, file_mpp), origin_x, origin_y, stage"
_HAS_USER_DATA = (
    "(EXISTS (SELECT 1 FROM edits WHERE slide = slides.key) OR region IS NOT NULL "
    "OR EXISTS (SELECT 1 FROM tissue_corrections WHERE slide = slides.key) "
    "OR EXISTS (SELECT 1 FROM slide_labels WHERE instr(changes, slides.key)))"
)


@dataclass(frozen=True)
class SlideRecord:
    """Enough to work on a slide's labels while its file is away."""

    key: str
    path: Path
    frame: Frame

    @property
    def code(self) -> str:
        return slide_code(self.key)


def slide_code(key: str) -> str:
    """It comes from the pixels, so it says nothing of the name and is the same in every project."""
    return f"slide-{key[:10]}"


class SlideList:
    """A slide keeps the key of the file that was added first. Later versions of that file are linked to it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._folder = database.path.parent

    def remember(self, slide: Slide) -> Slide:
        """Register `slide`, and return it with its key in this project and the resolution that was given for it."""
        key = self._find_linked_key(slide.file_key)
        if key is None:
            key = self._register_file(slide)
        slide = replace(slide, key=key)
        self._update_file_metadata(slide)
        [(given_mpp, in_pixels)] = self._database.run("SELECT given_mpp, in_pixels FROM slides WHERE key = ?", (key,))
        slide = replace(slide, in_pixels=slide.in_pixels or bool(in_pixels))
        if slide.given_mpp is None:
            return slide.with_mpp(given_mpp)
        if slide.given_mpp != given_mpp:
            self.set(key, "given_mpp", slide.given_mpp)
            previous_mpp = given_mpp or slide.file_mpp
            if previous_mpp not in (None, slide.mpp):
                _log.warning(
                    f"The project now remembers {slide.mpp:g} um per pixel for {slide.path.name}, not {previous_mpp:g}."
                )
        return slide

    def find_key(self, slide: Slide) -> str | None:
        """Return the key of the project's slide that `slide` is a version of, if any. This writes nothing."""
        return self._find_linked_key(slide.file_key) or self._match_pixels(slide, compute_signature(slide))

    def find_given_mpp(self, slide: Slide) -> float | None:
        """Return the resolution that the user gave for `slide`, if any. This writes nothing."""
        if not self._database.run("SELECT 1 FROM slides WHERE given_mpp IS NOT NULL LIMIT 1"):
            return None  # this spares reading the slide's pixels
        rows = self._database.run("SELECT given_mpp FROM slides WHERE key = ?", (self.find_key(slide),))
        return rows[0][0] if rows else None

    def list_records_with_user_data(self) -> list[SlideRecord]:
        """Return the slides that have labels, a slide label, tissue corrections or a region."""
        rows = self._database.run(f"SELECT {_RECORD_COLUMNS} FROM slides WHERE {_HAS_USER_DATA}")
        return [_parse_record(row) for row in rows]

    def get_linked_keys(self) -> dict[str, str]:
        """Return the project's key for each file key that differs from it."""
        return dict(self._database.run("SELECT file_key, slide FROM slide_files WHERE file_key != slide"))

    def set(self, key: str, column: str, value: object) -> None:
        """Set a column of the slide's row, unless it has that value, so that a read-only project accepts a no-op."""
        if self._database.run(f"SELECT 1 FROM slides WHERE key = ? AND {column} IS NOT ?", (key, value)):
            self._database.write(f"UPDATE slides SET {column} = ? WHERE key = ?", (value, key))

    def get_record(self, key: str) -> SlideRecord:
        """Return the record of a registered slide, even a removed one."""
        [row] = self._database.run(f"SELECT {_RECORD_COLUMNS} FROM slides WHERE key = ?", (key,))
        return _parse_record(row)

    def all(self, *, only_labelled: bool = False, removed_too: bool = False) -> list[SlideRecord]:
        rows = self._database.run(
            f"SELECT {_RECORD_COLUMNS} FROM slides WHERE removed <= ? AND "
            "(NOT ? OR EXISTS (SELECT 1 FROM annotations WHERE slide = key AND live = 1 AND class > 0)) "
            "ORDER BY number",
            (removed_too, only_labelled),
        )
        return [_parse_record(row) for row in rows]

    def places_of(self, record: SlideRecord) -> list[Path]:
        """Where it was, and where it would be if it was copied along with the project."""
        [(relative,)] = self._database.run("SELECT relative_path FROM slides WHERE key = ?", (record.key,))
        return [record.path, *([Path(os.path.normpath(self._folder / relative))] if relative else [])]

    def relink(self, record: SlideRecord, slide: Slide) -> None:
        """Make `slide` the file of `record`, in place of those that were linked to it."""
        if (slide.width, slide.height) != (record.frame.width, record.frame.height):
            raise WsitxError(
                f"{slide.path} has {slide.width} x {slide.height} px, and the labels of {record.path.name} are for "
                f"{record.frame.width} x {record.frame.height} px, so they would be displaced. Choose the same scan."
            )
        signature = compute_signature(slide)
        stored_patches = self._get_patches(record.key)
        with self._database.transaction():
            previous_key = self._find_linked_key(slide.file_key)
            if previous_key not in (None, record.key):
                self._release_file(slide, previous_key)
            self._database.write("DELETE FROM slide_files WHERE slide = ?1 AND file_key != ?1", (record.key,))
            self._link_file(slide, record.key, signature)
            self.set(record.key, "removed", False)
        if stored_patches and not any(matches_patches(slide, patches) for patches in stored_patches):
            _log.warning(
                f"The pixels of {slide.path.name} differ from those that the labels were drawn on. Check that the "
                "labels fit, or relink the slide to its previous file."
            )

    def _release_file(self, slide: Slide, key: str) -> None:
        """Remove the record `key`, which `slide` is linked to, unless that record holds labels."""
        if self._database.run(f"SELECT 1 FROM slides WHERE key = ? AND {_HAS_USER_DATA}", (key,)):
            raise WsitxError(
                f"{slide.path} already has labels of its own in this project. Export one slide's labels, and import "
                "them on the other."
            )
        self.set(key, "removed", True)

    def _find_linked_key(self, file_key: str) -> str | None:
        rows = self._database.run(
            "SELECT key FROM slide_files JOIN slides ON key = slide WHERE file_key = ?", (file_key,)
        )
        return rows[0][0] if rows else None

    def _register_file(self, slide: Slide) -> str:
        """Return the key for a file that is not linked yet, and link it to a slide of the project or to a new one."""
        signature = compute_signature(slide)
        key = self._match_pixels(slide, signature)
        if key is not None:
            with _ignore_write_errors():
                self._link_file(slide, key, signature)
            return key
        if self._database.read_only:
            raise WsitxError(f"{slide.path} is not a slide of {self._folder}. Name its project with --project.")
        for other_key in self._find_keys_at_path(slide):
            if self._database.run(f"SELECT 1 FROM slides WHERE key = ? AND {_HAS_USER_DATA}", (other_key,)):
                _log.warning(
                    f"{slide.path} is not the slide that was labelled at that path. Those labels stay in the project, "
                    f"as {slide_code(other_key)}. If it is the same scan, use Relink in the slide table, or `wsitx "
                    "slides relink`."
                )
        with self._database.transaction():
            self._database.write(
                "INSERT OR IGNORE INTO slides (key, path, width, height, origin_x, origin_y) "
                "VALUES (?, '', ?, ?, 0, 0)",
                (slide.file_key, slide.width, slide.height),
            )
            self._link_file(slide, slide.file_key, signature)
            self._update_file_metadata(replace(slide, key=slide.file_key))
        return slide.file_key

    def _match_pixels(self, slide: Slide, signature: PixelSignature) -> str | None:
        """Return the key of a slide with identical pixels, or of one at the same path with mostly the same pixels."""
        # A slide of project format 2 has no row in slide_files until it is opened.
        if self._database.run("SELECT 1 FROM slides WHERE key = ?", (slide.file_key,)):
            return slide.file_key
        query = "SELECT key FROM slide_files JOIN slides ON key = slide WHERE pixel_digest = ?"
        for (key,) in self._database.run(query, (signature.digest,)):
            # Equal samples do not prove that two files are one slide, unless one has replaced the other.
            if signature.covers_overview or not any(path.exists() for path in self.places_of(self.get_record(key))):
                return key
        for key in self._find_keys_at_path(slide):
            frame = self.get_record(key).frame
            has_same_size = (frame.width, frame.height) == (slide.width, slide.height)
            if has_same_size and any(matches_patches(slide, patches) for patches in self._get_patches(key)):
                return key
        return None

    def _find_keys_at_path(self, slide: Slide) -> list[str]:
        rows = self._database.run(
            "SELECT key FROM slides WHERE path = ? OR relative_path = ? ORDER BY number DESC",
            (str(slide.path), self._get_relative_path(slide.path)),
        )
        return [key for (key,) in rows]

    def _get_patches(self, key: str) -> list[bytes]:
        rows = self._database.run("SELECT patches FROM slide_files WHERE slide = ? AND length(patches)", (key,))
        return [patches for (patches,) in rows]

    def _link_file(self, slide: Slide, key: str, signature: PixelSignature) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO slide_files VALUES (?, ?, ?, ?)",
            (slide.file_key, key, signature.digest, signature.patches),
        )

    def _update_file_metadata(self, slide: Slide) -> None:
        """Store where the file now is, and what it now declares."""
        columns = "path, origin_x, origin_y, stage, file_mpp"
        values = (str(slide.path), *slide.origin, json.dumps(slide.stage), slide.file_mpp)
        if self._database.run(f"SELECT {columns} FROM slides WHERE key = ?", (slide.key,)) != [values]:
            with _ignore_write_errors():
                self._database.write(
                    f"UPDATE slides SET ({columns}, relative_path) = (?, ?, ?, ?, ?, ?) WHERE key = ?",
                    (*values, self._get_relative_path(slide.path), slide.key),
                )

    def _get_relative_path(self, path: Path) -> str | None:
        try:
            return Path(os.path.relpath(path, self._folder)).as_posix()
        except ValueError:  # on another drive
            return None


@contextmanager
def _ignore_write_errors() -> Iterator[None]:
    """For bookkeeping that a read-only project can do without."""
    try:
        yield
    except DamagedProjectError:
        raise
    except WsitxError:
        return


def _parse_record(row: tuple[Any, ...]) -> SlideRecord:
    key, path, width, height, mpp, origin_x, origin_y, stage_json = row
    stage_values = json.loads(stage_json)
    stage = Stage(*stage_values) if stage_values else None
    return SlideRecord(key, Path(path), Frame(width, height, mpp, (origin_x, origin_y), stage))


def comparable(first: Slide, others: Iterable[SlideRecord], reopen: Callable[[SlideRecord], Slide]) -> list[Slide]:
    """`first`, and those of the `others` that are at hand, suit models, and whose scale can be matched with it."""
    slides = [first]
    for record in others:
        if (record.frame.mpp is None) != (first.mpp is None):
            _log.warning(f"{record.path.name} is left out, as only one of it and {first.path.name} has a resolution.")
            continue
        try:
            (slide := reopen(record)).step_for(1)
            slides.append(slide)
        except WsitxError as error:
            _log.warning(f"{record.path.name} is left out. {error}")
    return slides
