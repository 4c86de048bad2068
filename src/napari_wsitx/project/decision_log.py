"""Every review decision of a project, as a table."""

from pathlib import Path

import shapely

from napari_wsitx.database import Database
from napari_wsitx.outputs import check_replaceable, has_header, staged, write_csv
from napari_wsitx.project.slide_list import slide_code

_HEADER = ["time", "reviewer", "action", "given", "chosen", "suggested", "model", "undone", "source", "item"]
_ON_SLIDES = """
SELECT time, reviewer, action, given.name, chosen.name, coalesce(known.name, suggested), source,
    state != 'done', path, key, geometry
FROM decisions JOIN edits ON id = edit JOIN slides ON key = slide
LEFT JOIN classes given ON given.value = given LEFT JOIN classes chosen ON chosen.value = chosen
LEFT JOIN classes known ON known.value = suggested AND typeof(suggested) = 'integer' ORDER BY edit
"""
_ON_FILES = """
SELECT time, reviewer, action, given, chosen, suggested, source, state != 'done', data, name
FROM file_decisions ORDER BY id
"""


def write_log(database: Database, path: Path, overwrite: bool, codes: bool) -> int:
    check_replaceable(path, lambda target: (overwrite and target.is_file()) or has_header(*_HEADER)(target))
    rows = database.run(_ON_FILES)
    for *decision, source, undone, slide, key, area in database.run(_ON_SLIDES):
        if codes:  # a second reader's file is often named after the slide, and its digest follows the name
            source, slide = source.rpartition(" ")[2], slide_code(key)
        rows.append((*decision, source, undone, slide, _described(area)))
    with staged(path) as partial:
        write_csv(partial, _HEADER, sorted(rows, key=lambda row: row[0]))
    return len(rows)


def _described(area: bytes) -> str:
    geometry = shapely.from_wkb(area)
    left, top, right, bottom = geometry.bounds
    return f"x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}, {geometry.area:.0f} px"
