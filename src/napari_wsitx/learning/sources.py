"""From the DATA that users name to labelled tiles."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.data import Item, list_items
from napari_wsitx.learning.file_source import FileSource, check_labelled, corrected, decisions_on
from napari_wsitx.learning.slide_source import SlideSource
from napari_wsitx.learning.tile_set import TileSet, require_two_classes
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)

Slides = Slide | StrPath | Iterable[Slide | StrPath] | None


@dataclass(frozen=True)
class Reading:
    """How to turn data into features."""

    project: Project | StrPath | None
    """Holds the cache for image files."""
    runtime: Runtime
    mpp: float | None
    progress: Progress

    def tiles(
        self,
        data: Project | StrPath,
        slides: Slides = None,
        tile_size: int | None = None,
        most_per_class: int | None = None,
    ) -> TileSet:
        if isinstance(source := resolve(data, slides), Project):
            chosen = source.chosen_slides(slides, self.mpp)
            size = tile_size or min(source.tile_size(slide) for slide in chosen)
            return SlideSource.for_training(source, chosen, size, self.runtime, self.progress).tiles(
                self.progress, most_per_class
            )
        items, confirmed = self.labelled_items(source)
        require_two_classes(sorted({str(item.label) for item in items}), source)  # before the long work
        size, project = tile_size or DEFAULT_TILE_SIZE, as_project(self.project)
        return FileSource(project, source, items, size, self.mpp, self.runtime, self.progress).tiles(None, confirmed)

    def labelled_items(self, data: Path) -> tuple[list[Item], list[bool]]:
        """As the project's review has corrected them, and which those are."""
        project, listed = as_project(self.project), list_items(data)
        decisions = decisions_on(listed, project.file_decisions(data))
        if decided := sum(each is not None for each in decisions):
            _log.warning(f"{data} is used with your {decided} review decisions from {project.folder}.")
        kept = corrected(listed, decisions)
        check_labelled([item for item, _ in kept], data)
        labelled = [(item, is_decided) for item, is_decided in kept if item.label is not None]
        return [item for item, _ in labelled], [is_decided for _, is_decided in labelled]


def resolve(data: Project | StrPath, slides: Slides = None) -> Project | Path:
    """Return the project that `data` names, or else its path. `slides` can select only from a project."""
    if isinstance(data, Project):
        return data
    if Project.exists(Path(data)):
        return Project(data)
    if slides:
        raise WsitxError(f"--slide selects slides of a project, and {data} is not one. Leave it out, or filter DATA.")
    return Path(data)
