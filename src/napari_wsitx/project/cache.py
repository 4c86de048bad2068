"""Per-tile results in zarr, named by all that made them. Deleting them loses only time."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd
from zarr.codecs import BytesCodec, ZstdCodec

from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.leases import create_lease_name
from napari_wsitx.project.cache_space import ARRAY_NAME, explain_unwritable, remove_abandoned_files
from napari_wsitx.scratch import SCRATCH_PREFIX
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.slide import Slide

_CACHE_VERSION = 2  # raise it when the same recipe comes to mean other numbers
_TALLY = "tally"  # a row, a column and a count of tiles for each write
_CODEC = Zstd(level=1, checksum=True)
_BLOCK_NAME = re.compile(r"(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.0")

BlockIndex = tuple[int, int]


class TileCache:
    """A row of numbers for each tile of a grid, in square blocks of tiles; NaN until computed.

    A block is one file, replaced in one step, so a stopped or concurrent job leaves no half result.
    Blocks are read and written directly, as zarr's own way takes ten times as long.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        array = zarr.open_array(path, mode="r")
        self.recipe: dict[str, Any] = dict(array.attrs)
        self.grid = TileGrid(**self.recipe["grid"])
        self.block, _, self.width = array.chunks
        self.dtype = array.dtype

    @classmethod
    def open(
        cls,
        folder: Path,
        kind: str,
        recipe: Mapping[str, Any],
        grid: TileGrid,
        block: int,
        width: int,
        dtype: str,
    ) -> "TileCache":
        recipe = {**recipe, "grid": asdict(grid), "layout": (_CACHE_VERSION, block, width, dtype)}
        digest = digest_of(json.dumps(recipe, sort_keys=True).encode())
        path = folder / f"{kind}-{digest}.zarr"
        remove_abandoned_files(folder)
        if (cache := cls._if_sound(path)) is not None:
            remove_abandoned_files(path)
            with suppress(OSError):
                os.utime(path)  # marks it as the last one used
            return cache
        # It appears in one step, as a job in another process may be opening it too.
        scratch = folder / create_lease_name(SCRATCH_PREFIX)
        try:
            zarr.create_array(
                scratch,
                shape=(-(-grid.rows // block) * block, -(-grid.columns // block) * block, width),
                chunks=(block, block, width),
                dtype=dtype,
                fill_value=np.nan,
                serializer=BytesCodec(endian=sys.byteorder),
                compressors=ZstdCodec(level=_CODEC.level, checksum=True),
                chunk_key_encoding={"name": "v2", "separator": "."},
                attributes=recipe,
            )
            if path.exists() and cls._if_sound(path) is None:
                shutil.rmtree(path)
            scratch.rename(path)
        except OSError as error:
            shutil.rmtree(scratch, ignore_errors=True)
            if cls._if_sound(path) is None:
                raise explain_unwritable(path, error) from error
        return cls(path)

    @classmethod
    def open_for_slide(
        cls,
        cache_directory: Path,
        slide: Slide,
        kind: str,
        recipe: Mapping[str, Any],
        grid: TileGrid,
        block: int,
        width: int,
        dtype: str,
    ) -> "TileCache":
        """Like `open`, for results that hold only for the present content of the slide's file."""
        slide_recipe = {**recipe, "fingerprint": slide.get_fingerprint()}
        return cls.open(cache_directory / slide.key, kind, slide_recipe, grid, block, width, dtype)

    @classmethod
    def all_in(cls, cache_directory: Path, slide: Slide, kind: str) -> "Iterator[TileCache]":
        """Yield the results for the present content of the slide's file. The last one used comes first."""
        folder = cache_directory / slide.key
        paths = [path for path in folder.glob(f"{kind}-*.zarr") if ARRAY_NAME.fullmatch(path.name)]
        paths.sort(key=lambda path: -path.stat().st_mtime)
        return (
            each
            for each in map(cls._if_sound, paths)
            if each
            and each.recipe["layout"][0] == _CACHE_VERSION
            and each.recipe.get("fingerprint") == slide.get_fingerprint()
        )

    @classmethod
    def last_used(
        cls, cache_directory: Path, slide: Slide, kind: str, grid: TileGrid, encoder: str
    ) -> "TileCache | None":
        """The results that were last in use on this grid, for showing while their model is still loading."""
        wanted = grid, Path(encoder).name
        return next(
            (
                each
                for each in cls.all_in(cache_directory, slide, kind)
                if (each.grid, each.recipe.get("encoder")) == wanted
            ),
            None,
        )

    @classmethod
    def _if_sound(cls, path: Path) -> "TileCache | None":
        try:
            return cls(path)
        except (OSError, ValueError, KeyError, TypeError):  # absent or damaged
            return None

    def tile_count(self) -> int:
        """How many tiles have results, with no block read."""
        try:
            tally = np.fromfile(self.path / _TALLY, "<u4")
        except OSError:
            return 0
        counts = {(row, column): count for row, column, count in tally[: len(tally) // 3 * 3].reshape(-1, 3).tolist()}
        return sum(counts.get(index, 0) for index in self.stored_blocks())

    def stored_blocks(self) -> list[BlockIndex]:
        """Return the indices of the blocks on disk. Any other files, such as `._0.0.0`, are ignored."""
        matches = (_BLOCK_NAME.fullmatch(path.name) for path in self.path.glob("*.0"))
        indices = [(int(match[1]), int(match[2])) for match in matches if match]
        return [
            (row, column)
            for row, column in indices
            if row * self.block < self.grid.rows and column * self.block < self.grid.columns
        ]

    def stamp(self) -> tuple[int, int]:
        """Changes when results are added."""
        times = [self._file(index).stat().st_mtime_ns for index in self.stored_blocks()]
        return len(times), max(times, default=0)

    def read(self, index: BlockIndex) -> np.ndarray:
        """(block, block, width)."""
        shape = self.block, self.block, self.width
        try:
            return np.frombuffer(_CODEC.decode(self._file(index).read_bytes()), self.dtype).reshape(shape).copy()
        except (OSError, ValueError, RuntimeError):  # a damaged block is computed again
            return np.full(shape, np.nan, self.dtype)

    def write(self, index: BlockIndex, values: np.ndarray) -> None:
        scratch = self.path / create_lease_name(SCRATCH_PREFIX)
        try:
            scratch.write_bytes(_CODEC.encode(np.ascontiguousarray(values, self.dtype)))
            scratch.replace(self._file(index))
            with (self.path / _TALLY).open("ab") as tally:
                tally.write(np.array([*index, np.isfinite(values[..., 0]).sum()], "<u4").tobytes())
        except OSError as error:
            with suppress(OSError):
                scratch.unlink()
            raise (explain_unwritable(self.path, error) if self.path.exists() else self.cleared()) from error

    def cleared(self) -> WsitxError:
        return WsitxError(f"The results in {self.path} were cleared while they were in use. Run this again.")

    def _file(self, index: BlockIndex) -> Path:
        return self.path / "{}.{}.0".format(*index)
