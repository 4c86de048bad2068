"""How a slide is cut into the tiles that a model sees."""

from dataclasses import dataclass

from napari_wsitx.frame import Frame, Window

DEFAULT_MPP = 0.5
DEFAULT_TILE_SIZE = 224

Cell = tuple[int, int]
"""A tile's row and column."""


@dataclass(frozen=True)
class TileGrid:
    """Squares of `side` level-0 pixels from the slide's corner, each scaled to `size` pixels for the model."""

    rows: int
    columns: int
    side: int
    size: int
    overlap: int = 0
    """How far the model's window reaches over the tiles above and to the left, in its own pixels."""

    @classmethod
    def over(cls, frame: Frame, side: float, size: int, overlap: int = 0) -> "TileGrid":
        whole_side = max(round(side), 1)
        return cls(*frame.window(whole_side).shape, whole_side, size, overlap)

    def window(self, cells: int = 1) -> Window:
        """The raster that has `cells` x `cells` values for each tile."""
        return Window(0, 0, self.columns * cells, self.rows * cells, self.side / cells)

    def tile(self, row: int, column: int) -> Window:
        step, size = self.side / self.size, self.size + self.overlap
        return Window(column * self.side - self.overlap * step, row * self.side - self.overlap * step, size, size, step)
