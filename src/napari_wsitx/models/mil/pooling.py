"""How a bag's instances make its prediction. A new rule is one entry in `POOLINGS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the window lists the rules before it has loaded torch
    from torch import Tensor

# With a tiny one, h / std(h) does not fall with h, so a saturated "no" wins the bag and training collapses.
_EPSILON = 0.1
_EDGE = 1e-6


@dataclass(frozen=True)
class Instances:
    """Each is (..., instances, classes)."""

    logits: Tensor
    """What pooling passes on; in training, under one draw of dropout."""
    probabilities: Tensor
    spread: Tensor
    """The deviation of the probabilities under Monte Carlo dropout."""
    attention: Tensor
    """Before its softmax."""

    @property
    def certainty(self) -> Tensor:
        """1 where dropout changes nothing."""
        return _EPSILON / (self.spread + _EPSILON)


@dataclass(frozen=True)
class Pooling:
    log_priority: Callable[[Instances], Tensor]
    """How much each instance has a say."""
    pool: Callable[[Tensor, Tensor], Tensor]
    """Logits and log priorities, which are -inf for padding -> the bag's logits (..., classes)."""
    needs_the_first: bool = True
    """Whether a large bag's sample must hold the instances of highest priority."""


def _first(logits: Tensor, log_priority: Tensor) -> Tensor:
    return logits.gather(-2, log_priority.argmax(-2, keepdim=True)).squeeze(-2)


def _mean(logits: Tensor, log_priority: Tensor) -> Tensor:
    present = log_priority.isfinite()
    return ((logits.sigmoid() * present).sum(-2) / present.sum(-2)).logit(_EDGE)


def _weighted(logits: Tensor, log_priority: Tensor) -> Tensor:
    return (logits * log_priority.softmax(-2)).sum(-2)


POOLINGS = {
    "certainty": Pooling(lambda each: (each.probabilities * each.certainty).log(), _first),
    "max": Pooling(lambda each: each.probabilities.log(), _first),
    "mean": Pooling(lambda each: each.probabilities.log(), _mean, needs_the_first=False),
    "attention": Pooling(lambda each: each.attention, _weighted),
}
