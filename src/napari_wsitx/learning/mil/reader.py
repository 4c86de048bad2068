"""The features of bags, one bag at a time."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from napari_wsitx.analysis.jobs import encoding_job
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.learning.data import images_in
from napari_wsitx.learning.image_tiles import encode_files, usual_side
from napari_wsitx.learning.mil.bags import Bag
from napari_wsitx.learning.mil.feature_files import count_tiles, read_features
from napari_wsitx.learning.sources import Reading
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.project.trained import SlideModel
from napari_wsitx.slides.grid import DEFAULT_MPP, DEFAULT_TILE_SIZE, TileGrid
from napari_wsitx.slides.slide import Slide, checked_mpp, shared_mpp

_log = logging.getLogger(__name__)
_FILES_AT_ONCE = 50_000  # each look into the cache of image files goes through all of it


class BagReader:
    """With a `model`, bags are cut and encoded as its own were."""

    def __init__(
        self,
        project: Project,
        bags: Sequence[Bag],
        reading: Reading,
        model: SlideModel | None,
        tile_size: int | None = None,
    ) -> None:
        self._project, self._reading, self._card = project, reading, model.card if model else None
        self._width = model.network.features if model else None
        self.encoder: Encoder | None = None
        self.mpp: float | None = None
        self.source_pixels: float = 1
        self.keys: dict[Bag, str] = {}
        """Of the slides that have been opened."""
        if len(kinds := {bag.kind for bag in bags}) > 1 and ("features" in kinds or not model):
            raise WsitxError(f"These bags are a mix of {' and '.join(sorted(kinds))}. Give one kind.")
        if kinds == {"features"}:
            if model and model.card.encoder:
                raise WsitxError("This slide model looks at pixels, with its own encoder. Give it slides or tiles.")
            if reading.mpp is not None:
                _log.warning("The bags are already features, so --mpp has no effect.")
        elif model:
            self.encoder = model.encoder(reading.runtime, reading.progress)
            self.source_pixels = model.card.side_on_images(reading.mpp) if "tiles" in kinds else 1
        else:
            self._choose_scale(bags, tile_size or DEFAULT_TILE_SIZE)
            self.encoder = load_encoder(reading.runtime, tile_size or DEFAULT_TILE_SIZE, reading.progress)

    def drop_empty(self, bags: Sequence[Bag]) -> list[Bag]:
        """Return the bags that have tiles, and report the others. Raise if there are none."""
        empty_bags = []
        for index, bag in enumerate(bags):
            self._reading.progress("Checking bags", index, len(bags))
            if not self._has_tiles(bag):
                empty_bags.append(bag)
        names = some([bag.name for bag in empty_bags])
        if len(empty_bags) == len(bags):
            raise WsitxError(
                f"No bag has tiles or tissue: {names}. Extract features again, or correct the tissue mask."
            )
        if empty_bags:
            _log.warning(f"{len(empty_bags)} of {len(bags)} bags have no tiles or tissue, and are skipped: {names}.")
        excluded_bags = set(empty_bags)
        return [bag for bag in bags if bag not in excluded_bags]

    def each(self, bags: Sequence[Bag]) -> Iterator[np.ndarray]:
        for kind, run in groupby(bags, lambda bag: bag.kind):
            if kind == "tiles":
                yield from self._of_folders([images_in(Path(str(bag.source))) for bag in run])
            else:
                yield from map(self._of_slide if kind == "slide" else self._of_file, run)

    def slide_of(self, bag: Bag) -> Slide:
        known = self._project.reopen(bag.source) if isinstance(bag.source, SlideRecord) else bag.source
        self.keys[bag] = (slide := self._project.add(known, self._reading.mpp)).key
        return slide

    def _has_tiles(self, bag: Bag) -> bool:
        if bag.kind == "features":
            return count_tiles(Path(str(bag.source))) > 0
        if bag.kind == "tiles":
            return bool(images_in(Path(str(bag.source))))
        slide = self.slide_of(bag)
        return bool(analysed_tissue(self._project, slide, self._reading.progress).tiles(self._get_grid(slide)).any())

    def _get_grid(self, slide: Slide) -> TileGrid:
        assert self.encoder
        return self._card.grid(slide) if self._card else default_grid(slide, self.encoder.size)

    def _choose_scale(self, bags: Sequence[Bag], size: int) -> None:
        """It refuses a slide that does not suit before the long work."""
        if bags[0].kind == "tiles":
            self.source_pixels = usual_side([file for bag in bags for file in images_in(Path(str(bag.source)))[:1]])
            self.mpp = self._reading.mpp and checked_mpp(self._reading.mpp) * self.source_pixels / size
            return
        by_scale = {}
        for number, bag in enumerate(bags):
            self._reading.progress("Opening slides", number, len(bags))
            slide = self.slide_of(bag)
            self.source_pixels, by_scale[slide.mpp is None] = default_grid(slide, size).side, slide
        self.mpp = shared_mpp(list(by_scale.values()), DEFAULT_MPP)

    def _of_file(self, bag: Bag) -> np.ndarray:
        rows = read_features(Path(str(bag.source)))
        self._width = self._width or rows.shape[1]
        if rows.shape[1] != self._width:
            expected = "the model takes" if self._card else "other bags have"
            raise WsitxError(
                f"{bag.source} has {rows.shape[1]} features, and {expected} {self._width}. Use one encoder."
            )
        return rows

    def _of_slide(self, bag: Bag) -> np.ndarray:
        assert self.encoder
        slide, progress = self.slide_of(bag), self._reading.progress
        grid = self._get_grid(slide)
        job = encoding_job(self._project.cache_folder, slide, grid, self.encoder)
        rows = job.gather(
            analysed_tissue(self._project, slide, progress).tiles(grid), self.encoder.feature_count, progress
        )
        if not (is_read := ~np.isnan(rows[:, 0])).any():
            raise WsitxError(f"No tissue tile of {slide.path.name} can be decoded. Copy it again, or leave it out.")
        return rows if is_read.all() else rows[is_read]

    def _of_folders(self, folders: list[list[Path]]) -> Iterator[np.ndarray]:
        assert self.encoder
        side, ends = self._reading.mpp and self.source_pixels, np.cumsum([len(files) for files in folders])
        for _, numbers in groupby(range(len(folders)), lambda number: ends[number] // _FILES_AT_ONCE):
            group = [folders[number] for number in numbers]
            files = [file for own in group for file in own]
            rows = encode_files(self._project, files, self.encoder, side, self._reading.progress)
            yield from np.split(rows, np.cumsum([len(own) for own in group])[:-1])
