"""Training a head on bags of whitened features."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.models.mil.network import MilNetwork
from napari_wsitx.models.mil.start import shared_direction

_ROUNDS, _STEPS = 4, 25
_BAGS_IN_A_STEP, _SHORTLIST = 16, 128
_RATE, _DECAY = 3e-4, 0.05
_DOUBT = 50  # over the number of bags, it is added to each relative variance
_START_GAP = 4  # logits between the bags of a class and the others


@torch.enable_grad()
def fit_head(
    network: MilNetwork,
    bags: Sequence[Tensor],
    labels: np.ndarray,
    generator: torch.Generator,
    report: Callable[[float], None],
) -> None:
    """Steps see a shortlist of each large bag, renewed a few times, so their cost does not grow with the bags."""
    targets = torch.tensor(labels[:, None] == network.sought)
    network.draw_weights(generator)
    _start(network, bags, targets, generator)
    optimizer = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_DECAY)
    chances = torch.tensor(1 / np.bincount(labels)[labels])
    for number in range(_ROUNDS):
        report(number / _ROUNDS)
        shortlists = [_shortlist(network, bag, generator) for bag in bags]
        padded = nn.utils.rnn.pad_sequence(shortlists, batch_first=True)
        present = (torch.arange(padded.shape[1]) < torch.tensor([len(each) for each in shortlists])[:, None])[..., None]
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - (number + step / _STEPS) / _ROUNDS)
            chosen = torch.multinomial(chances, _BAGS_IN_A_STEP, replacement=True, generator=generator)
            optimizer.zero_grad()
            _loss(network, padded[chosen], present[chosen], targets[chosen], generator).backward()
            optimizer.step()


def _loss(network: MilNetwork, bags: Tensor, present: Tensor, targets: Tensor, generator: torch.Generator) -> Tensor:
    instances = network.instances(bags, generator)
    priority = network.pooling.log_priority(instances).masked_fill(~present, -torch.inf)
    pooled = network.pooling.pool(instances.logits, priority)
    # A bag without a class has no instance of it, so all of those are labelled.
    known = present & ~targets[:, None]
    negatives = (nn.functional.softplus(instances.logits) * known).sum() / known.sum().clamp(min=1)
    return nn.functional.binary_cross_entropy_with_logits(pooled, targets.float()) + negatives


@torch.no_grad()
def _start(network: MilNetwork, bags: Sequence[Tensor], targets: Tensor, generator: torch.Generator) -> None:
    for row, is_own in enumerate(targets.T.tolist()):
        own, others = ([bag for bag, flag in zip(bags, is_own, strict=True) if flag == side] for side in (True, False))
        # Fine directions give the evidence away, but it takes many bags to know them.
        trust = network.whitening.variances / (network.whitening.variances + _DOUBT / len(own))
        direction = nn.functional.normalize(shared_direction(own, others, generator) * trust, dim=0)
        high, low = (torch.stack([(bag.float() @ direction).max() for bag in side]).mean() for side in (own, others))
        slope = _START_GAP / (high - low).clamp(min=1)
        network.output.weight[row, : len(direction)] = slope * direction
        network.output.bias[row] = -slope * (high + low) / 2


def _shortlist(network: MilNetwork, bag: Tensor, generator: torch.Generator) -> Tensor:
    if len(bag) <= _SHORTLIST:
        return bag
    order = torch.rand(len(bag), generator=generator)
    if network.pooling.needs_the_first:
        priority = network.pooling.log_priority(network.scan(bag))
        order[priority.topk(max(_SHORTLIST // 2 // priority.shape[1], 1), dim=0).indices] = 2
    return bag[order.topk(_SHORTLIST).indices]
