"""Every use of napari's private parts, and the check that the installed release has them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

import napari
from napari import Viewer
from napari.layers import Image, Labels
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from napari_wsitx.errors import WsitxError

_VIEWER_HOOKS = (
    "window._qt_window",
    "window._qt_viewer.canvas.native",
    "window._qt_viewer.layerButtons.newLabelsButton",
    "window._qt_viewer._save_layers_dialog",
    "window.file_menu.findAction",
    "_new_labels",
    "canvas_to_world",
    "cursor.viewbox",
    "canvas.events.size",
    "canvas.overlays.scale_bar",
    "scene.camera",
)
_LAYER_HOOKS = ((Labels, "_block_refresh"), (Image, "locked_data_level"))
_SAVE_ALL_ACTION = "napari.window.file.save_layers_dialog"


def check_hooks(viewer: Viewer) -> None:
    """Raise `WsitxError` if the installed napari lacks an attribute that the plugin reads or replaces.

    Without one of them, File > Save could write a single view in place of the labels, so the dock does not open.
    """
    hooks = [(viewer, path) for path in _VIEWER_HOOKS] + list(_LAYER_HOOKS)
    missing_paths = []
    for owner, path in hooks:
        try:
            attrgetter(path)(owner)
        except AttributeError:
            missing_paths.append(path)
    if not missing_paths and viewer.window.file_menu.findAction(_SAVE_ALL_ACTION) is None:
        missing_paths.append(_SAVE_ALL_ACTION)
    if missing_paths:
        raise WsitxError(
            f"napari {napari.__version__} lacks {', '.join(missing_paths)}, which napari-wsitx needs. Your labels are "
            "unaffected. Upgrade napari-wsitx, or install the previous release of napari."
        )


def unwrapped(viewer: Viewer) -> Viewer:
    """napari hands plugins a proxy."""
    return getattr(viewer, "__wrapped__", viewer)


def main_window(viewer: Viewer) -> QWidget:
    return viewer.window._qt_window


def drop_target(viewer: Viewer) -> QWidget:
    return viewer.window._qt_viewer


def canvas_widget(viewer: Viewer) -> Any:
    """A QOpenGLWidget."""
    return viewer.window._qt_viewer.canvas.native


def after_a_draw(viewer: Viewer, function: Callable[[], object]) -> None:
    """Call it soon, once the layers that are being added are on the screen."""
    canvas = canvas_widget(viewer := unwrapped(viewer))
    timer = QTimer(canvas, singleShot=True)
    for slot in (canvas.repaint, function, timer.deleteLater):
        timer.timeout.connect(slot)
    timer.start(0)


def intercept_new_labels(viewer: Viewer, handle: Callable[[], bool]) -> None:
    """Call `handle` for the New Labels button and menu item. napari goes on only if it returns False."""
    original = viewer._new_labels

    def new_labels() -> None:
        if not handle():
            original()

    object.__setattr__(viewer, "_new_labels", new_labels)
    button = viewer.window._qt_viewer.layerButtons.newLabelsButton
    button.clicked.disconnect()
    button.clicked.connect(lambda: new_labels())


def intercept_save(viewer: Viewer, handle: Callable[[bool], bool]) -> None:
    """Call `handle` for File > Save, with whether it is Save Selected. napari goes on only if it returns False."""
    qt_viewer = viewer.window._qt_viewer
    original = qt_viewer._save_layers_dialog
    qt_viewer._save_layers_dialog = lambda selected=False: handle(selected) or original(selected)
    # Save All is bound to the class's method, and would bypass the instance's. Windows may share the action.
    save_all_action = viewer.window.file_menu.findAction(_SAVE_ALL_ACTION)
    save_all_action.triggered.disconnect()
    save_all_action.triggered.connect(lambda: napari.current_viewer().window._qt_viewer._save_layers_dialog())


def without_refresh(layer: Labels) -> AbstractContextManager[None]:
    return layer._block_refresh()
