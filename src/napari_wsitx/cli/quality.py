"""`wsitx evaluate`, `audit` and `clean`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import napari_wsitx as wsitx
from napari_wsitx.cli.console import console, progress_bar
from napari_wsitx.cli.options import (
    DataProject,
    Device,
    EncoderName,
    Ignore,
    LabelledData,
    Mpp,
    Precision,
    Seed,
    Slides,
    TileSize,
)

app = typer.Typer()

ReportFolder = Annotated[Path, Option("--out", metavar="DIR", help="The folder for the report.")]


@app.command()
def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or an encoder.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Labelled data, of a form that the model trains on.")],
    out: ReportFolder,
    ignore: Ignore = None,
    ood: Annotated[Path | None, Option(metavar="DATA", help="Images of tissue that the model should not know.")] = None,
    slides: Slides = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Annotated[
        int, Option(min=0, help="Seeds a slide model's intervals and an encoder's t-SNE map. Other scores are exact.")
    ] = 0,
) -> None:
    """Score a classifier, a segmenter, a slide model or an encoder, and write a report."""
    with progress_bar() as progress:
        metrics = wsitx.evaluate(
            model,
            data,
            out,
            ood=ood,
            ignore=ignore,
            seed=seed,
            slides=slides,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            progress=progress,
        )
    _summarise(metrics, ("accuracy", "brier", "ece", "auroc", "dice", "iou", "knn_accuracy", "linear_accuracy"), out)


@app.command()
def audit(
    data: LabelledData,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Every labelled item, most suspect first.")],
    slides: Slides = None,
    tile_size: TileSize = None,
    encoder: EncoderName = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Rank labels by how likely they are to be wrong."""
    with progress_bar() as progress:
        wsitx.audit(
            data,
            out,
            slides=slides,
            tile_size=tile_size,
            encoder=encoder,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    print(out)


@app.command()
def clean(
    data: LabelledData,
    out: ReportFolder,
    rule: Annotated[str, Option(help="suspicion, or thesis: the lowest aleatoric confidence.")] = "suspicion",
    percent: Annotated[
        list[float] | None, Option(help="A share to try dropping. Repeat it for more. Default: 0 to 25.")
    ] = None,
    slides: Slides = None,
    tile_size: TileSize = None,
    encoder: EncoderName = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Drop the most suspect labels as far as that helps, and train on the rest. DATA is not changed."""
    with progress_bar() as progress:
        metrics = wsitx.clean(
            data,
            out,
            rule=rule,
            percents=percent,
            slides=slides,
            tile_size=tile_size,
            encoder=encoder,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    _summarise(metrics, ("percent", "removed", "kept", "accuracy"), out)


def _summarise(metrics: dict[str, Any], keys: tuple[str, ...], out: Path) -> None:
    console.print(", ".join(f"{key} {round(metrics[key], 3)}" for key in keys if key in metrics))
    print(out / "report.html")
