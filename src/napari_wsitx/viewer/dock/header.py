"""Which slide is open, and in which project. It stays in sight above the tabs."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog

from napari_wsitx import demo
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.dialogs import IN_PIXELS, ask_resolution, show_slide_table
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.workspace import Workspace


class Header(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.slides = self.choice(
            "The project's slides.", lambda record: workspace.opener.open([record] if record else [])
        )
        self.previous = self.button(
            "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
            "The previous slide (Page Up).",
            lambda: workspace.cohort.step(-1),
        )
        self.next = self.button(
            "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
            "The next slide (Page Down).",
            lambda: workspace.cohort.step(1),
        )
        self.table = self.button(
            "Table…", "All slides, with their progress, labels and scores.", lambda: show_slide_table(workspace)
        )
        self.files = self.button("Open…", "Open slides, with any annotation files of theirs.", self._ask_files)
        self.folder = self.button(
            "Folder…", "Open a folder of slides and their annotations, or an OME-Zarr.", self._ask_folder
        )
        self.sample = self.button(
            "Sample",
            "Open a skin section with annotations.",
            lambda: workspace.open(demo.open_sample(workspace.project)),
        )
        self.project = self.button("Project…", "", self._ask_project)
        self.resolution = self.button(
            "Resolution…",
            "Set the true microns per pixel, or work in pixels. The project remembers it.",
            self._ask_resolution,
        )
        self.facts = Text()
        for button, width in ((self.previous, 24), (self.next, 24), (self.table, 64)):
            button.setMaximumWidth(width)
        self.add_row(self.previous, self.slides, self.next, self.table)
        self.add_row(self.files, self.folder, self.sample, self.project, self.resolution)
        self.add_row(self.facts)

    def refresh(self) -> None:
        project, session = self.workspace.project, self.workspace.session
        records = project.slides()
        open_record = next((each for each in records if session and each.key == session.slide.key), None)
        none = [] if session else [("No slide is open", None)]
        self.slides.offer([*none, *((each.path.name, each) for each in records)], open_record)
        self.previous.setEnabled(open_record in records[1:])
        self.next.setEnabled(bool(records) and open_record != records[-1])
        self.project.setToolTip(f"Labels and models are stored in {project.folder}. Choose another folder.")
        self.resolution.setVisible(session is not None)
        self.sample.setVisible(session is None)
        self.facts.setText(_facts(session.slide) if session else "Drop a slide or a folder on the window, or open one.")

    def _ask_files(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Open slides")[0]:
            self.workspace.open_files([Path(name) for name in names])

    def _ask_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open a folder of slides"):
            self.workspace.open_files([Path(name)])

    def _ask_project(self) -> None:
        title, now = "Open a project, or choose a folder for a new one", str(self.workspace.project.folder)
        if folder := QFileDialog.getExistingDirectory(self, title, now):
            self.workspace.set_project(Project(folder))

    def _ask_resolution(self) -> None:
        slide = self.session.slide
        if (mpp := ask_resolution(self, slide)) == IN_PIXELS:
            self.workspace.open(self.workspace.project.work_in_pixels(slide))
        elif mpp:
            self.workspace.open(slide, mpp)


def _facts(slide: Slide) -> str:
    words = f"{slide.mpp:g} µm per pixel" if slide.mpp else "working in pixels" if slide.in_pixels else "no resolution"
    if slide.kind != "brightfield":
        words += f", {slide.kind}: models do not apply"
    elif not (slide.mpp or slide.in_pixels):
        words += ": set one for models"
    return f"{slide.width:,} \N{MULTIPLICATION SIGN} {slide.height:,} px, {words}"
