"""Features of image files, kept in the project's cache."""

import hashlib
import json
import os
import re
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.outputs import staged
from napari_wsitx.project.cache_space import IMAGE_FILES, explain_unwritable, remove_abandoned_files

_FILE_NAME = re.compile(r"[0-9a-f]{32}\.npz")


class FileCache:
    """Each run adds files of its own, so none disturbs another. An image is known by its path, size and time."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        self._folder = folder / IMAGE_FILES / digest_of(json.dumps(recipe, sort_keys=True).encode())

    @staticmethod
    def keys(files: Sequence[Path]) -> np.ndarray:
        stamps = (
            (str(file.resolve()), (status := file.stat()).st_size, status.st_mtime_ns, status.st_ino) for file in files
        )
        return np.array([hashlib.sha256(repr(stamp).encode()).hexdigest()[:24] for stamp in stamps], "S24")

    def fill(self, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Copy what is stored into `rows`, and return which those are. Of a repeated key, only the first is filled."""
        remove_abandoned_files(self._folder)
        with suppress(OSError):
            os.utime(self._folder)  # marks it as used
        distinct, first = np.unique(keys, return_index=True)
        found = np.zeros(len(keys), bool)
        for path in self._folder.glob("*.npz"):
            if not _FILE_NAME.fullmatch(path.name):
                continue
            try:
                with path.open("rb") as stream, np.load(stream) as stored:
                    stored_keys = stored["keys"]
                    places = distinct.searchsorted(stored_keys).clip(max=len(distinct) - 1)
                    if (hits := distinct[places] == stored_keys).any():
                        rows[first[places[hits]]] = stored["rows"][hits]
                        found[first[places[hits]]] = True
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # damaged, so computed again
                with suppress(OSError):
                    path.unlink()
        return found

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        if not len(keys):
            return
        try:
            with staged(self._folder / f"{uuid.uuid4().hex}.npz") as partial, partial.open("wb") as stream:
                np.savez(stream, keys=keys, rows=rows)
        except WsitxError as error:
            if isinstance(error.__cause__, OSError):
                raise explain_unwritable(self._folder, error.__cause__) from error
            raise
