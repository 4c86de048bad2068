"""A real napari window, driven with the mouse and keys."""

import time

import napari
import numpy as np
import pytest
from qtpy.QtCore import QEvent, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_wsitx.viewer import napari_internals

LEFT, RIGHT, NO_BUTTON = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.MouseButton.NoButton
PLAIN = Qt.KeyboardModifier.NoModifier


CONTROL = Qt.KeyboardModifier.ControlModifier
needs_display = pytest.mark.gui


def answer_dialog(monkeypatch, name, path, kind=""):
    monkeypatch.setattr(QFileDialog, name, lambda *arguments, **options: (str(path), kind))


def when_a_dialog_opens(answer):
    def look():
        if (dialog := QApplication.activeModalWidget()) is None:  # a slow draw may come before it opens
            return QTimer.singleShot(50, look)
        answer(dialog)

    QTimer.singleShot(50, look)


class Driver:
    def __init__(self, size=(1400, 720)):
        self.viewer = napari.Viewer()
        self.viewer.window.resize(*size)
        self.dock = self.viewer.window.add_plugin_dock_widget("napari-wsitx", "Workbench")[1]
        self.workspace = self.dock.workspace
        self.canvas = napari_internals.canvas_widget(self.viewer)
        self.errors = []
        self.workspace.tasks.failed.connect(self.errors.append)
        self._tasks = set()
        self.workspace.tasks.changed.connect(lambda: self._tasks.update(self.workspace.tasks.running.values()))
        self.pause()

    @property
    def session(self):
        return self.workspace.session

    @property
    def queue(self):
        return self.workspace.review.review.queue

    @property
    def message(self):
        return self.dock.status.message.text()

    def close(self):
        self.viewer.close()
        for task in self._tasks:  # a cancelled task leaves `running` before its thread ends
            task.join()

    def pause(self, seconds=0.15):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            QApplication.processEvents()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as a real event loop does
            time.sleep(0.005)
        if seconds:  # one slow draw may have used up the time, with timers still due
            QApplication.processEvents()

    def wait(self, until, seconds=180, settle=0.15):
        end = time.monotonic() + seconds
        while not until():
            assert not self.errors and time.monotonic() < end, self.errors or "timed out"
            self.pause(0.02)
        self.pause(settle)

    def finish_work(self):
        self.wait(lambda: not self.workspace.tasks.running)
        self.pause(0.4)

    def drop(self, *paths):
        mime, target = QMimeData(), napari_internals.drop_target(self.viewer)
        mime.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        place = QPointF(200, 200)
        QApplication.sendEvent(target, QDragEnterEvent(place.toPoint(), Qt.DropAction.CopyAction, mime, LEFT, PLAIN))
        QApplication.sendEvent(target, QDropEvent(place, Qt.DropAction.CopyAction, mime, LEFT, PLAIN))
        self.wait(lambda: not self.workspace.opener.busy)

    def click(self, button):
        self.pause(0.03)
        assert button.isEnabled()
        button.click()
        self.pause(0.03)

    def show_tab_of(self, widget):
        """With the mouse. Returns whether that took a click."""
        tabs = self.dock.tabs
        index = next((n for n in range(tabs.count()) if tabs.widget(n).isAncestorOf(widget)), tabs.currentIndex())
        if needed := index != tabs.currentIndex():
            QTest.mouseClick(tabs.tabBar(), LEFT, pos=tabs.tabBar().tabRect(index).center())
        self.pause(0.05)
        return needed

    def press(self, control):
        """As a user can: it must be wholly in sight, with no scrolling. Returns the clicks that it took."""
        clicks = 1 + self.show_tab_of(control)
        assert control.isEnabled() and control.visibleRegion().boundingRect() == control.rect(), control.text()
        assert control.width() >= control.fontMetrics().horizontalAdvance(control.text()), control.text()
        QTest.mouseClick(control, LEFT, pos=QPoint(8, control.height() // 2))
        self.pause(0.05)
        return clicks

    def choose(self, combo_box, text):
        combo_box.setCurrentIndex(index := combo_box.findText(text))
        assert index >= 0
        combo_box.activated.emit(index)
        self.wait(lambda: not self.workspace.opener.busy, settle=0.03)

    def trigger_file_action(self, action_id):
        """Choose an item of napari's File menu, or of one of its submenus."""
        menu = self.viewer.window.file_menu
        menus = [menu, *menu.findChildren(type(menu))]
        actions = (each_menu.findAction(f"napari.window.file.{action_id}") for each_menu in menus)
        action = next(filter(None, actions))
        action.setEnabled(True)  # napari updates this only when the menu opens
        action.trigger()

    def add_class(self, name):
        QTest.keyClicks(self.dock.label.new_class, name)
        QTest.keyClick(self.dock.label.new_class, Qt.Key.Key_Return)
        self.pause(0.03)

    def key(self, letter, modifiers=PLAIN):
        QTest.keyClick(self.canvas, getattr(Qt.Key, f"Key_{letter}"), modifiers)
        self.pause()

    def look(self, x, y, screen_pixel, settle=0.15):
        """Centre the view on the slide's (x, y), with `screen_pixel` slide pixels to each on the screen."""
        mpp, camera = self.session.slide.mpp or 1, self.viewer.scene.camera
        camera.center, camera.zoom = (0, (y - 0.5) * mpp, (x - 0.5) * mpp), 1 / (screen_pixel * mpp)
        self.pause(settle)

    def on_screen(self, x, y):
        mpp, camera = self.session.slide.mpp or 1, self.viewer.scene.camera
        offset = (np.array([x - 0.5, y - 0.5]) * mpp - camera.center[:0:-1]) * camera.zoom
        return QPointF(self.canvas.width() / 2 + offset[0], self.canvas.height() / 2 + offset[1])

    def mouse(self, kind, point, button=LEFT, held=LEFT):
        place = self.on_screen(*point)
        event = QMouseEvent(getattr(QEvent.Type, kind), place, self.canvas.mapToGlobal(place), button, held, PLAIN)
        QApplication.sendEvent(self.canvas, event)

    def drag(self, *points):
        """Press at the first of the slide's points, move through the rest, and let go at the last."""
        self.mouse("MouseButtonPress", points[0])
        for point in points[1:-1]:
            self.pause(0.03)
            self.mouse("MouseMove", point, NO_BUTTON)
        self.pause(0.03)
        self.mouse("MouseButtonRelease", points[-1], held=NO_BUTTON)
        self.pause(0.03)

    def color_at(self, x, y):
        self.pause()
        place = self.on_screen(x, y)
        return self.viewer.screenshot(flash=False)[int(place.y()), int(place.x()), :3].astype(int)
