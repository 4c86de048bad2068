"""Matching the slide with a stage, driving it to regions, and watching its camera."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog

from napari_wsitx.errors import WsitxError
from napari_wsitx.microscope.calibration import Calibration, read_places
from napari_wsitx.microscope.devices import Microscope
from napari_wsitx.viewer import export
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.windows.live_view import LiveView
from napari_wsitx.viewer.windows.side_window import SideWindow
from napari_wsitx.viewer.workspace import Workspace


class MicroscopeWindow(SideWindow):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Microscope", workspace)
        self.setMinimumWidth(520)
        self.microscope: Microscope | None = None
        self.calibration: Calibration | None = None
        self._points: list[tuple[np.ndarray, tuple[float, float]]] = []
        self.load = self.button(
            "Load a configuration…",
            "A Micro-Manager .cfg file. Loading it does not move the stage.",
            self._ask_configuration,
        )
        self.add = self.button(
            "Match this place",
            "Centre the same spot in the slide's view and under the objective first.",
            self._add_point,
        )
        self.remove = self.button("Drop the last", "Forget the last place.", self._drop_point)
        self.from_table = self.button("From a CSV…", "With slide_x, slide_y, stage_x and stage_y.", self._ask_points)
        self.state = Text()
        self.limits = [
            QDoubleSpinBox(prefix=f"{words} ", minimum=-1e6, maximum=1e6, decimals=0)
            for words in ("x from", "y from", "x to", "y to")
        ]
        self.go = self.button("Go to the region", "Move the stage to the chosen region.", self._go)
        self.export = self.button("Export positions…", "The regions, with a Micro-Manager position list.", self._export)
        self.live = LiveView(self)
        workspace.slide_changed.connect(self._forget_calibration)  # it holds for one slide as it lies on the stage
        self.add_row(self.load)
        self.add_row(self.add, self.remove, self.from_table)
        self.add_row(self.state)
        self.add_row(Text("Travel limits, in microns:"))
        self.add_row(*(self.limits[index] for index in (0, 2, 1, 3)))
        self.add_row(self.go, self.export)
        self.add_row(self.live.camera, self.live.attention)
        self.add_row(self.live.picture)
        self.add_row(self.message)

    def use(self, microscope: Microscope) -> None:
        """Coordinates and limits were the other stage's."""
        self.microscope = microscope
        self._forget_calibration()
        for box in self.limits:
            box.setValue(0)
        self.refresh()

    def _forget_calibration(self) -> None:
        self._points, self.calibration = [], None

    def show_state(self, session: Session) -> None:
        region = session.regions.current
        self.add.setEnabled(self.microscope is not None)
        self.remove.setEnabled(bool(self._points))
        self.go.setEnabled(bool(self.microscope and self.calibration and region))
        self.go.setText(f"Go to {region.name}" if region else "Choose a region in the dock")
        self.export.setEnabled(bool(self.calibration and session.regions.regions))
        self.live.refresh(self.microscope)
        if fit := self.calibration:
            worst = fit.residuals.argmax()
            self.state.setText(
                f"{len(fit.residuals)} places. Residual {fit.residual:.1f} µm; "
                f"the worst, place {worst + 1}, is off by {fit.residuals[worst]:.1f} µm."
            )
        else:
            self.state.setText(
                f"{len(self._points)} places matched. Calibration needs three, far apart and not on one line."
            )

    def closeEvent(self, event: object) -> None:
        self.live.stop()

    def _on_device(
        self, title: str, work: Callable[[], object], then: Callable[..., object] = lambda result: None
    ) -> None:
        if self in self.workspace.tasks.running:
            raise WsitxError("The microscope is busy. Wait for it.")
        self.workspace.tasks.start(
            title,
            lambda progress: work(),
            lambda result: self.guarded(partial(then, result))(),
            key=self,
            uses_model=False,
            lasting=True,
        )

    def _ask_configuration(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Load a configuration", "", "Micro-Manager (*.cfg)")[0]:
            self.live.stop()
            earlier, self.microscope = self.microscope, None
            self._on_device(
                "Loading the microscope",
                partial(_load, name, earlier),
                self.use,
            )

    def _add_point(self) -> None:
        assert self.microscope
        session, centre = self.session, self.session.centre

        def keep(position: tuple[float, float]) -> None:
            if session is self.workspace.session:
                self._points.append((centre, position))
                self._fit()

        self._on_device("Reading the stage", self.microscope.position, keep)

    def _drop_point(self) -> None:
        self._points.pop()
        self._fit()

    def _fit(self) -> None:
        self.calibration = None
        if len(self._points) >= 3:
            on_slide, on_stage = zip(*self._points, strict=True)
            self.calibration = Calibration.fit(on_slide, on_stage, self.session.slide.mpp)

    def _ask_points(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Matched places", "", "CSV (*.csv *.tsv)")[0]:
            self._points = [(row[:2], tuple(row[2:].tolist())) for row in read_places(Path(name))]
            self._fit()

    def _go(self) -> None:
        microscope, calibration, region = self.microscope, self.calibration, self.session.regions.current
        assert microscope and calibration and region
        left, top, right, bottom = (box.value() for box in self.limits)
        microscope.limits = (left, top, right, bottom) if left < right and top < bottom else None
        x, y = calibration.to_stage(region.centre).tolist()
        self._on_device(
            f"Moving to {region.name}",
            lambda: microscope.move_to(x, y),
            lambda _: self.workspace.tell(f"The stage is at {region.name}."),
        )

    def _export(self) -> None:
        assert self.calibration
        self.calibration.require_sound()
        export.export_regions(
            self.session, self.calibration, self.microscope.stage_name if self.microscope else "XYStage"
        )


def _load(configuration: str, earlier: Microscope | None) -> Microscope:
    if earlier:
        earlier.close()  # it holds the devices' ports
    return Microscope.from_configuration(configuration)
