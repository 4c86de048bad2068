"""The bags that DATA names: slides, folders of tiles, or files of features."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from napari_wsitx import tables
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning.data import check_spellings, images_in, is_more_than_a_tile, table_items
from napari_wsitx.learning.mil.feature_files import SUFFIXES, is_feature_file
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_labels import SlideLabel
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.rasters.opening import is_image
from napari_wsitx.slides.images import IMAGE_SUFFIXES

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bag:
    name: str
    """As tables give it."""
    source: Path | SlideRecord
    label: str | None
    patient: str = ""
    slide: str = ""
    """Splits keep the bags of one patient together, and those of one slide."""

    @cached_property
    def kind(self) -> Literal["features", "slide", "tiles"]:
        if isinstance(self.source, SlideRecord) or is_image(self.source):
            return "slide"
        return "features" if self.source.suffix.lower() in SUFFIXES else "tiles"


def list_bags(data: Project | Path, *, labelled: bool) -> list[Bag]:
    """With `labelled`, a project's or a table's unlabelled bags are left out, and a folder must have none."""
    if isinstance(data, Project):
        bags = [bag for bag in _of_project(data) if bag.label or not labelled]
        if not bags:
            advice = "Set them in the window's table of slides, or with `wsitx labels slides`."
            raise WsitxError(
                f"{data.folder} has no slide labels. {advice}" if labelled else f"{data.folder} has no slides."
            )
    else:
        bags = _drop_unlabelled(_of_path(data), data) if labelled else _of_path(data)
    if labelled and (
        repeated := [str(each) for each, count in Counter(bag.source for bag in bags).items() if count > 1]
    ):
        raise WsitxError(f"{data} lists these more than once: {some(repeated)}. Keep one line for each.")
    check_spellings((bag.label for bag in bags), data.folder if isinstance(data, Project) else data)
    return bags


def _drop_unlabelled(bags: list[Bag], data: Path) -> list[Bag]:
    unlabelled = [bag.name for bag in bags if not bag.label]
    if unlabelled and (data.is_dir() or len(unlabelled) == len(bags)):
        raise WsitxError(
            f"In {data}, these have no label: {some(unlabelled)}. Give a CSV with `path` and `label` for each."
        )
    if unlabelled:
        _log.warning(f"In {data}, {len(unlabelled)} rows have no label, and are left out: {some(unlabelled)}.")
    return [bag for bag in bags if bag.label]


def _of_project(project: Project) -> list[Bag]:
    labels, bags = project.slide_labels.all(), []
    for record in project.slides():
        entry = labels.get(record.key, SlideLabel())
        patient = "" if tables.is_missing(entry.patient, "patient") else entry.patient
        bags.append(Bag(project.path_for_tables(record), record, entry.label or None, patient))
    return bags


def _of_path(data: Path) -> list[Bag]:
    if not data.exists():
        raise WsitxError(f"{data} does not exist. Check the path.")
    if data.suffix.lower() in tables.SUFFIXES:
        bags = [Bag(item.name, item.file, item.label, *item.groups[:2]) for item in table_items(data)]
        tile_bags = {bag: Path(str(bag.source)) for bag in bags if bag.kind == "tiles"}
        # An empty directory is a bag of no tiles, as extraction tools leave for a slide with no tissue.
        invalid_bags = [bag for bag, path in tile_bags.items() if not path.is_dir()]
        if not any(images_in(path) for path in tile_bags.values() if path.is_dir()):
            invalid_bags = list(tile_bags)
        if invalid_bags:
            raise WsitxError(
                f"In {data}, these are no slide, folder of tiles or file of features ({', '.join(SUFFIXES)}): "
                f"{some([bag.name for bag in invalid_bags])}."
            )
    elif _is_bag(data):
        bags = [Bag(str(data), data, None)]
    else:
        found = ((path, path.relative_to(data)) for path in _bags_in(data))
        bags = [Bag(name.as_posix(), path, name.parts[0] if len(name.parts) > 1 else None) for path, name in found]
        bags = _drop_duplicate_containers(bags)
    if not bags:
        raise WsitxError(f"{data} holds no slides, folders of tiles, or files of features ({', '.join(SUFFIXES)}).")
    return bags


def _drop_duplicate_containers(bags: list[Bag]) -> list[Bag]:
    """Keep one container of each slide's features. CLAM writes both an `.h5` and a `.pt`, which would count twice."""
    paths = {bag: Path(bag.name) for bag in bags if bag.kind == "features"}
    stored = {(bag.label, path.stem, path.suffix.lower()) for bag, path in paths.items()}

    def is_duplicate(bag: Bag) -> bool:
        preferred_suffixes = SUFFIXES[: SUFFIXES.index(paths[bag].suffix.lower())]
        return any((bag.label, paths[bag].stem, suffix) in stored for suffix in preferred_suffixes)

    if duplicates := [bag.name for bag in paths if is_duplicate(bag)]:
        _log.warning(f"These share their name with another feature file, and are skipped: {some(duplicates)}.")
    return [bag for bag in bags if bag not in paths or not is_duplicate(bag)]


def _bags_in(folder: Path) -> list[Path]:
    return [bag for entry in sorted(folder.glob("[!.]*")) for bag in ([entry] if _is_bag(entry) else _bags_in(entry))]


def _is_bag(path: Path) -> bool:
    if path.is_dir() and not is_image(path):
        entries = [each for each in path.glob("[!.]*") if each.is_dir() or is_image(each) or is_feature_file(each)]
        return (
            bool(entries)
            and all(each.suffix.lower() in IMAGE_SUFFIXES for each in entries)
            and not is_more_than_a_tile(max(entries))
        )
    return is_feature_file(path) or (is_image(path) and is_more_than_a_tile(path))
