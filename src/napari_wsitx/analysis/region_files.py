"""Regions of interest, written for people and for other tools."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import shapely
from PIL import Image

from napari_wsitx.analysis.regions import Region
from napari_wsitx.frame import Frame, Window
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.labels.annotation import IMPORTED, Annotation
from napari_wsitx.labels.exchange.document import Document
from napari_wsitx.labels.formats import geojson
from napari_wsitx.microscope.calibration import Calibration
from napari_wsitx.microscope.position_list import write_position_list
from napari_wsitx.outputs import check_replaceable, is_ours, staged_folder, write_csv
from napari_wsitx.slides.slide import Slide

_OUTLINES, _POSITIONS = "rois.geojson", "rois.pos"
_COLUMNS = ["rank", "score", "reason", "x", "y", "width", "height", "x_um", "y_um", "width_um", "height_um"]
_MOST = 999


def check_region_folder(folder: Path, inputs: Iterable[object] = ()) -> None:
    check_outside_inputs([folder], inputs, may_hold_inputs=True)
    check_replaceable(folder, lambda target: is_ours(target / _OUTLINES))


def export_regions(
    folder: Path,
    regions: Sequence[Region],
    slide: Slide,
    calibration: Calibration | None = None,
    stage: str = "XYStage",
) -> None:
    """The tables, a picture of each region, and with a `calibration` a position list."""
    check_region_folder(folder, [slide])
    previous_names = {_POSITIONS, *map(_picture_name, range(_MOST))}
    previous_files = [file for file in folder.glob("*") if file.name in previous_names]
    check_outside_inputs(previous_files, [slide])  # a region's picture can be opened as a slide
    with staged_folder(folder, last=_OUTLINES, obsolete=previous_names) as partial:
        write_tables(partial, regions, slide.frame)
        for each in regions:
            Image.fromarray(slide.picture(Window.covering(each.bounds, 1))).save(
                partial / _picture_name(each.rank), compress_level=1
            )
        if calibration:
            write_position_list(
                partial / _POSITIONS, {each.name: calibration.to_stage(each.centre).tolist() for each in regions}, stage
            )


def write_tables(folder: Path, regions: Sequence[Region], frame: Frame) -> None:
    annotations, rows = [], []
    for each in regions:
        properties = {
            "name": each.name,
            "measurements": {"rank": each.rank, "score": each.score},
            "metadata": {"reason": each.reason},
        }
        annotations.append(
            Annotation(shapely.box(*each.bounds), None, IMPORTED, details_json=json.dumps({"properties": properties}))
        )
        left, top, right, bottom = each.bounds
        place = [round(number) for number in (left, top, right - left, bottom - top)]
        rows.append(
            [
                each.rank,
                round(each.score, 4),
                each.reason,
                *place,
                *(frame.mpp and round(n * frame.mpp, 2) for n in place),
            ]
        )
    geojson.write(folder / _OUTLINES, Document(annotations, frame))
    write_csv(folder / "rois.csv", _COLUMNS, rows)


def _picture_name(rank: int) -> str:
    return f"region-{rank:02}.png"
