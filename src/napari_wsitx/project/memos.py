"""Small results about a slide, kept in its cache for the project's table."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_wsitx.errors import WsitxError
from napari_wsitx.outputs import staged


class Memos:
    """Each is stored with a stamp of what it rests on, and is forgotten when that has changed."""

    def __init__(self, cache_folder: Path, slide_key: str) -> None:
        self._folder = cache_folder / slide_key

    def read(self, name: str, stamp: object) -> Any:
        with suppress(OSError, ValueError, TypeError):
            stored_stamp, value = json.loads((self._folder / f"{name}.json").read_bytes())
            return value if stored_stamp == repr(stamp) else None
        return None

    def write(self, name: str, stamp: object, value: object) -> None:
        with suppress(WsitxError), staged(self._folder / f"{name}.json") as partial:  # a read-only project does without
            partial.write_text(json.dumps([repr(stamp), value]))
