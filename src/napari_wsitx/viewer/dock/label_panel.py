"""Classes, and the tools that paint them."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QLineEdit, QListWidget, QListWidgetItem
from superqt.utils import signals_blocked

from napari_wsitx.classes import TissueClass
from napari_wsitx.viewer import napari_internals
from napari_wsitx.viewer.dock.controls import Text, swatch
from napari_wsitx.viewer.dock.dialogs import ask_annotations_and_table, ask_fate_of_labels
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.workspace import Workspace

_TOOLS = {
    "paint": ("Brush", "Paint the chosen class. [ and ] change the size."),
    "erase": ("Eraser", "Unlabel."),
    "fill": ("Fill", "Fill a region, or the inside of an outline."),
    "polygon": ("Polygon", "Click the corners; a double click closes it."),
    "pan_zoom": ("Pan", "Move about. Holding Space does so with any tool."),
}
_ROWS_SHOWN = 6


class LabelPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._classes: list[TissueClass] = []
        self._watched: Session | None = None
        self.classes = QListWidget(toolTip="Click a class to paint it; double-click to rename it.", visible=False)
        self.classes.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.classes.itemClicked.connect(self.guarded(lambda: self._choose(self._current())))
        self.classes.itemChanged.connect(lambda item: self.guarded(partial(self._rename, item))())
        self.new_class = QLineEdit(placeholderText="New class", toolTip="Type a name and press Enter.")
        self.new_class.returnPressed.connect(self.guarded(self._add_class))
        self.color = self.button("Colour…", "Change the chosen class's colour.", self._ask_color)
        self.remove = self.button("Remove…", "Merge the chosen class into another, or delete it.", self._remove_class)
        self.tools = {mode: self.button(*words, partial(self._take_up, mode)) for mode, words in _TOOLS.items()}
        for button in self.tools.values():
            button.setCheckable(True)
        self.undo = self.button(
            "Undo", "Ctrl+Z. It reaches back past a restart.", lambda: self.session.undoing().undo()
        )
        self.redo = self.button("Redo", "Ctrl+Shift+Z.", lambda: self.session.undoing().redo())
        self.import_file = self.button(
            "Import…", "Add annotations from QuPath, ASAP, ImageScope or NDP.view, or a mask.", self._ask_import
        )
        self.hint = Text()
        self.train = self.button(
            "Train classifier",
            "Learn from the labels as they are now, in seconds. Train has more.",
            lambda: self.session.training.train_classifier(),
        )
        self.add_row(self.hint)
        self.add_row(self.classes)
        self.add_row(self.new_class, self.color, self.remove)
        self.add_row(*self.tools.values())
        self.add_row(self.undo, self.redo, self.import_file)
        self.add_row(self.train)

    def show_state(self, session: Session) -> None:
        layer = session.labels.layer
        if session is not self._watched:
            self._watched = session
            for event in (layer.events.selected_label, layer.events.mode):
                event.connect(lambda: self.workspace.changed.emit())
        classes = session.project.classes.all()
        with signals_blocked(self.classes):
            if classes != self._classes:
                self._list(classes)
            self.classes.setCurrentRow(
                next((n for n, each in enumerate(classes) if each.value == layer.selected_label), -1)
            )
        for button in (self.color, self.remove):
            button.setEnabled(self.classes.currentRow() >= 0)
        can_train = len(session.training.class_names()) > 1
        self.train.setEnabled(can_train and not session.training.is_running("classifier"))
        self.hint.setText(
            ""
            if can_train
            else "Paint at least two classes, to train."
            if classes
            else "Type a class's name, and press Enter."
        )
        active = session.viewer.layers.selection.active
        for mode, button in self.tools.items():
            button.setChecked(active is not None and active in (layer, session.tissue.layer) and active.mode == mode)

    def _list(self, classes: list[TissueClass]) -> None:
        self._classes = classes
        self.classes.clear()
        for each in classes:
            item = QListWidgetItem(swatch(each.color), each.name, self.classes)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        self.classes.setVisible(bool(classes))
        self.classes.setFixedHeight(min(len(classes), _ROWS_SHOWN) * self.classes.sizeHintForRow(0) + 8)

    def _current(self) -> TissueClass:
        return self._classes[self.classes.currentRow()]

    def _take_up(self, mode: str) -> None:
        if (session := self.session).undoing() is session.tissue.paint_tool and session.tissue.layer:
            session.tissue.layer.mode = mode
        else:
            session.show_labels(mode)

    def _choose(self, chosen: TissueClass) -> None:
        layer = self.session.labels.layer
        layer.selected_label = chosen.value
        self.session.show_labels(layer.mode if layer.mode in ("fill", "polygon") else "paint")

    def _add_class(self) -> None:
        added = self.session.project.classes.add(self.new_class.text())
        self.new_class.clear()
        self.session.labels.update_classes()
        self._choose(added)
        napari_internals.canvas_widget(self.workspace.viewer).setFocus()  # or the next shortcut would be typed here

    def _rename(self, item: QListWidgetItem) -> None:
        old, new = self._classes[self.classes.row(item)].name, item.text()
        with signals_blocked(self.classes):
            item.setText(old)  # until the project has taken the new one
        self.session.project.classes.rename(old, new)
        self.session.classes_changed()

    def _ask_color(self) -> None:
        chosen = self._current()
        if (color := QColorDialog.getColor(QColor(*chosen.color), self)).isValid():
            self.session.project.classes.recolor(chosen.name, color.getRgb()[:3])
            self.session.classes_changed()

    def _remove_class(self) -> None:
        project, name = self.session.project, self._current().name
        agreed, into = True, None
        if slides := project.slides_with(name):
            others = [each.name for each in self._classes if each.name != name]
            agreed, into = ask_fate_of_labels(self, name, len(slides), others)
        if not agreed:
            return
        workspace = self.workspace

        def removed(_: object) -> None:
            if session := workspace.session:
                session.labels.layer.selected_label = project.classes.require(into).value if into else 0
                session.classes_changed()
                session.labels_changed()

        workspace.tasks.start(
            f"Removing the class {name}",
            lambda progress: (
                project.merge_classes(name, into) if into else project.delete_class(name, with_labels=bool(slides))
            ),
            removed,
            uses_model=False,
            lasting=True,
            must_finish=True,
        )

    def _ask_import(self) -> None:
        files, table = ask_annotations_and_table(self)
        for file in files:
            self.workspace.importer.start(self.session.slide, file, table)
