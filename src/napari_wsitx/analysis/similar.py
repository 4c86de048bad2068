"""Finding tiles like a given place, from a script."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from napari_wsitx.analysis.tile_index import Match, TileIndex, best_matches
from napari_wsitx.errors import WsitxError
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.slide_list import SlideRecord, comparable
from napari_wsitx.slides.slide import Slide


def find_similar(
    slide: Slide | StrPath,
    x: float,
    y: float,
    *,
    count: int = 24,
    slides: Sequence[Slide | StrPath] | None = None,
    encoder: StrPath | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = unwatched,
) -> list[Match]:
    """The tiles most like the one at (x, y), on `slides` or on all of the project's. The first call reads them in."""
    if count < 1:
        raise WsitxError("Ask for at least one tile.")
    home = as_project(project)
    asked = home.add(slide)
    index = shared_index(
        home, load_encoder(Runtime.choose(device, precision, encoder), home.tile_size(asked), progress)
    )
    parts = index.include([home.add(each) for each in slides] if slides else comparable_slides(index, asked), progress)
    return best_matches(parts, index.vector_at(asked, x, y), count)


def shared_index(project: Project, encoder: Encoder) -> TileIndex:
    return _index(project.folder, encoder)


@lru_cache(1)
def _index(folder: Path, encoder: Encoder) -> TileIndex:
    return TileIndex(Project(folder), encoder)


def comparable_slides(index: TileIndex, first: Slide) -> list[Slide]:
    def reopen(record: SlideRecord) -> Slide:
        return known.job.slide if (known := index.parts.get(record.key)) else index.project.reopen(record)

    return comparable(first, (each for each in index.project.slides() if each.key != first.key), reopen)
