"""Converting annotation files, without changing any project."""

from pathlib import Path

from napari_wsitx.errors import DamagedProjectError, WsitxError
from napari_wsitx.labels import formats
from napari_wsitx.labels.exchange.class_table import FILE_NAME, ClassNames
from napari_wsitx.labels.exchange.document import Document, Source
from napari_wsitx.labels.formats import area_table
from napari_wsitx.outputs import check_replaceable
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath, project_folder
from napari_wsitx.project.project import Project
from napari_wsitx.slides.opening import open_slide
from napari_wsitx.slides.slide import Slide


def convert_labels(
    source: StrPath,
    out: StrPath,
    slide: Slide | StrPath | None = None,
    *,
    format: str | None = None,
    classes: ClassNames = None,
    overwrite: bool = False,
    project: Project | StrPath | None = None,
    progress: Progress = unwatched,
) -> None:
    """Write `source`'s annotations to `out`, in `format` or the one that its name implies.

    `project` is only read: if it uses codes, the output gives the slide's code in place of its name.
    """
    source, out = Path(source), Path(out)
    check_replaceable(out, Path.exists, inputs=[source, slide, classes, _find_class_tables(source)])
    opened = slide if slide is None or isinstance(slide, Slide) else open_slide(slide)
    frame, chosen = opened.frame if opened else None, formats.for_writing(out, format)
    annotations = formats.read(Source(source, frame, classes, progress))
    title = _get_title(opened, project) if opened else ""
    formats.write(out, Document(annotations, frame, title=title, progress=progress), chosen, overwrite=overwrite)


def _find_class_tables(source: Path) -> list[Path]:
    """Return the tables beside a mask that name its classes."""
    if formats.holds_outlines(source):
        return []
    candidates = (source.with_suffix(".csv"), source.parent / FILE_NAME, source.parent.parent / FILE_NAME)
    return [file for file in candidates if file.is_file() and not area_table.FORMAT.is_our_output(file)]


def _get_title(slide: Slide, project: Project | StrPath | None) -> str:
    if not isinstance(project, Project):
        if not Project.exists(project_folder(project)):
            return slide.path.name
        project = Project(project, read_only=True)
    if not project.uses_codes:
        return slide.path.name
    try:
        return project.find_slide(slide).code
    except DamagedProjectError:
        raise
    except WsitxError:  # the slide is not in the project
        return project.title_of(slide)
