"""Where training starts: what the bags of a class have in common, and other bags lack.

From random weights, the instance that decides a bag is seldom the one that it should be, and the head learns
whatever it happened to pick.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.mil.network import Whitening

_WIDTH = 256
_SHRINK = 0.2  # of the mean variance, added to each direction's
_NOVELTY = 1.0  # its weight beside the gap between the bags
_FAMILIARITY_COST = 0.2  # what a pick loses of its cosine with its nearest in the other bags
_CANDIDATES, _GUESSES, _ROUNDS = 1024, 32, 6
_REFERENCE = _MOST_NOVEL = 2048
_MOST_TILES, _LEAST_BAGS = 200_000, 16  # of each side, to search through


def fit_whitening(sample: np.ndarray) -> Whitening:
    rows = torch.tensor(sample).float()
    mean, deviation = rows.mean(0), rows.std(0, correction=0)
    deviation = deviation + deviation.mean() + 1e-9  # a feature that hardly varies is noise
    standard = (rows - mean) / deviation
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(rows))
    floor = _SHRINK * variances.mean() + 1e-9
    variances, axes = variances[-_WIDTH:].clamp(min=0), axes[:, -_WIDTH:]
    whitening = Whitening(*axes.shape)
    length = (variances / (variances + floor)).mean().sqrt().clamp(min=1e-9)
    whitening.mean, whitening.axes = mean, axes / (variances + floor).sqrt() / deviation[:, None] / length
    whitening.variances = (variances + floor) * _SHRINK / floor
    return whitening


def shared_direction(own: Sequence[Tensor], others: Sequence[Tensor], generator: torch.Generator) -> Tensor:
    """A unit vector along which one instance of each of `own` bags stands out, and none of the `others`.

    From each promising candidate, every bag picks its best match to what the other bags have picked, so that none
    vouches for itself. Among few bags some direction parts them by chance, so picks must also be unlike the `others`.
    """
    others = _some(others, generator)
    each = _REFERENCE // len(others) + 1
    reference = _unit(torch.cat([bag[torch.randperm(len(bag), generator=generator)[:each]] for bag in others]))
    bags = [_Bag.of(bag, reference) for bag in _some(own, generator)]
    deviation, usual = torch.std_mean(torch.cat([bag.familiarity for bag in bags]), correction=0)

    def merit(found: Tensor, familiarity: Tensor, directions: Tensor) -> Tensor:
        elsewhere = torch.stack([(directions @ _unit(bag).T).amax(1) for bag in others])
        spread = (found.var(0, correction=0) + elsewhere.var(0, correction=0) + 1e-4).sqrt()
        return (found.mean(0) - elsewhere.mean(0)) / spread + _NOVELTY * (usual - familiarity.mean(0)) / (
            deviation + 1e-3
        )

    def picked(directions: Sequence[Tensor]) -> list[Tensor]:
        return [torch.stack(each) for each in zip(*map(_Bag.pick, bags, directions), strict=True)]

    directions = torch.cat([bag.units[: _CANDIDATES // len(bags) + 1] for bag in bags])
    _, found, familiarity = picked([directions] * len(bags))
    rest = found.sort(0).values[: max(len(bags) - 1, 1)]  # the best match is the candidate itself
    directions = directions[merit(rest, familiarity, directions).argsort(descending=True)[:_GUESSES]]
    picks = torch.zeros(len(bags), *directions.shape)
    for _ in range(_ROUNDS):
        picks, found, familiarity = picked(list(_unit(directions - picks)))
        directions = picks.sum(0)
    return _unit(directions[merit(found, familiarity, _unit(directions)).argmax()])


class _Bag(NamedTuple):
    """A bag's least familiar instances, least first."""

    units: Tensor
    familiarity: Tensor
    """The cosine with the nearest instance of the other bags."""

    @classmethod
    def of(cls, bag: Tensor, reference: Tensor) -> "_Bag":
        familiarity = torch.cat([(_unit(part) @ reference.T).amax(1) for part in bag.split(_REFERENCE)])
        rows = familiarity.argsort(stable=True)[:_MOST_NOVEL]
        return cls(_unit(bag[rows]), familiarity[rows])

    def pick(self, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each direction, its best match: the unit vector, the cosine and the familiarity."""
        cosines = directions @ self.units.T
        rows = (cosines - _FAMILIARITY_COST * self.familiarity).argmax(1)
        return self.units[rows], cosines.gather(1, rows[:, None])[:, 0], self.familiarity[rows]


def _some(bags: Sequence[Tensor], generator: torch.Generator) -> list[Tensor]:
    shuffled = [bags[index] for index in torch.randperm(len(bags), generator=generator).tolist()]
    return shuffled[: max(int(np.cumsum([len(bag) for bag in shuffled]).searchsorted(_MOST_TILES)), _LEAST_BAGS)]


def _unit(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(vectors.float(), dim=-1)
