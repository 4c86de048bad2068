"""Labelled tiles from a folder of class folders, or a CSV."""

import logging
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_wsitx.classes import default_color
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.learning.data import GROUP_COLUMNS, Item
from napari_wsitx.learning.image_tiles import encode_files, usual_side
from napari_wsitx.learning.tile_set import VARIED_TILES, TileSet, require_two_classes
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress
from napari_wsitx.project.file_decisions import FileDecisions
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import checked_mpp

_log = logging.getLogger(__name__)


class FileSource:
    """Image files, encoded once. Their labels may then change."""

    def __init__(
        self,
        project: Project,
        data: Path,
        items: Sequence[Item],
        tile_size: int,
        mpp: float | None,
        runtime: Runtime,
        progress: Progress,
    ) -> None:
        self.data, self.items = data, items
        files = [item.file for item in items]
        self._side = usual_side(files)
        self._mpp = None if mpp is None else checked_mpp(mpp) * self._side / tile_size
        self._encoder: Encoder = load_encoder(runtime, tile_size, progress)
        side = None if mpp is None else self._side
        self.features = encode_files(project, files, self._encoder, side, progress)
        # Chosen by name, so that other tables of the same files find the sample cached.
        sample = np.argsort([zlib.crc32(file.name.encode(errors="replace")) for file in files], kind="stable")[
            :VARIED_TILES
        ]
        varied = encode_files(
            project, [files[index] for index in sample], self._encoder.varying(), side, progress, quiet=True
        )
        self._nuisance = varied.astype(np.float32) - self.features[sample]

    def tiles(self, labels: Sequence[str | None] | None = None, confirmed: Sequence[bool] | None = None) -> TileSet:
        """Those that have a label: the data's own, or the one in `labels`."""
        labels = [item.label for item in self.items] if labels is None else labels
        rows = [index for index, label in enumerate(labels) if label is not None]
        items = [self.items[index] for index in rows]
        classes = sorted({label for label in labels if label is not None})
        require_two_classes(classes, self.data)
        depths = [depth for depth in range(len(GROUP_COLUMNS)) if any(item.groups[depth] for item in items)]
        return TileSet(
            source=self.data.resolve().name,
            encoder=self._encoder,
            mpp=self._mpp,
            source_pixels=self._side,
            classes=classes,
            colors=[default_color(index) for index in range(len(classes))],
            features=self.features if len(rows) == len(self.items) else self.features[rows],
            labels=np.searchsorted(classes, [str(labels[index]) for index in rows]),
            places=items,
            groupings=[_numbered([_get_group_key(item, depth) for item in items]) for depth in depths],
            regions=_numbered([item.groups if item.groups[-1] else index for index, item in enumerate(items)]),
            nuisance=self._nuisance,
            from_model=np.zeros(len(rows), bool),
            confirmed=np.zeros(len(rows), bool) if confirmed is None else np.array(confirmed)[rows],
        )


def decisions_on(items: Sequence[Item], made: FileDecisions) -> list[Decision | None]:
    """A decision lapses if the data set has since been given another label for that file."""
    decisions = made.in_effect()
    return [
        each if (each := decisions.get(item.name)) and item.label in (each.given, each.chosen) else None
        for item in items
    ]


def corrected(items: Sequence[Item], decisions: Sequence[Decision | None]) -> list[tuple[Item, bool]]:
    """Less those that were excluded. Each comes with whether a reviewer has decided on it."""
    return [
        (replace(item, label=each.chosen) if each else item, each is not None)
        for item, each in zip(items, decisions, strict=True)
        if not each or each.action != "exclude"
    ]


def check_labelled(items: Sequence[Item], data: Path) -> None:
    """Report unlabelled items, which a table may have beside labelled ones, and repeated items."""
    unlabelled = [item.name for item in items if item.label is None]
    if unlabelled and data.is_dir():
        raise WsitxError(
            f"In {data}, these have no class: {some(unlabelled)}. Put each image in a folder named for its class."
        )
    if unlabelled and len(unlabelled) == len(items):
        raise WsitxError(f"In {data}, these have no class: {some(unlabelled)}. Give them one in a `label` column.")
    if unlabelled:
        _log.warning(f"In {data}, {len(unlabelled)} rows have no label, and are left out: {some(unlabelled)}.")
    if repeated := [name for name, count in Counter(item.name for item in items).items() if count > 1]:
        _log.warning(f"{data} lists these more than once, and each line counts: {some(repeated)}.")


def _get_group_key(item: Item, depth: int) -> object:
    """Return the key of the item's group at `depth`. Without an identifier there, the next finer one applies."""
    for end in range(depth + 1, len(GROUP_COLUMNS) + 1):
        if any(item.groups[:end]):
            return item.groups[:end]
    return item.name


def _numbered(keys: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
