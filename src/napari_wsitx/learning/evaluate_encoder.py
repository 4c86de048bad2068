"""Scoring an encoder by what simple classifiers make of its embeddings."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_wsitx.analysis.embedding import Projection, map_of
from napari_wsitx.learning import plots, probes, report
from napari_wsitx.learning.folds import assign_folds
from napari_wsitx.learning.tile_set import TileSet
from napari_wsitx.outputs import staged_folder
from napari_wsitx.progress import Progress


def evaluate_encoder(tiles: TileSet, out: Path, seed: int, progress: Progress) -> dict[str, Any]:
    tiles = tiles.to_score_on()
    embeddings = tiles.features[:, : tiles.encoder.texture_start]
    folds, separated = assign_folds(tiles.labels, tiles.groupings)
    progress("Scoring the embeddings", 0, 0)
    metrics = {
        "tiles": len(tiles.labels),
        "knn_accuracy": probes.held_out_accuracy(probes.nearest_neighbours, embeddings, tiles.labels, folds),
        "linear_accuracy": probes.held_out_accuracy(probes.linear, embeddings, tiles.labels, folds),
        "held_out_by_group": float(np.mean(separated)),
    }
    progress("Drawing the t-SNE map", 0, 0)
    places = map_of(Projection(embeddings)(embeddings), seed)
    section = report.Section(
        "t-SNE map",
        "Tiles that lie close look alike to the encoder. Distances between clusters mean little.",
        figure=plots.scatter(places, tiles.labels, tiles.classes, tiles.colors),
    )
    with staged_folder(out, last=report.METRICS) as partial:
        report.write(partial, f"Encoder {Path(tiles.encoder.name).name} on {tiles.source}", metrics, [section])
        assert section.figure
        section.figure.savefig(partial / "tsne.png", dpi=150)
    return metrics
