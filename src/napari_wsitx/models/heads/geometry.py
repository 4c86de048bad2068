"""Where the classes lie among the features, in closed form, with or without any one fold.

Second moments add up over tiles, so leaving a fold out is a subtraction and one Cholesky factorisation.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.heads.head import Examples, standardization

_SHRINKAGE = 0.7
_TEXTURE_SHRINKAGE = 0.03  # foreign tissue shows in the directions in which ours hardly varies
_ROWS_AT_ONCE = 8192


class Geometry(nn.Module):
    """Maps standardised features to a latent, and to two measures of how familiar they are.

    The features from `texture_start` on come from the encoder's middle blocks.
    """

    centre: Tensor
    projection: Tensor
    factor: Tensor
    prototypes: Tensor
    texture_factor: Tensor
    texture_means: Tensor

    def __init__(self, features: int, classes: int, texture_start: int) -> None:
        super().__init__()
        self.texture_start, texture = texture_start, features - texture_start
        shapes = {
            "centre": (features,),
            "projection": (features, classes),
            "factor": (features, features),
            "prototypes": (classes, features),
            "texture_factor": (texture, texture),
            "texture_means": (classes, texture),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(shape))

    def scores(self, standard: Tensor) -> Tensor:
        """Ridge regression onto the classes: near 1 for a tile's own class, and near 0 for the others."""
        return (standard - self.centre) @ self.projection + 1 / self.projection.shape[1]

    def familiarity(self, standard: Tensor) -> Tensor:
        """(B, 2), once the spread within classes is whitened: the cosine with the nearest class, which is low
        for an unseen kind of tissue, and the closeness of the texture, which is low for another organ or lab.
        """
        centred = standard - self.centre
        cosine = (nn.functional.normalize(_whitened(centred, self.factor)) @ self.prototypes.T).amax(1)
        texture = _whitened(centred[:, self.texture_start :], self.texture_factor)
        return torch.stack([cosine, -torch.cdist(texture, self.texture_means).amin(1).log1p()], 1)


class _Moments(NamedTuple):
    second: Tensor
    sums: Tensor
    weights: Tensor


class FoldedMoments:
    def __init__(self, examples: Examples, texture_start: int, shrinkage: float = _SHRINKAGE) -> None:
        self.examples = examples
        self.mean, self.scale = standardization(examples)
        self.weights = examples.balanced_weights()
        self._texture_start, self._shrinkage = texture_start, shrinkage
        self._labels = torch.tensor(examples.labels).long()
        self._rows = {int(fold): np.flatnonzero(examples.folds == fold) for fold in np.unique(examples.folds)}
        size, classes = len(self.mean), examples.classes
        self._moments = {
            fold: _Moments(torch.zeros(size, size), torch.zeros(classes, size), torch.zeros(classes))
            for fold in self._rows
        }
        self._add(self.weights, 1)
        changes = torch.zeros(1, size) if examples.nuisance is None else torch.tensor(examples.nuisance) / self.scale
        self._nuisance = changes.T @ changes / len(changes)

    def lower_weights(self, shares: np.ndarray) -> None:
        """Keep only this share of each tile's weight. It costs time only for the tiles that lose some."""
        lost = self.weights * (1 - torch.tensor(shares, dtype=torch.float32))
        self._add(lost, -1)
        self.weights = self.weights - lost

    def geometry(self, without: int | None = None, familiarity: bool = True) -> Geometry:
        second, sums, weights = self._total.second, self._total.sums, self._total.weights
        if without is not None:
            fold = self._moments[without]
            second, sums, weights = second - fold.second, sums - fold.sums, weights - fold.weights
        classes, start = len(weights), self._texture_start
        means = sums / weights[:, None]
        within = torch.addmm(second, means.T, sums, alpha=-1).div_(weights.sum())
        geometry = Geometry(len(within), classes, start)
        geometry.centre = means.mean(0)
        means = means - geometry.centre
        geometry.factor = _cholesky(within + self._nuisance, self._shrinkage)
        whitened = _whitened(means, geometry.factor)
        geometry.prototypes = nn.functional.normalize(whitened)
        # Woodbury's identity turns the ridge solution for the total covariance into one for the factor at hand.
        mixing = torch.linalg.inv(classes * torch.eye(classes) + whitened @ whitened.T)
        geometry.projection = torch.linalg.solve_triangular(geometry.factor.T, whitened.T @ mixing, upper=True)
        if familiarity:  # with no allowance for nuisance, as a foreign stain is just what this should notice
            geometry.texture_factor = _cholesky(within[start:, start:], _TEXTURE_SHRINKAGE)
            geometry.texture_means = _whitened(means[:, start:], geometry.texture_factor)
        return geometry

    def held_out(self, familiarity: bool = True) -> tuple[Tensor, Tensor]:
        """Each tile's scores and familiarity, under the geometry that was fitted without its fold."""
        count = len(self._labels)
        scores, familiar = torch.empty(count, self.examples.classes), torch.zeros(count, 2)
        for fold, fold_rows in self._rows.items():
            geometry = self.geometry(None if fold < 0 else fold, familiarity)
            for rows, standard in self._standardized(fold_rows):
                scores[rows] = geometry.scores(standard)
                if familiarity:
                    familiar[rows] = geometry.familiarity(standard)
        return scores, familiar

    def _add(self, weights: Tensor, sign: int) -> None:
        for fold, fold_rows in self._rows.items():
            moments = self._moments[fold]
            for rows, standard in self._standardized(fold_rows[weights[fold_rows].numpy() > 0]):
                by_class = nn.functional.one_hot(self._labels[rows], len(moments.weights)) * weights[rows, None]
                moments.sums.addmm_(by_class.T, standard, alpha=sign)
                moments.weights.add_(by_class.sum(0), alpha=sign)
                scaled = standard.mul_(weights[rows, None].sqrt()).numpy()
                moments.second.add_(torch.from_numpy(scaled.T @ scaled), alpha=sign)  # numpy uses the symmetry
        self._total = _Moments(*(torch.stack(each).sum(0) for each in zip(*self._moments.values(), strict=True)))

    def _standardized(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE)) if len(rows) else ():
            yield part, torch.from_numpy(self.examples.features[part]).float().sub_(self.mean).div_(self.scale)


def _cholesky(covariance: Tensor, shrinkage: float) -> Tensor:
    shrunk = covariance.clone()
    shrunk.diagonal().add_(shrinkage)
    return torch.linalg.cholesky(shrunk)


def _whitened(rows: Tensor, factor: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False)
