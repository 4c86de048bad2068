"""What a format module works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.labels.annotation import Annotation
from napari_wsitx.labels.exchange.class_table import ClassNames
from napari_wsitx.outputs import is_ours
from napari_wsitx.progress import Progress, unwatched

ReadPixels = Callable[[Window], np.ndarray]


@dataclass(frozen=True)
class Source:
    """A file to read."""

    path: Path
    frame: Frame | None
    """None when files are converted without their slide."""
    classes: ClassNames = None
    progress: Progress = unwatched


@dataclass(frozen=True)
class Document:
    """What to write."""

    annotations: Sequence[Annotation]
    frame: Frame | None
    pixels: ReadPixels | None = None
    title: str = ""
    """The slide's name, or its code."""
    progress: Progress = unwatched

    def require_frame(self) -> Frame:
        if self.frame is None:
            raise WsitxError("A mask needs the slide's size. Give the slide with --slide.")
        return self.frame


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    suffixes: tuple[str, ...]
    read: Callable[[Source], list[Annotation]] | None = None
    write: Callable[[Path, Document], None] | None = None
    is_our_output: Callable[[Path], bool] = is_ours
    xml_root: str | None = None
    holds_objects: bool = True
    """Otherwise it holds only the class of each place."""
    holds_pixels: bool = False
