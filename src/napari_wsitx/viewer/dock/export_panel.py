"""Writing labels, layers and figures for other tools."""

from qtpy.QtWidgets import QFileDialog

from napari_wsitx.viewer import export
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.workspace import Workspace


class ExportPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.labels = self.button(
            "Labels…",
            "For QuPath, ASAP or ImageScope, as a mask, or as a table of areas.",
            lambda: export.export_labels(self.session),
        )
        self.all_labels = self.button(
            "All slides' labels…",
            "A file for each of the project's labelled slides, in one folder.",
            lambda: export.export_all_labels(self.session),
        )
        self.layer = self.button(
            "Layer…",
            "",
            lambda: export.export_layer(self.session, self.session.stack.showing),
        )
        self.figure = self.button(
            "Figure…", "The view, with a legend and a scale bar.", lambda: export.export_figure(self.session)
        )
        self.training_set = self.button(
            "Training set…",
            "Tiles in class folders, or images with masks, from the slides that Train uses.",
            lambda: export.export_training_set(self.session),
        )
        self.log = self.button(
            "Review log…",
            "Every review decision of the project: what, when, by whom and from which model.",
            self._ask_log,
        )
        self.codes = self.checkbox(
            "Codes in place of slide names",
            "In all of this project's exports and reports. `wsitx codes` lists which slide each code is.",
            lambda on: setattr(workspace.project, "uses_codes", on),
        )
        self.add_row(self.labels, self.all_labels)
        self.add_row(self.layer, self.figure)
        self.add_row(self.training_set, self.log)
        self.add_row(self.codes)

    def refresh(self) -> None:
        session = self.workspace.session
        for button in (self.labels, self.all_labels, self.figure, self.training_set):
            button.setEnabled(session is not None)
        self.layer.setEnabled(shows := bool(session and session.stack.showing))
        self.layer.setToolTip(
            "The model layer that shows: as an image, or its classes as polygons."
            if shows
            else "Show a model layer first."
        )
        self.codes.setChecked(self.workspace.project.uses_codes)

    def _ask_log(self) -> None:
        if name := QFileDialog.getSaveFileName(self, "Export the review log", "review-log.csv", "CSV (*.csv)")[0]:
            count = self.workspace.project.export_decisions(name, overwrite=True)  # the dialog has asked
            self.workspace.tell(f"Wrote {count} decisions to {name}.")
