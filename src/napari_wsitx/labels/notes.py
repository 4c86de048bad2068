"""Notes on places. Each is an unclassified object named by its text, so it is undone and exported as others are."""

import json

from shapely import Geometry

from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import IMPORTED, Annotation, checked_area
from napari_wsitx.labels.properties import properties_of

_LONGEST = 2000


def note_on(area: Geometry, text: str) -> Annotation:
    if not 0 < len(text := text.strip()) <= _LONGEST or (area := checked_area(area)).is_empty:
        raise WsitxError(f"A note needs a place on the slide, and 1 to {_LONGEST} characters.")
    details = json.dumps({"properties": {"name": text, "metadata": {"note": "yes"}}}, separators=(",", ":"))
    return Annotation(area, None, IMPORTED, details_json=details, depth=area.area)


def text_of(note: Annotation) -> str:
    return str(properties_of(note).get("name", ""))
