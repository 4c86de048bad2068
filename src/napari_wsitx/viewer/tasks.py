"""Background work, so that the window never waits on a model."""

import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal

from napari_wsitx.progress import Progress
from napari_wsitx.viewer.turns import Turns

# On Linux niceness belongs to a thread, and torch's threads inherit it, so drawing gets the cores first.
# Much more, and on a busy machine a task would starve while it holds the GIL.
_NICENESS = 4


class Cancelled(BaseException):
    """Not an Exception, so that nothing on its way out mistakes it for a failure."""


class Task(threading.Thread):
    def __init__(
        self,
        key: Hashable,
        title: str,
        run: Callable[[], None],
        uses_model: bool,
        lasting: bool,
        is_urgent: Callable[[], bool],
    ) -> None:
        super().__init__(target=run, name=title)
        self.key, self.uses_model, self.lasting, self._is_urgent = key, uses_model, lasting, is_urgent
        self.stage, self.done, self.total = title, 0.0, 0.0
        self.cancelled = self.must_finish = self.keeps_work = self.asked_to_stop = False
        self._first_report = 0.0, 0.0

    def urgent(self) -> bool:
        return self._is_urgent()

    def stopping(self) -> bool:
        return self.cancelled or self.asked_to_stop or not threading.main_thread().is_alive()

    def report(self, stage: str, done: float, total: float) -> None:
        # The clock restarts while stored results rush in, or they would make the rest look quick.
        if stage != self.stage or time.monotonic() - self._first_report[0] < 0.05:
            self._first_report = time.monotonic(), done
        self.stage, self.done, self.total = stage, done, total

    def seconds_left(self) -> float | None:
        started, done_then = self._first_report
        elapsed = time.monotonic() - started
        return (
            (self.total - self.done) * elapsed / (self.done - done_then)
            if self.done > done_then and elapsed > 2
            else None
        )


class Tasks(QObject):
    """Whenever tasks report progress they can be stopped, and those that run models take turns."""

    failed = Signal(object)
    changed = Signal()
    _call = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.running: dict[Hashable, Task] = {}
        self._turns = Turns()
        self._call.connect(self._run_call, Qt.ConnectionType.QueuedConnection)

    def start(
        self,
        title: str,
        work: Callable[[Progress], Any],
        then: Callable[[Any], object] = lambda result: None,
        *,
        key: Hashable = None,
        uses_model: bool = True,
        lasting: bool = False,
        must_finish: bool = False,
        keeps_work: bool = False,
        urgent: Callable[[], bool] = lambda: True,
    ) -> None:
        """Run `work`, and `then` with its result on the window's thread.

        It replaces a task of the same `key`. Unless it is `lasting`, it ends when the slide is closed.
        If it `must_finish`, closing the window waits for it. If it `keeps_work`, it catches `Cancelled` and returns
        what it has, and after `stop` that still reaches `then`.
        """

        def progress(stage: str, done: float, total: float) -> None:
            task.report(stage, done, total)
            if threading.current_thread() is task:
                if uses_model:
                    self._turns.take(task)
                if task.stopping():
                    raise Cancelled

        def run() -> None:
            try:
                if uses_model:
                    if sys.platform == "linux":
                        os.nice(_NICENESS)
                    progress(title, 0, 0)
                self.on_window_thread(partial(self._finish, task, then, work(progress)))
            except Cancelled:
                self.on_window_thread(partial(self._finish, task, lambda result: None, None))
            except Exception as error:
                self.on_window_thread(partial(self._finish, task, self.failed.emit, error))
            finally:
                self._turns.leave(task)

        task = Task(key or object(), title, run, uses_model, lasting, urgent)
        task.must_finish, task.keeps_work = must_finish, keeps_work
        self.cancel(task.key)
        self.running[task.key] = task
        task.start()
        self.changed.emit()

    def stop(self, key: Hashable) -> None:
        """As the user asks."""
        if (task := self.running.get(key)) and task.keeps_work:
            task.asked_to_stop = True
        else:
            self.cancel(key)

    def cancel(self, key: Hashable) -> None:
        if task := self.running.pop(key, None):
            task.cancelled = True
            self.changed.emit()

    def cancel_all(self, *, lasting_too: bool) -> None:
        for task in list(self.running.values()):
            if lasting_too and task.must_finish:
                task.join()
            elif lasting_too or not task.lasting:
                self.cancel(task.key)

    def on_window_thread(self, function: Callable[[], object]) -> None:
        """For a task to call. The call is dropped if the task is cancelled first."""
        task = threading.current_thread()
        assert isinstance(task, Task)
        if not task.cancelled and threading.main_thread().is_alive():
            self._call.emit(lambda: task.cancelled or function())

    def _run_call(self, function: Callable[[], object]) -> None:
        function()

    def _finish(self, task: Task, then: Callable[[Any], object], result: object) -> None:
        del self.running[task.key]
        then(result)
        self.changed.emit()
