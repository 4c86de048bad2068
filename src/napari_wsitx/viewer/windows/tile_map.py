"""A t-SNE map of tiles, linked both ways with the slide."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.widgets import LassoSelector
from napari.layers import Labels
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QComboBox, QFileDialog, QHBoxLayout

from napari_wsitx.analysis.masked_map import clear_beyond_slide
from napari_wsitx.classes import TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import polygonal
from napari_wsitx.progress import Progress
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.colors import show_classes
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.picture_list import PictureList
from napari_wsitx.viewer.explorer import indexer
from napari_wsitx.viewer.windows.side_window import SideWindow
from napari_wsitx.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_wsitx.viewer.windows.atlas import FileAtlas, SlideAtlas

_MOST_DOTS, _MOST_PICTURES = 20_000, 60
_LAYER = "lassoed tiles"
_CLICK = 0.01  # of the map's width: a smaller lasso picks the nearest tile


class TileMapWindow(SideWindow):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Tile map", workspace)
        self.resize(900, 600)
        self.atlas: SlideAtlas | FileAtlas | None = None
        self.chosen = self._dots = self._listed = np.zeros(0, int)
        self._linked: object = None
        self.slide = self.button("This slide", "Map the open slide.", lambda: self._map_slides(False))
        self.project = self.button("The project", "Map all of its slides.", lambda: self._map_slides(True))
        self.folder = self.button(
            "A folder…",
            "Map image files.",
            lambda: self._map_files(QFileDialog.getExistingDirectory(self, "Map tiles")),
        )
        self.table = self.button(
            "A CSV…",
            "Map the files that it lists.",
            lambda: self._map_files(QFileDialog.getOpenFileName(self, "Map tiles", "", "CSV (*.csv *.tsv)")[0]),
        )
        self.canvas = FigureCanvasQTAgg(Figure())
        self.axes = self.canvas.figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
        self._tiles = self.axes.scatter([], [], s=12, linewidths=0)
        self._in_view = self.axes.scatter([], [], s=44, facecolors="none", edgecolors="black", linewidths=0.8)
        self._lasso = LassoSelector(self.axes, self._select, props={"color": "black"})
        self.pictures = PictureList(72, self._visit)
        self.pictures.setFixedWidth(270)
        self.about = Text("Choose what to map.")
        self.name = QComboBox(editable=True, toolTip="A class, new or old.")
        self.label = self.button("Label", "Give the lassoed tiles this class.", self._label)
        self.add_row(self.slide, self.project, self.folder, self.table)
        middle = QHBoxLayout()
        middle.addWidget(self.canvas, 1)
        middle.addWidget(self.pictures)
        self.rows.addLayout(middle, 1)
        self.add_row(self.about)
        self.add_row(self.name, self.label)
        self.add_row(self.message)
        workspace.slide_changed.connect(lambda: workspace.later(self._show_on_slide))
        workspace.project_changed.connect(self._forget)
        timer = QTimer(self, interval=300)
        timer.timeout.connect(self._refresh_if_shown)
        timer.start()

    def refresh(self) -> None:
        session = self.workspace.session
        for button in (self.slide, self.project):
            button.setEnabled(session is not None)
        if (is_working := self in self.workspace.tasks.running) or self.atlas is None:
            self.about.setText("Working. Progress is at the foot of the dock." if is_working else "Choose what to map.")
        self.label.setEnabled(bool(self.chosen.any()))
        if self.atlas and (linked := session and (session.slide.key, session.view)) != self._linked:
            self._linked = linked
            seen = (
                self.atlas.within(session.slide.key, session.view)[self._dots]
                if session
                else np.zeros(len(self._dots), bool)
            )
            self._in_view.set_offsets(
                self.atlas.places[self._dots[seen & (seen.mean() < 0.9)]]
            )  # all would say nothing
            self.canvas.draw_idle()

    def closeEvent(self, event: object) -> None:
        if session := self.workspace.session:
            session.overlays.put(_LAYER, None)

    def _forget(self) -> None:
        """Its tiles, and where their labels would go, were the other project's."""
        self.workspace.tasks.cancel(self)
        self.atlas, self.chosen = None, np.zeros(0, bool)
        for dots in (self._tiles, self._in_view):
            dots.set_offsets(np.empty((0, 2)))
        self.pictures.offer([])
        self.canvas.draw_idle()

    def _map_slides(self, whole_project: bool) -> None:
        session, index = self.session, indexer(self.session, whole_project)

        def work(progress: Progress) -> "SlideAtlas":
            from napari_wsitx.viewer.windows.atlas import SlideAtlas

            _, parts = index(progress)
            progress("Drawing the map", 0, 0)
            return SlideAtlas(session.project, parts, session.compute.seed)

        self._start(work)

    def _map_files(self, name: str) -> None:
        project, compute = self.workspace.project, self.workspace.compute

        def work(progress: Progress) -> "FileAtlas":
            from napari_wsitx.models.encoder import load_encoder
            from napari_wsitx.viewer.windows.atlas import FileAtlas

            return FileAtlas(
                project,
                Path(name),
                load_encoder(compute.runtime(), DEFAULT_TILE_SIZE, progress),
                compute.seed,
                progress,
            )

        if name:
            self._start(work)

    def _start(self, work: Callable[[Progress], object]) -> None:
        self.workspace.tasks.start("Mapping tiles", work, self._show, key=self, lasting=True)

    def _show(self, atlas: "SlideAtlas | FileAtlas") -> None:
        self.atlas, self._dots = atlas, np.random.default_rng(0).permutation(len(atlas.places))[:_MOST_DOTS]
        low, high = atlas.places.min(0), atlas.places.max(0)
        margin = 0.04 * (high - low) + 1e-3
        self.axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
        self._tiles.set(offsets=atlas.places[self._dots], sizes=[np.clip(12_000 / len(self._dots), 4, 36)])
        self.name.clear()
        self.name.addItems([each.name for each in self.workspace.project.classes.all()])
        self._linked = None
        self._choose(np.zeros(len(atlas.places), bool))

    def _select(self, vertices: Sequence[tuple[float, float]]) -> None:
        if self.atlas is None:
            return
        places = self.atlas.places
        if len(vertices) > 2 and np.ptp(vertices, axis=0).max() > _CLICK * np.ptp(places, axis=0).max():
            return self._choose(shapely.contains_xy(polygonal(shapely.Polygon(vertices)), places))
        self._choose(np.arange(len(places)) == np.linalg.norm(places - vertices[0], axis=1).argmin())
        self._visit(0)

    def _choose(self, chosen: np.ndarray) -> None:
        assert self.atlas
        self.chosen, rows = chosen, np.flatnonzero(chosen)
        self._listed = np.random.default_rng(0).permutation(rows)[:_MOST_PICTURES]
        opacity = np.where(chosen[self._dots] | ~chosen.any(), 1, 0.15)
        colors = np.divide(self.atlas.colors, 255)[self.atlas.groups[self._dots]]
        self._tiles.set(facecolor=np.column_stack([colors, opacity]))
        self.pictures.offer([(self.atlas.picture(row), "") for row in self._listed])
        self.about.setText(
            f"{self.atlas.about} {len(rows):,} are lassoed. "
            "Drag around tiles to see them; those in the slide's view are ringed."
        )
        self._show_on_slide()
        self.canvas.draw_idle()
        self.refresh()

    def _show_on_slide(self) -> None:
        if not (self.isVisible() and self.atlas and (session := self.workspace.session)):
            return
        layer = None
        if found := self.atlas.on_slide(session.slide.key, self.chosen):
            mask, window = found
            values = clear_beyond_slide(mask.astype(np.uint8), window, session.slide.frame)
            layer = Labels(values, opacity=0.45, **session.placement.of(window))
            layer.editable = False
            show_classes(layer, [TissueClass(1, "lassoed", (0, 200, 255))])
        session.overlays.put(_LAYER, layer)

    def _visit(self, number: int) -> None:
        assert self.atlas
        picture, session = self.atlas.picture(self._listed[number]), self.workspace.session
        if isinstance(picture.source, Slide) and picture.bounds:
            if session is None or session.slide.key != picture.source.key:
                session = self.workspace.open(picture.source)
            session.navigation.fly_to(picture.bounds, context=4)

    def _label(self) -> None:
        atlas, chosen, name = self.atlas, self.chosen, self.name.currentText().strip()
        if not (atlas and name):
            raise WsitxError("Type a class for the lassoed tiles.")

        def labelled(advice: str) -> None:
            self.workspace.tell(f"Gave {chosen.sum():,} tiles the class {name}. {advice}")
            if atlas is self.atlas:
                self._choose(np.zeros_like(chosen))

        self.workspace.tasks.start(
            f"Labelling {name}",
            lambda progress: atlas.label(chosen, name),
            labelled,
            uses_model=False,
            lasting=True,
            must_finish=True,
        )
