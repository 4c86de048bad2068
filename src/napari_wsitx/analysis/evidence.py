"""What a slide model says of a slide, and which tiles make it say so."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.special import softmax

from napari_wsitx.analysis.job import TileJob
from napari_wsitx.analysis.maps import MapSpec
from napari_wsitx.analysis.regions import Places, Region, pick_regions
from napari_wsitx.models.mil.network import MilNetwork
from napari_wsitx.progress import Progress
from napari_wsitx.project.trained import SlideModel


@dataclass(frozen=True)
class Verdict:
    probabilities: list[float]
    explained: str
    """The likeliest class that tiles can be evidence of. The rest is about that."""
    cells: np.ndarray
    evidence: np.ndarray
    certainty: np.ndarray
    regions: list[Region]
    specs: tuple[MapSpec, MapSpec]


def judge_slide(model: SlideModel, job: TileJob, wanted: np.ndarray, progress: Progress) -> Verdict | None:
    """None for a slide with no tissue."""
    network, grid = model.network, job.grid
    # In a fixed order, whichever blocks were stored already.
    parts = {
        block.index: (block.cells, network.whitening.apply_to(block.values)) for block in job.run(wanted, progress)
    }
    if not parts:
        return None
    cells = np.concatenate([parts[index][0] for index in sorted(parts)])
    instances = network.scan(torch.cat([parts[index][1] for index in sorted(parts)]))
    logits = network.pooled(instances)
    output = int(logits[network.sought].argmax())
    name = model.card.classes[network.sought[output]]
    evidence, certainty = (each[:, output].float().numpy() for each in (instances.probabilities, instances.certainty))

    def reason(row: int) -> str:
        return f"evidence of {evidence[row]:.2f} for {name}, with a certainty of {certainty[row]:.2f}"

    say = network.pooling.log_priority(instances)[:, output].double().numpy()
    places = Places((cells[:, ::-1] + 0.5) * grid.side, np.exp(say - say.max()), None, reason)
    regions = pick_regions(places, grid.side, job.slide.frame, lambda centre: False)
    specs = (
        MapSpec("evidence", 1, partial(_drawn, network, "probabilities", output)),
        MapSpec("certainty", 1, partial(_drawn, network, "certainty", output)),
    )
    return Verdict(softmax(logits).tolist(), name, cells, evidence, certainty, regions, specs)


def _drawn(network: MilNetwork, quantity: str, output: int, rows: np.ndarray) -> np.ndarray:
    return getattr(network.scan(network.whitening.apply_to(rows)), quantity)[:, output].numpy()
