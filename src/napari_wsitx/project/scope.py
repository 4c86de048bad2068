"""Where models look on one slide: the user's corrections to the tissue mask, and a region to keep to."""

from dataclasses import dataclass

import shapely
from shapely import Geometry

from napari_wsitx.database import Database
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import checked_area
from napari_wsitx.project.undo_stack import UndoStack


@dataclass(frozen=True)
class Reach:
    """A scope as it stands, for work that has no database."""

    corrections: tuple[tuple[Geometry, bool], ...] = ()
    region: Geometry | None = None

    def digest(self) -> str:
        parts = [(area.wkb, is_tissue) for area, is_tissue in self.corrections], self.region and self.region.wkb
        return digest_of(parts)


class Scope:
    """Geometry is in level-0 pixels, so it holds whatever the mask's resolution."""

    def __init__(self, database: Database, slide_key: str) -> None:
        self._database = database
        self._slide = slide_key
        self._steps = UndoStack(database, "tissue_corrections", "slide", slide_key)

    @property
    def region(self) -> Geometry | None:
        """Analysis keeps to it. None is the whole slide."""
        [(stored,)] = self._database.run("SELECT region FROM slides WHERE key = ?", (self._slide,))
        return stored and shapely.from_wkb(stored)

    @region.setter
    def region(self, area: Geometry | None) -> None:
        if area is not None and (area := checked_area(area)).is_empty:
            raise WsitxError("The region has no area. Give None for the whole slide.")
        self._database.write("UPDATE slides SET region = ? WHERE key = ?", (area and area.wkb, self._slide))

    def correct_tissue(self, add: Geometry | None = None, remove: Geometry | None = None) -> None:
        """Call one area tissue and another glass, as one undoable step."""
        areas = [checked_area(shapely.Polygon() if area is None else area).wkb for area in (add, remove)]
        with self._database.transaction():
            self._steps.abandon_undone()
            self._database.write("INSERT INTO tissue_corrections VALUES (NULL, ?, ?, ?, 'done')", (self._slide, *areas))

    def corrections(self) -> list[tuple[Geometry, bool]]:
        """Areas, each with whether it is tissue, oldest first."""
        rows = self._database.run(
            "SELECT added, removed FROM tissue_corrections WHERE slide = ? AND state = 'done' ORDER BY id",
            (self._slide,),
        )
        return [pair for row in rows for pair in zip(shapely.from_wkb(row), (True, False), strict=True)]

    def reach(self) -> Reach:
        return Reach(tuple(self.corrections()), self.region)

    def undo(self) -> None:
        self._steps.undo()

    def redo(self) -> None:
        self._steps.redo()
