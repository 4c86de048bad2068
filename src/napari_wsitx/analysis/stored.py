"""A folder that `analyze` wrote, read back. That needs no model, no cache and no torch."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_wsitx import tables
from napari_wsitx.analysis.maps import MapSpec, display_pyramid
from napari_wsitx.analysis.masked_map import MaskedMap
from napari_wsitx.analysis.regions import Region
from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.lazy_array import LazyArray
from napari_wsitx.outputs import is_ours
from napari_wsitx.slides.tissue import TissueMask

RUN, MAPS = "run.json", "maps.ome.zarr"
_FILES = (MAPS, "tiles.csv", "rois.geojson", "rois.csv", "overview.png")
_TILE_LEVEL_MAPS = ("class", "aleatoric", "epistemic", "evidence", "certainty")


def earlier_run(folder: Path) -> dict[str, Any]:
    with suppress(ValueError):
        return json.loads((folder / RUN).read_bytes()) if is_ours(folder / RUN) else {}
    return {}


def finished_run(folder: Path) -> dict[str, Any]:
    """Empty unless all of its files are there."""
    run = earlier_run(folder)
    return run if "slide" in run and all((folder / name).exists() for name in (*_FILES, *run.get("extras", ()))) else {}


def list_result_files(folder: Path) -> list[Path]:
    """Return the paths that another run into `folder` replaces. Any other files there stay."""
    return [folder / name for name in (RUN, *_FILES, *earlier_run(folder).get("extras", ()))]


def result_folders(path: Path) -> list[Path]:
    """The folder that `path` is or lies in, or those that it holds."""
    if own := [each for each in (path, *[path.parent] * (path.name in (RUN, MAPS))) if is_ours(each / RUN)]:
        return own
    folders_by_recipe: dict[object, Path] = {}
    # A sync client names its copy of a folder by adding to the original's name.
    for file in sorted(path.glob(f"[!.]*/{RUN}"), key=lambda file: len(file.parent.name)):
        if is_ours(file):
            run = earlier_run(file.parent)
            folders_by_recipe.setdefault(run.get("recipe", file), file.parent)
    return sorted(folders_by_recipe.values())


class StoredMap:
    """It shows and exports as a `TileMap` does."""

    version = 0

    def __init__(self, group: zarr.Group, name: str, mpp: float | None, tile_side: float) -> None:
        about: Any = dict(group.attrs)
        datasets = about["multiscales"][0]["datasets"]
        self._arrays: list[Any] = [group[each["path"]] for each in datasets]
        height, width = self._arrays[0].shape
        pixel_size = datasets[0]["coordinateTransformations"][0]["scale"][0]
        self.extent = Window(0, 0, width, height, round(pixel_size / (mpp or 1), 9))
        classes = None
        if legend := about.get("image-label"):
            pairs = zip(legend["properties"], legend["colors"], strict=True)
            classes = tuple(
                TissueClass(own["label-value"], own["name"], tuple(color["rgba"][:3])) for own, color in pairs
            )
        cell_count = 1 if name in _TILE_LEVEL_MAPS else max(round(tile_side / self.extent.step), 1)
        self.spec = MapSpec(name, cell_count, np.asarray, classes, model="results")
        self.dtype, self._empty = self._arrays[0].dtype, 0 if classes else np.nan
        self.windows = display_pyramid(self.extent)
        self.levels = [
            LazyArray(window, partial(self._cells, number), self.dtype) for number, window in enumerate(self.windows)
        ]

    def read(self, window: Window) -> np.ndarray:
        return self._cells(round(np.log2(window.step / self.extent.step)), window)

    def _cells(self, number: int, window: Window) -> np.ndarray:
        stored = min(number, len(self._arrays) - 1)
        by, cells = 2 ** (number - stored), np.full(window.shape, self._empty, self.dtype)
        top, left = (round(edge / window.step) * by for edge in (window.y, window.x))
        found = self._arrays[stored][top : top + window.height * by : by, left : left + window.width * by : by]
        cells[: found.shape[0], : found.shape[1]] = found
        return cells


class StoredResults:
    def __init__(self, folder: Path) -> None:
        self.folder, self.run = folder, finished_run(folder)
        if not self.run:
            raise WsitxError(f"The results in {folder} are not whole. Copy them again, or run `wsitx analyze` again.")
        self.slide_key: str = self.run["slide"]["key"]

    @property
    def score(self) -> tuple[list[str], list[float]] | None:
        """A slide model's classes and probabilities."""
        verdict = self.run.get("slide_model")
        return (list(verdict["probabilities"]), list(verdict["probabilities"].values())) if verdict else None

    def read(self) -> tuple[list[MaskedMap], list[Region]]:
        """Return the maps, restricted to the tissue mask that was stored with them, and the regions."""
        try:
            group: Any = zarr.open_group(self.folder / MAPS, mode="r")
            mpp, side = self.run["slide"]["mpp"], self.run["tiles"]["size"]
            tissue_map, *stored_maps = (StoredMap(group[name], name, mpp, side) for name in group.attrs["maps"])
            tissue = TissueMask(tissue_map.extent, tissue_map.read(tissue_map.extent) != 0)
            frame = Frame(self.run["slide"]["width"], self.run["slide"]["height"])
            maps = [MaskedMap(stored_map, tissue, frame) for stored_map in stored_maps]
            table = tables.read_table(self.folder / "rois.csv", required=[["rank"]])
            return maps, [_region(row.cells) for row in table.rows]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise WsitxError(f"The results in {self.folder} are damaged ({error}). Copy them again.") from error


def _region(row: dict[str, str]) -> Region:
    x, y, width, height = (float(row[name]) for name in ("x", "y", "width", "height"))
    return Region(int(row["rank"]), (x, y, x + width, y + height), float(row["score"]), row["reason"])
