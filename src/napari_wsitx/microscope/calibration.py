"""From a slide's pixels to a stage's microns."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_wsitx.errors import WsitxError
from napari_wsitx.tables import parse_number, read_table

COLUMNS = ("slide_x", "slide_y", "stage_x", "stage_y")
_LEAST_SPREAD = 0.05  # of the points across their line, over that along it
_SAME_SCALE = 0.05
_MOST_RESIDUAL = 100  # microns, beyond which a region may not be in the field of view


@dataclass(frozen=True)
class Calibration:
    """A turn, a scale and a shift, with a mirror if the stage needs one.

    Glass does not shear. An affine map would also fit any three points exactly, and hide a mistake in them.
    """

    matrix: np.ndarray
    shift: np.ndarray
    residuals: np.ndarray
    """How far it misses each point, in microns."""

    @classmethod
    def fit(cls, on_slide: ArrayLike, on_stage: ArrayLike, mpp: float | None = None) -> "Calibration":
        """From matched (x, y). With `mpp`, points that imply another scale are refused."""
        source, target = np.array(on_slide, float), np.array(on_stage, float)
        if source.shape != target.shape or source.shape[1:] != (2,) or len(source) < 3:
            raise WsitxError("Calibration needs three or more places, each as (x, y) on the slide and on the stage.")
        if not (np.isfinite(source).all() and np.isfinite(target).all()):
            raise WsitxError("A calibration point is not a number. Take it again.")
        centred = source - source.mean(0), target - target.mean(0)
        for points, where in zip(centred, ("slide", "stage"), strict=True):
            along, across = np.linalg.svd(points, compute_uv=False)
            if across <= _LEAST_SPREAD * along:
                raise WsitxError(f"The places lie on one line of the {where}. Add one well away from it.")
        left, lengths, right = np.linalg.svd(centred[0].T @ centred[1])
        scale = lengths.sum() / np.square(centred[0]).sum()
        if mpp and not math.isclose(scale, mpp, rel_tol=_SAME_SCALE):
            raise WsitxError(
                f"The places imply {scale:.3g} microns per pixel, and the slide has {mpp:.3g}. "
                "One of them is mismatched, or the stage is not in microns."
            )
        matrix = scale * left @ right
        return cls(
            matrix, target.mean(0) - source.mean(0) @ matrix, np.linalg.norm(centred[0] @ matrix - centred[1], axis=1)
        )

    @classmethod
    def from_table(cls, file: Path, mpp: float | None = None) -> "Calibration":
        places = read_places(file)
        return cls.fit(places[:, :2], places[:, 2:], mpp)

    @property
    def residual(self) -> float:
        """Root mean square, in microns."""
        return float(np.sqrt(np.square(self.residuals).mean()))

    def require_sound(self) -> None:
        if self.residual > _MOST_RESIDUAL:
            raise WsitxError(
                f"The calibration is off by {self.residual:.0f} um, so it is not used. Match the places again."
            )

    def to_stage(self, points: ArrayLike) -> np.ndarray:
        self.require_sound()
        return np.asarray(points, float) @ self.matrix + self.shift


def read_places(file: Path) -> np.ndarray:
    """Return the calibration points in `file`, as an array with a row of `COLUMNS` for each."""
    points = []
    for row in read_table(file, required=[[column] for column in COLUMNS]).rows:
        point = {column: parse_number(row.fields[column]) for column in COLUMNS}
        if invalid_columns := [column for column, number in point.items() if number is None]:
            raise WsitxError(
                f"Line {row.line} of {file} lacks a number for `{invalid_columns[0]}`, got "
                f"{row.fields[invalid_columns[0]]!r}. Correct it, or delete the line."
            )
        points.append(list(point.values()))
    return np.array(points, float).reshape(-1, len(COLUMNS))
