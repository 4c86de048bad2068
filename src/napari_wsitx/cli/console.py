"""Progress and notices, on stderr."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from napari_wsitx.progress import Progress

# File and class names are the user's text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class NoticeHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            console.print(f"Note: {message}")


def figures(values: Mapping[str, float]) -> Iterator[str]:
    """A line for each, with its interval if it has one."""
    for name, value in values.items():
        if not name.endswith(("_low", "_high")):
            interval = (
                f" (95%: {values[name + '_low']:.3f} to {values[name + '_high']:.3f})"
                if f"{name}_low" in values
                else ""
            )
            yield f"{name.replace('_', ' ').capitalize()}: {value:.{6 if value % 1 == 0 else 4}g}{interval}"


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar on a terminal; in a log, a line for each stage and each tenth of it."""
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        shown, tenths = None, 0

        def report(stage: str, done: float, total: float) -> None:
            nonlocal shown, tenths
            if stage != shown:
                for finished in bar.task_ids:
                    bar.remove_task(finished)
                bar.add_task(stage, total=None)
                shown, tenths = stage, 0
                if not console.is_terminal:
                    console.print(stage)
            task = bar.tasks[0]
            bar.update(task.id, completed=done, total=total or None)
            if not console.is_terminal and total and (task.elapsed or 0) > 10 and int(10 * done / total) > tenths:
                tenths = int(10 * done / total)
                console.print(f"{stage}: {10 * tenths}%")

        yield report
