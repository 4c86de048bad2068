"""The geometry of unfinished mouse gestures. Points are (x, y) in level-0 pixels."""

import math
from dataclasses import dataclass

import shapely
from shapely import Geometry

from napari_wsitx.labels.annotation import polygonal

Point = tuple[float, float]

_SIMPLIFY_TOLERANCE = 0.1  # in screen pixels
_LOOP_CLOSING_DISTANCE = 1.8  # in brush diameters


@dataclass
class Stroke:
    """A drag of the brush. `value` is the label value to paint, and 0 erases."""

    points: list[Point]
    value: int
    diameter: float
    screen_pixel_size: float

    def to_geometry(self) -> Geometry:
        """Return the brush's footprint."""
        path = shapely.LineString([self.points[0], *self.points])
        simplified_path = path.simplify(_SIMPLIFY_TOLERANCE * self.screen_pixel_size)
        return simplified_path.buffer(self.diameter / 2, quad_segs=12)


@dataclass
class Loop(Stroke):
    """A stroke that follows the cursor with no button held, and fills the area that it encloses."""

    has_left_start: bool = False

    @property
    def closing_distance(self) -> float:
        """The distance from the first point within which the loop closes."""
        return _LOOP_CLOSING_DISTANCE * self.diameter

    def add_point(self, point: Point) -> bool:
        """Append `point`, and return whether it closes the loop."""
        self.points.append(point)
        is_near_start = math.dist(point, self.points[0]) <= self.closing_distance
        if not is_near_start:
            self.has_left_start = True
        return is_near_start and self.has_left_start

    def to_geometry(self) -> Geometry:
        """Return the closed stroke's footprint together with its interior."""
        closed_stroke = Stroke([*self.points, self.points[0]], self.value, self.diameter, self.screen_pixel_size)
        return closed_stroke.to_geometry() | _create_polygon(self.points)


@dataclass
class PolygonOutline:
    """The vertices that were clicked with the polygon tool."""

    points: list[Point]
    value: int

    def to_geometry(self) -> Geometry:
        """Return the enclosed area, which is empty for fewer than three vertices."""
        return _create_polygon(self.points)


Gesture = Stroke | PolygonOutline


def _create_polygon(vertices: list[Point]) -> Geometry:
    if len(vertices) < 3:
        return shapely.Polygon()
    return polygonal(shapely.Polygon(vertices))
