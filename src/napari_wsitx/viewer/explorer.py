"""Similar tiles and clusters, which need no labels. A query outlasts the slide that it was made on."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_wsitx.analysis import views
from napari_wsitx.analysis.accept import label_cells
from napari_wsitx.analysis.embedding import cluster_centres
from napari_wsitx.errors import WsitxError
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.styles import Style

if TYPE_CHECKING:
    from napari_wsitx.analysis.tile_index import IndexedSlide, Match, TileIndex
    from napari_wsitx.viewer.session import Session
    from napari_wsitx.viewer.workspace import Workspace

SIMILAR, CLUSTERS = "Similar tiles", "Clusters"
_MATCHES = 48


def indexer(session: "Session", whole_project: bool) -> "Callable[[Progress], tuple[TileIndex, list[IndexedSlide]]]":
    """The work of indexing, for a task. It refuses at once a slide that models do not suit."""
    size = session.project.tile_size(session.slide)
    views.default_grid(session.slide, size)

    def work(progress: Progress) -> "tuple[TileIndex, list[IndexedSlide]]":
        from napari_wsitx.analysis.similar import comparable_slides, shared_index
        from napari_wsitx.models.encoder import load_encoder

        progress("Loading the model", 0, 0)
        index = shared_index(session.project, load_encoder(session.compute.runtime(), size, progress))
        return index, index.include(
            comparable_slides(index, session.slide) if whole_project else [session.slide], progress
        )

    return work


class Explorer:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self.matches: list[Match] = []
        self._show_similarity: Callable[[Session], None] | None = None

    @property
    def awaits_click(self) -> bool:
        return self._on_press in self._workspace.viewer.mouse_drag_callbacks

    def await_click(self, on: bool) -> None:
        viewer = self._workspace.viewer
        if self.awaits_click:
            viewer.mouse_drag_callbacks.remove(self._on_press)
        if on:
            for layer in viewer.layers.selection:
                layer.mode = "pan_zoom"  # or the click would paint
            viewer.mouse_drag_callbacks.append(self._on_press)
            self._workspace.tell("Click on the tissue that you want more of.")

    def find_similar(self, session: "Session", x: float, y: float) -> None:
        index_project = indexer(session, whole_project=True)

        def work(progress: Progress) -> None:
            from napari_wsitx.analysis.tile_index import best_matches

            index, parts = index_project(progress)
            query, projection = index.vector_at(session.slide, x, y), index.projection
            matches, spec = best_matches(parts, query, _MATCHES), views.similarity_map(projection, query)
            style = Style("similarity", "How much each tile looks like the one you clicked.", (0.1, 0.9), glows=True)
            searched, tissue = (
                sum(each) for each in zip(*((len(part.cells), part.wanted.sum()) for part in parts), strict=True)
            )

            def show() -> None:
                self.matches = matches
                self._show_similarity = lambda on: on.models.show_from_features(SIMILAR, index.encoder, spec, style)
                self._show_similarity(session)
                more = " More are encoded as heat maps fill in." if searched < tissue else ""
                self._workspace.tell(f"Searched {searched:,} of {tissue:,} tiles on {len(parts)} slides.{more}")

            session.tasks.on_window_thread(show)

        session.tasks.start("Finding similar tiles", work, key=self)

    def visit(self, match: "Match") -> None:
        session = self._workspace.session
        if session is None or session.slide.key != match.slide.key:
            session = self._workspace.open(match.slide)
            if self._show_similarity:
                self._show_similarity(session)
        session.navigation.fly_to(match.bounds, context=4)

    def clear(self) -> None:
        self.matches, self._show_similarity = [], None
        if session := self._workspace.session:
            session.models.hide(SIMILAR)

    def show_clusters(self, session: "Session", count: int) -> None:
        index_slide = indexer(session, whole_project=False)

        def work(progress: Progress) -> None:
            index, [part] = index_slide(progress)
            if not len(part.vectors):
                raise WsitxError(f"There is no tissue on {session.slide.path.name}. Correct its tissue mask.")
            spec = views.cluster_map(index.projection, cluster_centres(part.vectors, count, session.compute.seed))
            style = Style("clusters", "Tiles that look alike, grouped with no labels.")
            session.tasks.on_window_thread(
                lambda: session.models.show_from_features(CLUSTERS, index.encoder, spec, style)
            )

        session.tasks.start("Finding clusters", work, key=CLUSTERS)

    def name_cluster(self, session: "Session", value: int, name: str) -> None:
        """Label the tissue in its tiles, as far as the layer has filled in, where there are no labels yet."""
        clusters = session.stack.groups[CLUSTERS][0].map
        so_far = ", as far as the layer has filled in" * (CLUSTERS in session.tasks.running)

        def labelled(_: object) -> None:
            session.labels_changed()
            self._workspace.tell(f"Its unlabelled tiles are now {name}{so_far}. Undo takes that back.")

        def work(progress: Progress) -> None:
            if (cluster_values := clusters.read(clusters.extent)) is not None:
                label_cells(session.store, cluster_values == value, clusters.extent, name)

        session.tasks.start(f"Labelling {name}", work, labelled, uses_model=False)

    def _on_press(self, viewer: object, event: Any) -> Iterator[None]:
        if any(
            layer.mode != "pan_zoom" for layer in self._workspace.viewer.layers.selection
        ):  # a tool was taken up since
            self._workspace.later(lambda: self.await_click(False))
            return
        start = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(start - event.pos).max() < 4 and (session := self._workspace.session):  # a drag only pans
            self._workspace.later(lambda: self._clicked(session, *session.placement.to_slide(event.position)))

    def _clicked(self, session: "Session", x: float, y: float) -> None:
        self.await_click(False)
        try:
            self.find_similar(session, x, y)
        except WsitxError as error:
            self._workspace.report(error)
        self._workspace.changed.emit()
