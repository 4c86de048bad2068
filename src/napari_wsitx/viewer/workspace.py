"""The plugin's state in one window: the project, the open slide and the background work."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from napari.layers import Layer
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QEvent, QObject, QTimer, Signal

from napari_wsitx.analysis.stored import StoredResults
from napari_wsitx.database.backups import parse_backup_time
from napari_wsitx.errors import DamagedProjectError, WsitxError
from napari_wsitx.project.cards import Check
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer import guards, napari_internals, region_list
from napari_wsitx.viewer.cohort import Cohort
from napari_wsitx.viewer.compute import Compute
from napari_wsitx.viewer.explorer import Explorer
from napari_wsitx.viewer.export import export_labels, export_layer
from napari_wsitx.viewer.importer import Importer
from napari_wsitx.viewer.label_layer import SOURCE
from napari_wsitx.viewer.navigation import MAGNIFICATIONS
from napari_wsitx.viewer.opener import Opener, can_open
from napari_wsitx.viewer.review.on_canvas import CanvasReview
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.slide_layer import slide_layer_data, slide_of
from napari_wsitx.viewer.stored_layers import show_results
from napari_wsitx.viewer.tasks import Tasks

_log = logging.getLogger("napari_wsitx")


class Workspace(QObject):
    changed = Signal()
    message = Signal(str, bool)
    """Text for the user, and whether it is an error."""
    project_damaged = Signal(object)
    """The directory of a damaged project that has a backup."""
    slide_changed = Signal()
    project_changed = Signal()
    noticed = Signal(str)
    slide_worked_on = Signal(str)
    """Its key."""

    @classmethod
    def of(cls, viewer: Viewer) -> "Workspace":
        viewer = napari_internals.unwrapped(viewer)
        napari_internals.check_hooks(viewer)
        return napari_internals.main_window(viewer).findChild(cls) or cls(viewer)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(napari_internals.main_window(viewer))
        self.viewer = viewer
        self.compute = Compute()
        self.session: Session | None = None
        self.tasks = tasks = Tasks()
        self._project: Project | None = None
        self._selected_class_value = 0
        tasks.changed.connect(self.changed)
        tasks.failed.connect(self.report)
        self.noticed.connect(self._add_notice)
        notices = _Notices(self)
        _log.addHandler(notices)
        self.destroyed.connect(lambda: _log.removeHandler(notices))
        self._said, self._shows_error = "", False
        self.curves: dict[str, Sequence[Check]] = {}
        """Of segmenters in training, by slide key."""
        self.results: dict[str, StoredResults] = {}
        """Folders of results that were opened, by slide key."""
        self.opened_together: list[str] = []
        """The keys of the last batch of several slides."""
        self.cohort = Cohort(self)
        self.opener = Opener(self)
        self.importer = Importer(self)
        self.explorer = Explorer(self)
        self.review = CanvasReview(self)

        guards.guard_layer_removal(viewer)
        napari_internals.intercept_new_labels(viewer, self._take_up_brush)
        napari_internals.intercept_save(viewer, self._save)
        napari_internals.drop_target(viewer).installEventFilter(self)
        viewer.bind_key("Control-Z", lambda viewer: self._undo(again=False), overwrite=True)
        viewer.bind_key("Control-Shift-Z", lambda viewer: self._undo(again=True), overwrite=True)
        for power, key in MAGNIFICATIONS.items():
            self._bind(key, partial(lambda power, session: session.navigation.magnify(power), power))
        self._bind(region_list.KEY, lambda session: session.regions.step(1))
        self._bind(f"Shift-{region_list.KEY}", lambda session: session.regions.step(-1))
        self._bind("PageDown", lambda session: self.cohort.step(1))
        self._bind("PageUp", lambda session: self.cohort.step(-1))
        viewer.layers.selection.events.active.connect(self._on_selection)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        self.later(self._adopt_newest_slide)

    @property
    def project(self) -> Project:
        self._project = self._project or Project()
        return self._project

    def set_project(self, project: Project) -> None:
        slide = self.session and self.session.slide
        self._project = project
        self.opened_together = []
        self.review.end()
        self.explorer.clear()
        self.project_changed.emit()
        if slide:
            self.open(replace(slide, given_mpp=None, in_pixels=False))  # those were the other project's
        self.changed.emit()

    def restore_project(self, project_directory: Path) -> None:
        """Replace a damaged project's database with its newest backup, and switch to that project."""
        self._close_session()
        self.tasks.cancel_all(lasting_too=True)
        backup_path = Project.restore(project_directory)
        self.set_project(Project(project_directory))
        backup_time = parse_backup_time(backup_path).astimezone()
        self.tell(f"Restored the project as it was on {backup_time:%d %b %Y at %H:%M}.")

    def remove_slides(self, records: Sequence[SlideRecord]) -> None:
        """Remove slides from the project, and close the open one if it is among them."""
        if self.session and self.session.slide.key in {record.key for record in records}:
            self._close_session()
        self.review.end()
        for record in records:
            self.project.remove_slide(record)
        self.changed.emit()

    def open(self, slide: Slide | Path, mpp: float | None = None) -> Session:
        """Show a slide in place of the open one."""
        slide = self.project.add(slide, mpp)
        self._close_session()
        data, options, _ = slide_layer_data(slide)
        return self._begin(slide, self.viewer.add_image(data, **options))

    def open_files(self, paths: Sequence[Path]) -> None:
        self.tell("")
        self._adopt_newest_slide()
        self.opener.open(paths)

    def tell(self, text: str, add: bool = False) -> None:
        """Show a notice in place of the last message, or after it. An error that it follows stays in sight."""
        if not add:
            self._said, self._shows_error = text, False
        elif text not in self._said:
            self._said = f"{self._said}\n{text}".strip()
        self.message.emit(self._said, self._shows_error)

    def report(self, error: Exception) -> None:
        if isinstance(error, WsitxError):
            self._said, self._shows_error = str(error), True
            self.message.emit(self._said, True)
            if isinstance(error, DamagedProjectError) and error.has_backup:
                self.project_damaged.emit(error.project_directory)
        else:
            notification_manager.receive_error(type(error), error, error.__traceback__)

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        """Take dropped slides at once. napari's own reader claims them too, and it would ask which to use."""
        if event.type() == QEvent.Type.Close:
            self.tasks.cancel_all(lasting_too=True)
        if event.type() != QEvent.Type.Drop:
            return False
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if not paths or not all(map(can_open, paths)):
            return False
        self.open_files(paths)
        return True

    def _begin(self, slide: Slide, layer: Layer) -> Session:
        viewer = self.viewer
        viewer.canvas.overlays.scale_bar.visible = True
        viewer.canvas.overlays.scale_bar.box = True
        viewer.reset_view()
        napari_internals.canvas_widget(viewer).repaint()  # the slide shows while its other layers are made
        self.session = Session(self, slide, layer)
        class_values = [tissue_class.value for tissue_class in self.project.classes.all()]
        if class_values:
            is_valid = self._selected_class_value in class_values
            self.session.labels.layer.selected_label = self._selected_class_value if is_valid else class_values[0]
        self.cohort.follow_slide()
        if slide.key in self.results:
            show_results(self.session, self.results[slide.key])
        self.slide_changed.emit()
        self.changed.emit()
        return self.session

    def _close_session(self) -> None:
        session, self.session = self.session, None
        if session:
            self._selected_class_value = session.labels.layer.selected_label
            session.close()
            outline = self.review.outline  # were it left a moment longer, the next slide's view would be fitted to it
            self.review.hide()
            self._remove([outline, *session.layers] if outline else session.layers)
            self.slide_worked_on.emit(session.slide.key)
            self.changed.emit()

    def _remove(self, layers: Sequence[Layer]) -> None:
        for layer in layers:
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

    def _adopt_newest_slide(self) -> None:
        """Slides also arrive through napari's reader. One is open at a time, so that labels cannot land on another."""
        arrived = [
            layer
            for layer in self.viewer.layers
            if slide_of(layer) and not (self.session and layer is self.session.slide_layer)
        ]
        slides = [slide for layer in arrived if (slide := slide_of(layer))]
        if not slides:
            return
        try:
            slide = [self.project.add(each) for each in slides][-1]
        except WsitxError as error:
            self.report(error)
            return
        self._close_session()
        self._remove(arrived[:-1])
        if slide.mpp == slides[-1].mpp:
            self._begin(slide, arrived[-1])
        else:  # the project remembers another resolution
            self._remove(arrived)
            self.open(slide)

    def _on_inserted(self, event: Any) -> None:
        layer = event.value
        if getattr(layer, "multiscale", False) and (slide_of(layer) or self.session):
            guards.guard_resolution_lock(layer)
        if slide_of(layer):
            self.later(self._adopt_newest_slide)
        self.later(lambda: self._guard(layer))

    def _on_removed(self, event: Any) -> None:
        session = self.session
        if session and event.value is session.slide_layer:
            session.close()
            self.session = None
            self.review.hide()
            self.later(lambda: self._remove(session.layers))
            self.changed.emit()
        elif event.value is self.review.outline:
            self.review.hide()
        elif session:
            session.on_layer_removed(event.value)

    def later(self, function: Any) -> None:
        """The layer list must not change while it reports a change."""
        timer = QTimer(self, singleShot=True)
        timer.timeout.connect(function)
        timer.timeout.connect(timer.deleteLater)
        timer.start(0)

    def _guard(self, layer: Layer) -> None:
        if self.session and layer in self.session.layers:
            guards.guard_placement(layer)
        elif layer in self.viewer.layers and layer.metadata.pop(SOURCE, None):
            layer.editable = False
            self.tell("A copy of the labels is only a picture of this view, so it cannot be painted on.")

    def _on_selection(self, event: object) -> None:
        self.changed.emit()

    def _add_notice(self, text: str) -> None:
        self.tell(text, add=True)

    def _bind(self, key: str, action: Callable[[Session], None]) -> None:
        def pressed(viewer: Viewer) -> None:
            try:
                if self.session:
                    action(self.session)
            except WsitxError as error:
                self.report(error)

        self.viewer.bind_key(key, pressed, overwrite=True)

    def _undo(self, again: bool) -> None:
        """Undo belongs to the slide while any of its layers is selected."""
        if self.session and set(self.viewer.layers.selection) <= set(self.session.layers):
            target = self.session.undoing()
            (target.redo if again else target.undo)()

    def _save(self, only_selected: bool) -> bool:
        """napari's own dialog would save the picture in view for the labels, or the whole slide at full size."""
        if (session := self.session) is None:
            return False
        chosen = self.viewer.layers.selection if only_selected else self.viewer.layers
        shown = next((each for each in session.stack.all if each.layer in chosen), None)
        try:
            if session.labels.layer in chosen:
                export_labels(session)
            elif shown:
                export_layer(session, shown)
        except WsitxError as error:
            self.report(error)
        return session.labels.layer in chosen or shown is not None

    def _take_up_brush(self) -> bool:
        """A new Labels layer would be as large as the slide, and nothing would store it."""
        if self.session:
            self.session.show_labels("paint")
        return self.session is not None


class _Notices(logging.Handler):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(logging.WARNING)
        self._workspace = workspace

    def emit(self, record: logging.LogRecord) -> None:
        self._workspace.noticed.emit(record.getMessage())
