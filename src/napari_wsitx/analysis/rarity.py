"""How unlike the rest of its slide a tile is."""

import numpy as np

from napari_wsitx.analysis.embedding import unit_rows

_NEIGHBOURS, _LEAST_NEIGHBOURS = 0.03, 3  # a share of the reference
_OWN_SURROUNDINGS = 0.125  # of the tissue's width, each way: a focus must not vouch for itself
_RELATIVE = 0.7


class Rarity:
    """The distance to a tile's nearest elsewhere, relative to how far apart those usually are.

    So a tissue that is varied by nature does not count as rare. It compares with a sample, and stays linear.
    """

    def __init__(self, features: np.ndarray, cells: np.ndarray, tissue_tiles: int) -> None:
        features = features.astype(np.float32)
        self._mean, self._scale = features.mean(0), features.std(0) + 1e-4
        self._reference, self._cells = unit_rows((features - self._mean) / self._scale), cells
        self._radius = int(_OWN_SURROUNDINGS * tissue_tiles**0.5)
        self._count = min(max(round(_NEIGHBOURS * len(cells)), _LEAST_NEIGHBOURS), len(cells))
        self._usual = self._nearest(features, cells)[0]

    def __call__(self, features: np.ndarray, cells: np.ndarray) -> np.ndarray:
        distance, nearest = self._nearest(features, cells)
        return distance / self._usual[nearest].mean(1).clip(1e-3) ** _RELATIVE

    def _nearest(self, features: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = (
            1
            - unit_rows((features[:, : len(self._mean)].astype(np.float32, copy=False) - self._mean) / self._scale)
            @ self._reference.T
        )
        rows, columns = (np.abs(cells[:, [axis]] - self._cells[:, axis]) <= self._radius for axis in (0, 1))
        distances[rows & columns] = 2
        nearest = np.argpartition(distances, self._count - 1, axis=1)[:, : self._count]
        return np.take_along_axis(distances, nearest, 1).mean(1).clip(1e-3), nearest
