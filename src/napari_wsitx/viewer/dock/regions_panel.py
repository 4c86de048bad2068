"""Regions of interest, similar tiles and clusters: where to look."""

from qtpy.QtWidgets import QSpinBox

from napari_wsitx.learning.review.item import Picture
from napari_wsitx.viewer import export
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.dialogs import ask_cluster_name
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.dock.picture_list import PictureList
from napari_wsitx.viewer.explorer import CLUSTERS
from napari_wsitx.viewer.region_list import KEY
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.workspace import Workspace

_UNUSUAL = "unusual tissue", None


class RegionsPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        explorer = workspace.explorer
        self.find = self.button(
            "Find regions",
            "A first list comes in seconds, and is refined.",
            lambda: self.session.regions.find(self.wanted.value),
        )
        self.wanted = self.choice("What to look for. Classes need a classifier.")
        self.wanted.offer([_UNUSUAL], None)
        self.regions = PictureList(
            52, lambda row: self.session.regions.select(self.session.regions.regions[row]), rows_shown=2
        )
        self.progress = Text()
        self.export = self.button(
            "Export…",
            "GeoJSON, a table in pixels and microns, and a picture of each.",
            lambda: export.export_regions(self.session),
        )
        self.why = self.button(
            "Why?", "Show what the model looks at in the chosen region.", lambda: self.session.regions.explain()
        )
        self.microscope = self.button("Microscope…", "Drive a stage to the regions.", self._open_microscope)
        self.done = self.button("Clear", "Put the list away.", lambda: self.session.regions.clear())
        self.similar = self.button(
            "Find similar", "Click a place, to see more like it across the project.", self._toggle_similar
        )
        self.similar.setCheckable(True)
        self.matches = PictureList(
            52, lambda row: self.guarded(lambda: explorer.visit(explorer.matches[row]))(), rows_shown=2
        )
        self.map = self.button("Tile map…", "A t-SNE map of tiles. Lasso some to see and label them.", self._open_map)
        self.clusters = self.checkbox(
            "Clusters", "Group the slide's tiles by their look (k-means).", self._set_clusters
        )
        self.count = QSpinBox(minimum=2, maximum=12, value=6, toolTip="How many clusters.", keyboardTracking=False)
        self.count.valueChanged.connect(self.guarded(lambda: self._set_clusters(self.clusters.isChecked())))
        self.name = self.button("Name one…", "Turn a cluster into labels.", self._name_cluster)
        self.add_row(self.find, self.wanted)
        self.add_row(self.regions)
        self.add_row(self.progress)
        self.add_row(self.why, self.export, self.done)
        self.add_row(self.similar, self.map, self.microscope)
        self.add_row(self.matches)
        self.add_row(self.clusters, self.count, self.name)
        self.window_beside: object = None

    def refresh(self) -> None:
        session, explorer = self.workspace.session, self.workspace.explorer
        for control in (self.find, self.wanted, self.microscope, self.similar, self.clusters, self.count):
            control.setEnabled(session is not None)
        found = session.regions.regions if session else []
        for control in (self.regions, self.why, self.export, self.done):
            control.setVisible(bool(found))
        self.similar.setChecked(explorer.awaits_click)
        self.similar.setText("Clear similar" if explorer.matches else "Find similar")
        self.matches.setVisible(bool(explorer.matches))
        self.matches.offer([(Picture(each.slide, each.bounds), f"{each.similarity:.2f}") for each in explorer.matches])
        self.name.setEnabled(session is not None and CLUSTERS in session.stack.groups)
        self.progress.setText(
            f"From {session.regions.seen_share:.0%} of the tissue. {KEY} steps on, Shift+{KEY} back."
            if session and found
            else ""
        )
        if session:
            self.show_state(session)

    def show_state(self, session: Session) -> None:
        card, regions = session.models.card("classifier"), session.regions
        self.wanted.offer([_UNUSUAL, *((name, name) for name in (card.classes if card else ()))], self.wanted.value)
        chosen = regions.regions.index(regions.current) if regions.current in regions.regions else -1
        self.regions.offer([(Picture(session.slide, each.bounds), str(each.rank)) for each in regions.regions], chosen)
        self.clusters.setChecked(session.models.is_on(CLUSTERS))

    def _toggle_similar(self) -> None:
        explorer = self.workspace.explorer
        if explorer.matches:
            explorer.clear()
        else:
            explorer.await_click(not explorer.awaits_click)

    def _set_clusters(self, on: bool) -> None:
        if on:
            self.workspace.explorer.show_clusters(self.session, self.count.value())
        else:
            self.session.models.hide(CLUSTERS)

    def _name_cluster(self) -> None:
        session = self.session
        clusters = session.stack.groups[CLUSTERS][0].map.spec.classes or ()
        if answer := ask_cluster_name(self, clusters, [each.name for each in session.project.classes.all()]):
            self.workspace.explorer.name_cluster(session, *answer)

    def _open_map(self) -> None:
        from napari_wsitx.viewer.windows.tile_map import TileMapWindow  # matplotlib is slow to import

        self.window_beside = TileMapWindow.shown_for(self.workspace)

    def _open_microscope(self) -> None:
        from napari_wsitx.viewer.windows.microscope import MicroscopeWindow

        self.window_beside = MicroscopeWindow.shown_for(self.workspace)
