"""Importing annotation files in the background."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from napari_wsitx.progress import Progress
from napari_wsitx.slides.slide import Slide

if TYPE_CHECKING:
    from napari_wsitx.viewer.workspace import Workspace


class Importer:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._one_at_a_time = threading.Lock()  # a folder's files would only contend for the project
        self._keys: set[object] = set()
        self._finished: list[tuple[int, str, str]] = []
        workspace.tasks.changed.connect(self._announce)

    @property
    def busy(self) -> bool:
        return not self._keys.isdisjoint(self._workspace.tasks.running)

    def start(self, slide: Slide, path: Path, table: Path | None = None) -> None:
        workspace, store = self._workspace, self._workspace.project.labels(slide)

        def work(progress: Progress) -> int:
            with self._one_at_a_time:
                return store.load(path, classes=table, progress=progress)

        def imported(count: int) -> None:
            if workspace.session and workspace.session.store is store:
                workspace.session.show_labels()
                workspace.session.labels_changed()
            self._finished.append((count, path.name, slide.path.name))

        self._keys.add(work)
        workspace.tasks.start(
            f"Importing {path.name}", work, imported, key=work, uses_model=False, lasting=True, must_finish=True
        )

    def _announce(self) -> None:
        """Once for a whole folder."""
        if self._finished and not self.busy:
            (counts, files, slides), self._finished, self._keys = zip(*self._finished, strict=True), [], set()
            news = f"Imported {sum(counts):,} annotations from" if any(counts) else "There was nothing new in"
            what = f"{len(files)} files for {len(set(slides))} slides" if files[1:] else f"{files[0]} for {slides[0]}"
            self._workspace.tell(f"{news} {what}.", add=True)
