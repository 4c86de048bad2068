"""Labelled slides, cut into files that any training code reads."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import DamagedPixelsError, WsitxError
from napari_wsitx.frame import Window
from napari_wsitx.labels.annotation import Annotation, geometries
from napari_wsitx.labels.exchange.class_table import FILE_NAME, write_class_table
from napari_wsitx.labels.raster import LabelIndex, burn_touched, render
from napari_wsitx.learning.data import TRAINING_SET_MANIFEST
from napari_wsitx.learning.slide_tiles import label_tiles
from napari_wsitx.outputs import GENERATOR, check_replaceable, is_ours, is_system_file, staged, write_csv
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.slides.grid import DEFAULT_MPP, TileGrid
from napari_wsitx.slides.slide import Slide, checked_mpp, shared_mpp

_log = logging.getLogger(__name__)
_PAIR_SIZE = 512
_LARGEST = 8192
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def export_training_set(
    project: Project | StrPath | None,
    out: StrPath,
    *,
    slides: Sequence[Slide | StrPath] | None = None,
    masks: bool = False,
    tile_size: int | None = None,
    tile_mpp: float = DEFAULT_MPP,
    progress: Progress = unwatched,
) -> int:
    """Write tiles in class folders, or with `masks` pairs in `images/` and `masks/`. Returns how many tiles."""
    project, out = as_project(project), Path(out)
    chosen = project.chosen_slides(slides)
    size = tile_size or (_PAIR_SIZE if masks else min(map(project.tile_size, chosen)))
    if not 0 < size <= _LARGEST:
        raise WsitxError(f"{size} is no tile size. Give 1 to {_LARGEST} pixels.")
    mpp = shared_mpp(chosen, checked_mpp(tile_mpp))
    check_replaceable(out, _holds_only_our_files, inputs=[project.folder, *(slide.path for slide in chosen)])
    names = {name for slide in chosen for name in project.labels(slide).class_names()}
    classes = [each for each in project.classes.all() if each.name in names]
    titles = _file_names([project.title_of(slide, stem=True) for slide in chosen])
    rows: list[tuple[object, ...]] = []
    with staged(out) as partial:
        for slide, title in zip(chosen, titles, strict=True):
            grid = TileGrid.over(slide.frame, size * slide.step_for(tile_mpp, any_kind=True), size)
            labels = project.labels(slide).training_labels()
            writer = _Writer(partial, slide, title, grid, progress)
            rows += writer.pairs(labels) if masks else writer.tiles(labels, classes)
        if not rows:
            raise WsitxError(f"No tile of {size} px is labelled. Label more, or choose a smaller tile size.")
        write_csv(
            partial / "tiles.csv",
            ["path", "mask" if masks else "label", "slide", "region", "left", "top", "side"],
            rows,
        )
        write_class_table(partial / FILE_NAME, classes)
        about = {"generator": GENERATOR, "tile_size": size, "mpp": mpp, "files": len(rows) * (1 + masks) + 3}
        (partial / TRAINING_SET_MANIFEST).write_text(json.dumps(about, indent=2))
    return len(rows)


class _Writer:
    def __init__(self, folder: Path, slide: Slide, title: str, grid: TileGrid, progress: Progress) -> None:
        self._folder, self._slide, self._title, self._grid, self._progress = folder, slide, title, grid, progress

    def tiles(self, labels: Sequence[Annotation], classes: Sequence[TissueClass]) -> Iterator[tuple[object, ...]]:
        found, names = label_tiles(labels, self._grid), {each.value: each.name for each in classes}
        folders = dict(zip(names, _file_names(list(names.values())), strict=True))
        for cell, window, name in self._each(found.values > 0):
            value = found.values[cell]
            if self._save_pixels(path := f"{folders[value]}/{name}", window):
                yield path, names[value], self._title, f"{self._title}-{found.regions[cell]}", *self._place(window)

    def pairs(self, labels: Sequence[Annotation]) -> Iterator[tuple[object, ...]]:
        index = LabelIndex(labels)
        reached = burn_touched(geometries(index.labels), [1] * len(index.labels), self._grid.window())
        for _, window, name in self._each(reached > 0):
            mask = render(index.near(window), window)
            if mask.any() and self._save_pixels(f"images/{name}", window):
                self._save(f"masks/{name}", mask.astype(np.min_scalar_type(mask.max())))
                yield f"images/{name}", f"masks/{name}", self._title, "", *self._place(window)

    def _each(self, wanted: np.ndarray) -> Iterator[tuple[tuple[int, int], Window, str]]:
        cells = np.argwhere(wanted).tolist()
        for number, (row, column) in enumerate(cells):
            self._progress(f"Cutting {self._slide.path.name}", number, len(cells))
            window = self._grid.tile(row, column)
            yield (row, column), window, f"{self._title}_x{window.x:.0f}_y{window.y:.0f}.png"

    def _place(self, window: Window) -> tuple[int, int, int]:
        return round(window.x), round(window.y), self._grid.side

    def _save_pixels(self, name: str, window: Window) -> bool:
        try:
            self._save(name, self._slide.read(window))
        except DamagedPixelsError as error:
            _log.warning(f"{error} That tile is left out.")
            return False
        return True

    def _save(self, name: str, pixels: np.ndarray) -> None:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, compress_level=1)


def _file_names(names: Sequence[str]) -> list[str]:
    """Safe on every system, and distinct even where letter case does not count."""
    taken: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^\w\- ]", "_", name).encode()[:120].decode(errors="ignore").strip()
        plain = f"_{plain}" if not plain or _WINDOWS_DEVICES.fullmatch(plain) else plain
        unique = next(
            each for n in range(len(names) + 1) if (each := f"{plain}-{n + 1}" if n else plain).casefold() not in taken
        )
        taken[unique.casefold()] = unique
    return list(taken.values())


def _holds_only_our_files(folder: Path) -> bool:
    """An earlier training set is replaced whole, so not once someone has worked in it."""
    if not is_ours(about := folder / TRAINING_SET_MANIFEST):
        return False
    files = [file for file in folder.rglob("[!.]*") if file.is_file()]
    times = [file.stat().st_mtime for file in files if not is_system_file(file)]
    return len(times) == json.loads(about.read_bytes())["files"] and max(times) <= about.stat().st_mtime
