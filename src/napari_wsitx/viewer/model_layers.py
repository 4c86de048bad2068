"""Running models on the open slide, into layers that fill in.

The modules that load torch are imported inside the tasks, as that takes seconds.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_wsitx.analysis import views
from napari_wsitx.analysis.accept import accept_mask
from napari_wsitx.analysis.job import TileJob, stored_blocks
from napari_wsitx.analysis.maps import MapSpec, TileMap
from napari_wsitx.analysis.masked_map import MaskedMap
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.progress import Progress
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.cards import Card, Kind
from napari_wsitx.viewer.map_layer import MapLayer
from napari_wsitx.viewer.styles import STYLES, Style

if TYPE_CHECKING:
    from napari_wsitx.models.encoder import Encoder
    from napari_wsitx.project.trained import Classifier, Segmenter
    from napari_wsitx.viewer.session import Session

ATTENTION, CLASSES, RELEVANCY, MASK = "Attention", "Classes", "Relevancy", "Mask"
_USUAL_HEADS = 6
GROUP_OF: dict[Kind, str] = {"classifier": CLASSES, "segmenter": MASK}


@dataclass(frozen=True)
class _Work:
    job: TileJob
    maps: Sequence[tuple[MapSpec, Style]]


class ModelLayers:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._project, self._slide, self._tasks = session.project, session.slide, session.tasks
        self._stack = session.stack
        self.head: int | None = None
        self.heads = _USUAL_HEADS
        self.share = 1.0
        """Of each tile's attention, that shows."""
        self.chosen: dict[Kind, tuple[Path, Card]] = {}
        """The models in use: at first, those that last finished or were selected, here or on a slide opened along."""
        together = session.workspace.opened_together
        study = together if self._slide.key in together else [self._slide.key]
        for kind in GROUP_OF:
            if model := self._project.model_selection.find_model_in_use(kind, self._slide.key, study):
                self.chosen[kind] = model

    def is_on(self, group: str) -> bool:
        return group in self._stack.groups or group in self._tasks.running

    @property
    def has_mask(self) -> bool:
        """Its layer may have been deleted, and its confidence not."""
        return any(each.map.spec.classes for each in self._stack.groups.get(MASK, ()))

    def hide(self, group: str) -> None:
        self._tasks.cancel(group)
        self._stack.remove(group)

    def card(self, kind: Kind) -> Card | None:
        return self._renamed(*self.chosen[kind]) if kind in self.chosen else None

    def use(self, folder: Path, card: Card) -> None:
        """Switch to another model, and show what it says."""
        if card.kind not in GROUP_OF:
            raise WsitxError(f"{folder} is neither a classifier nor a segmenter. Choose one of those.")
        card.grid(self._slide)  # refuse at once a slide that it does not suit
        if card.kind not in self.chosen or self.chosen[card.kind][0] != folder:
            with suppress(WsitxError):  # in a read-only project, the selection lasts until the slide is closed
                self._project.model_selection.select(card.kind, self._slide.key, folder)
        self.chosen[card.kind] = folder, card
        if card.kind == "classifier":
            self.hide(RELEVANCY)  # it explained the other model
            self.show_classes()
        else:
            self.show_mask()

    def follow_classes(self) -> None:
        """Show the classes' new names and colours."""
        for kind, group in GROUP_OF.items():
            if self.is_on(group):
                self.use(*self.chosen[kind])

    def run_again(self) -> None:
        """After the tissue mask or the region has changed. What is computed already is reused."""
        if self.is_on(ATTENTION):
            self.show_attention(self.head)
        self.follow_classes()
        self._session.workspace.cohort.follow_slide()

    def show_attention(self, head: int | None = None) -> None:
        project, slide, size = self._project, self._slide, self._project.tile_size(self._slide)
        grid, self.head, share, name = views.default_grid(slide, size), head, self.share, self._session.compute.encoder

        def maps(cache: TileCache) -> list[tuple[MapSpec, Style]]:
            self.heads = cache.recipe["heads"]
            own = head if head is not None and head < self.heads else None
            title = "attention" if own is None else f"attention, head {own + 1}"
            meaning = "Where the encoder looks. 1 is what even attention would give."
            return [(views.attention_picture(cache, own, share), Style(title, meaning, views.ATTENTION_LIMITS, True))]

        def prepare(progress: Progress) -> _Work:
            from napari_wsitx.analysis.jobs import encoding_job
            from napari_wsitx.models.encoder import load_encoder
            from napari_wsitx.models.vit import require_openable

            encoder = load_encoder(self._session.compute.runtime(), size, progress)
            require_openable(encoder.vit, "Attention")
            job = encoding_job(project.cache_folder, slide, grid, encoder)
            return _Work(job, maps(job.cache))

        def show_stored(progress: Progress) -> tuple[Path, list[TileMap]] | None:
            cache = TileCache.last_used(project.cache_folder, slide, views.ENCODING, grid, name)
            if cache is None or not cache.recipe["heads"]:
                return None
            shown = self._put(ATTENTION, cache, maps(cache))
            for block in stored_blocks(cache, analysed_tissue(project, slide).tiles(grid), lambda: self._session.view):
                progress("Reading stored attention", 0, 0)
                shown[0].add(block)
            return cache.path, shown

        self._tasks.start(
            ATTENTION,
            show_stored,
            lambda shown: self._fill(ATTENTION, prepare, shown=shown),
            key=ATTENTION,
            uses_model=False,
        )

    def show_classes(self) -> None:
        folder, card = self._require("classifier")

        def prepare(progress: Progress) -> _Work:
            from napari_wsitx.analysis.jobs import encoding_job

            classifier, encoder = self._load_classifier(folder, card, progress)
            threshold = float(classifier.network.least_familiar)
            styles = (
                STYLES["class"],
                replace(STYLES["aleatoric"], limits=(1 / len(card.classes), 1)),
                replace(STYLES["epistemic"], limits=(threshold - 5, threshold + 15)),
            )
            job = encoding_job(self._project.cache_folder, self._slide, card.grid(self._slide), encoder)
            return _Work(job, list(zip(views.ClassMaps(classifier).specs, styles, strict=True)))

        self._fill(CLASSES, prepare)

    def show_relevancy(self, name: str, method: str) -> None:
        """For the present view, beside what is stored from earlier ones."""
        folder, card = self._require("classifier")

        def prepare(progress: Progress) -> _Work:
            from napari_wsitx.analysis.jobs import relevancy_job

            classifier, encoder = self._load_classifier(folder, card, progress)
            job = relevancy_job(self._project.cache_folder, self._slide, classifier, encoder, name, method)
            style = replace(
                STYLES["relevancy"],
                title=f"relevancy: {name} ({method})",
                meaning=f"What makes the classifier say {name}.",
            )
            return _Work(job, [(replace(views.relevancy_map(job.cache), tissue_only=True), style)])

        self._fill(RELEVANCY, prepare, within=self._session.view)

    def show_from_features(self, group: str, encoder: "Encoder", spec: MapSpec, style: Style) -> None:
        def prepare(progress: Progress) -> _Work:
            from napari_wsitx.analysis.jobs import encoding_job

            grid = views.default_grid(self._slide, encoder.size)
            return _Work(encoding_job(self._project.cache_folder, self._slide, grid, encoder), [(spec, style)])

        self._fill(group, prepare)

    def classifier_loader(self) -> "Callable[[Progress], tuple[Classifier, Encoder]]":
        """For a task to call."""
        return partial(self._load_classifier, *self._require("classifier"))

    def segmenter_loader(self) -> "Callable[[], Segmenter]":
        """For a task to call."""
        folder, card = self._require("segmenter")

        def load() -> "Segmenter":
            from napari_wsitx.project.trained import Segmenter, load_model

            return replace(load_model(folder, Segmenter), card=card)

        return load

    def show_mask(self) -> None:
        load = self.segmenter_loader()
        self._stack.remove(MASK)  # until the new one is up, nothing can be accepted in its name

        def prepare(progress: Progress) -> _Work:
            from napari_wsitx.analysis.jobs import segmentation_job

            segmenter = load()
            job = segmentation_job(self._project.cache_folder, self._slide, segmenter, self._session.compute.runtime())
            return _Work(job, [(spec, STYLES[spec.name]) for spec in views.mask_maps(segmenter.card, job.grid)])

        self._fill(MASK, prepare)

    def show_job(self, group: str, job: TileJob, maps: Sequence[tuple[MapSpec, Style]]) -> None:
        self._fill(group, lambda progress: _Work(job, maps))

    def accept(self, area: shapely.Geometry) -> None:
        """Take the mask's classes in `area` into the labels."""
        if not self.has_mask:
            raise WsitxError("There is no mask to accept. Train a segmenter, or turn its mask on.")
        session, mask, (_, card) = self._session, self._stack.groups[MASK][0].map, self._require("segmenter")
        self._tasks.start(
            "Accepting the mask",
            lambda progress: accept_mask(session.store, mask, card, area),
            lambda _: session.labels_changed(),
            uses_model=False,
        )

    def _require(self, kind: Kind) -> tuple[Path, Card]:
        if kind not in self.chosen:
            raise WsitxError(f"Train a {kind} first, or choose one.")
        return self.chosen[kind][0], self._renamed(*self.chosen[kind])

    def _load_classifier(self, folder: Path, card: Card, progress: Progress) -> "tuple[Classifier, Encoder]":
        from napari_wsitx.project.trained import Classifier, load_model

        classifier = load_model(folder, Classifier)
        classifier = replace(classifier, card=card.model_copy(update={"encoder": classifier.card.encoder}))
        return classifier, classifier.encoder(self._session.compute.runtime(), progress)

    def _renamed(self, folder: Path, card: Card) -> Card:
        return (
            card.with_classes_of(self._project.classes.all()) if folder.parent == self._project.models_folder else card
        )

    def _put(self, group: str, cache: TileCache, maps: Iterable[tuple[MapSpec, Style]]) -> list[TileMap]:
        tissue = analysed_tissue(self._project, self._slide)
        made = [(TileMap(spec, cache, tissue), style) for spec, style in maps]
        masked = [(MaskedMap(tile_map, tissue, self._slide.frame), style) for tile_map, style in made]
        self._tasks.on_window_thread(
            lambda: self._stack.put(group, [MapLayer(*pair, self._session.placement) for pair in masked])
        )
        return [tile_map for tile_map, _ in made]

    def _fill(
        self,
        group: str,
        prepare: Callable[[Progress], _Work],
        within: Bounds | None = None,
        shown: tuple[Path, list[TileMap]] | None = None,
    ) -> None:
        session = self._session
        finished_view: Bounds | None = None

        def work(progress: Progress) -> None:
            nonlocal finished_view
            progress("Loading the model", 0, 0)
            prepared = prepare(progress)
            job, wanted = prepared.job, analysed_tissue(self._project, self._slide).tiles(prepared.job.grid)
            maps = shown[1] if shown and shown[0] == job.cache.path else self._put(group, job.cache, prepared.maps)
            if within:
                wanted = wanted & _blocks_of_interest(job.cache, within)
            for block in job.run(wanted, progress, lambda: session.view):
                for each in maps:
                    each.add(block)
                rows, columns = job.grid.window().slices(view := session.view)
                cells = block.cells
                seen = (cells >= (rows.start, columns.start)) & (cells < (rows.stop, columns.stop))
                finished_view = None if seen.all(1).any() else view

        # What the user is looking at comes before other work, and the rest of the slide after it.
        self._tasks.start(group, work, key=group, urgent=lambda: session.view != finished_view)


def _blocks_of_interest(cache: TileCache, view: Bounds) -> np.ndarray:
    """The tiles of the blocks that are in view, or stored."""
    grid = cache.grid
    blocks = Window.covering(grid.window().bounds, grid.side * cache.block)
    chosen = np.zeros(blocks.shape, bool)
    chosen[blocks.slices(view)] = True
    for index in cache.stored_blocks():
        chosen[index] = True
    return chosen.repeat(cache.block, 0).repeat(cache.block, 1)[: grid.rows, : grid.columns]
