"""Asking where an export should go, for the dock and for File > Save."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from qtpy.QtWidgets import QFileDialog

import napari_wsitx as wsitx
from napari_wsitx.analysis import region_files
from napari_wsitx.analysis.map_files import export_map, formats_for
from napari_wsitx.errors import WsitxError
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.labels.exchange.document import Document, Format
from napari_wsitx.labels.formats import WRITABLE, with_suffix
from napari_wsitx.microscope.calibration import Calibration
from napari_wsitx.outputs import check_replaceable
from napari_wsitx.progress import Progress
from napari_wsitx.viewer import figure, napari_internals
from napari_wsitx.viewer.map_layer import MapLayer

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

_log = logging.getLogger(__name__)
Kind = TypeVar("Kind")


def export_labels(session: "Session") -> None:
    if answer := _ask_format(session, "labels", WRITABLE):
        path, format, agreed = answer
        _run(
            session, path, lambda progress: session.store.export(path, format.name, overwrite=agreed, progress=progress)
        )


def export_all_labels(session: "Session") -> None:
    kinds = {f"A folder of {each.title} (*)": each for each in WRITABLE}
    if answer := _ask(session, "labels", kinds, of_slide=False):
        folder, format = answer

        def work(progress: Progress) -> None:
            files, slides = (
                session.project.export_labels(folder, format.name, progress=progress),
                session.project.slides(),
            )
            _log.warning(f"{len(files)} of the project's {len(slides)} slides have labels.")

        _run(session, folder, work)


def export_layer(session: "Session", shown: MapLayer | None) -> None:
    if shown is None:
        raise WsitxError("Show a model layer first.")
    if session.stack.group_of(shown) in session.tasks.running:
        raise WsitxError(
            "That layer is still filling in. Wait for it, or press Stop to export it as far as it has come."
        )
    if answer := _ask_format(session, shown.map.spec.name, formats_for(shown.map)):
        path, format, agreed = answer

        def work(progress: Progress) -> None:
            document = Document(
                [], session.slide.frame, title=session.project.title_of(session.slide), progress=progress
            )
            export_map(path, shown.map, document, format, overwrite=agreed)

        _run(session, path, work)


def export_figure(session: "Session") -> None:
    if answer := _ask(session, "figure", {f"{each[1:].upper()} (*{each})": each for each in figure.SUFFIXES}):
        typed, suffix = answer
        path = typed if typed.suffix.lower() in figure.SUFFIXES else typed.with_name(typed.name + suffix)
        check_replaceable(path, lambda target: target == typed and target.is_file(), inputs=[session.slide.path])
        snapshot = figure.take_snapshot(session)
        _run(session, path, lambda progress: figure.write_figure(path, snapshot))


def export_regions(session: "Session", calibration: Calibration | None = None, stage: str = "XYStage") -> None:
    if answer := _ask(session, "regions", {"A folder of tables and pictures (*)": None}):
        path, regions = answer[0], session.regions.regions
        _run(
            session,
            path,
            lambda progress: region_files.export_regions(path, regions, session.slide, calibration, stage),
        )


def export_training_set(session: "Session") -> None:
    if answer := _ask(session, "training-set", {"Tiles in class folders (*)": False, "Images with masks (*)": True}):
        path, masks = answer

        def work(progress: Progress) -> None:
            slides = [session.slide, *session.training.other_slides()]
            wsitx.export_training_set(session.project, path, slides=slides, masks=masks, progress=progress)

        _run(session, path, work)


def _ask(session: "Session", what: str, kinds: Mapping[str, Kind], of_slide: bool = True) -> tuple[Path, Kind] | None:
    suggested = f"{session.project.title_of(session.slide, stem=True)}-{what}" if of_slide else what
    if all(kind.endswith("(*)") for kind in kinds):  # the dialog would enter an earlier folder of that name
        suggested += f"-{datetime.now():%Y%m%d-%H%M%S}"
    window = napari_internals.main_window(session.viewer)
    name, chosen = QFileDialog.getSaveFileName(window, f"Export the {what}", suggested, ";;".join(kinds))
    return (Path(name), kinds.get(chosen, next(iter(kinds.values())))) if name else None


def _ask_format(session: "Session", what: str, formats: Sequence[Format]) -> tuple[Path, Format, bool] | None:
    """Also whether the dialog has asked about replacing it, which it does only for the name as typed."""
    if not (answer := _ask(session, what, {f"{each.title} (*{each.suffixes[0]})": each for each in formats})):
        return None
    typed, chosen = answer
    path = with_suffix(typed, chosen)
    session.project.check_is_no_slide(path)
    check_outside_inputs([path], [session.slide])
    format = next((each for each in (chosen, *formats) if path.name.lower().endswith(each.suffixes)), chosen)
    return path, format, path == typed


def _run(session: "Session", path: Path, work: Callable[[Progress], object]) -> None:
    session.tasks.start(
        f"Exporting {path.name}",
        work,
        lambda _: session.workspace.tell(f"Exported {path}.", add=True),
        uses_model=False,
        lasting=True,
        must_finish=True,
    )
