"""How long work reports to whoever watches."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from napari_wsitx.frame import Window

Cells = TypeVar("Cells")
Progress = Callable[[str, float, float], None]
"""Called with (stage, done, total), total being 0 where unknown. It may raise, to stop the work."""


def unwatched(stage: str, done: float, total: float) -> None:
    """The `Progress` of work that nobody watches."""


def counting(
    read: Callable[[Window], Cells], levels: Sequence[Window], stage: str, progress: Progress
) -> Callable[[Window], Cells]:
    """`read`, reporting how much of a pyramid it has covered. What is empty and skipped is not counted."""
    done, total = 0, sum(level.width * level.height for level in levels)

    def reporting(window: Window) -> Cells:
        nonlocal done
        progress(stage, done, total)
        done += window.width * window.height
        return read(window)

    return reporting
