"""Questions that the dock asks."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QDoubleSpinBox, QFileDialog, QVBoxLayout, QWidget

from napari_wsitx import tables
from napari_wsitx.classes import TissueClass
from napari_wsitx.labels.formats import READABLE
from napari_wsitx.slides.grid import DEFAULT_MPP
from napari_wsitx.slides.slide import PLAUSIBLE_MPP, Slide
from napari_wsitx.viewer.dock.controls import Text, swatch
from napari_wsitx.viewer.workspace import Workspace

IN_PIXELS = 0.0
_ANNOTATIONS = f"Annotations and masks ({' '.join(dict.fromkeys(f'*{s}' for each in READABLE for s in each.suffixes))}"


def ask_annotation_file(parent: QWidget, title: str) -> Path | None:
    name, _ = QFileDialog.getOpenFileName(parent, title, "", f"{_ANNOTATIONS})")
    return Path(name) if name else None


def ask_annotations_and_table(parent: QWidget) -> tuple[list[Path], Path | None]:
    patterns = f"{_ANNOTATIONS} {' '.join(f'*{suffix}' for suffix in tables.SUFFIXES)})"
    names, _ = QFileDialog.getOpenFileNames(parent, "Import annotations, or a mask with its class table", "", patterns)
    paths = [Path(name) for name in names]
    table = next((path for path in paths if path.suffix.lower() in tables.SUFFIXES), None)
    return [path for path in paths if path != table], table


def ask_resolution(parent: QWidget, slide: Slide) -> float | None:
    """Microns per pixel, `IN_PIXELS`, or None if the user cancels."""
    box = QDoubleSpinBox(decimals=4, minimum=PLAUSIBLE_MPP[0], maximum=PLAUSIBLE_MPP[1], singleStep=0.05)
    box.setValue(slide.mpp or DEFAULT_MPP)
    question = f"Microns per pixel of {slide.path.name} (about 0.5 at 20x, 0.25 at 40x):"
    dialog, buttons = _dialog(parent, "Resolution", question, box)
    box.selectAll()
    if slide.mpp is None:
        without = buttons.addButton("Work in pixels", QDialogButtonBox.ButtonRole.ActionRole)
        without.setToolTip("Models take the pixels as they are. They cannot be shared with slides of known resolution.")
        without.clicked.connect(lambda: dialog.done(2))
    answer = dialog.exec()
    return {1: box.value(), 2: IN_PIXELS}.get(answer)


def ask_fate_of_labels(parent: QWidget, name: str, slides: int, others: Sequence[str]) -> tuple[bool, str | None]:
    """Whether to remove a class that is in use, and which class its labels then get, if any."""
    choice = QComboBox()
    choice.addItems([*(f"Merge them into {other}" for other in others), "Delete them"])
    question = f"{name} has labels on {slides} of the project's slides. On each, Undo takes this back."
    dialog, _ = _dialog(parent, "Remove a class", question, choice)
    return bool(dialog.exec()), [*others, None][choice.currentIndex()]


def ask_cluster_name(parent: QWidget, clusters: Sequence[TissueClass], known: Sequence[str]) -> tuple[int, str] | None:
    """A cluster's value, and the class that it is."""
    which, name = QComboBox(), QComboBox(editable=True)
    for each in clusters:
        which.addItem(swatch(each.color), each.name)
    name.addItems(known)
    name.setCurrentText("")
    dialog, _ = _dialog(parent, "Name a cluster", "Its tiles get this class, where they have none yet.", which, name)
    return (clusters[which.currentIndex()].value, name.currentText()) if dialog.exec() else None


def show_slide_table(workspace: Workspace) -> None:
    from napari_wsitx.viewer.windows.slide_table import SlideTable  # slow to import

    SlideTable.shown_for(workspace)


def _dialog(parent: QWidget, title: str, question: str, *answers: QWidget) -> tuple[QDialog, QDialogButtonBox]:
    dialog = QDialog(parent, windowTitle=title, minimumWidth=360)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    column = QVBoxLayout(dialog)
    for widget in (Text(question), *answers, buttons):
        column.addWidget(widget)
    return dialog, buttons
