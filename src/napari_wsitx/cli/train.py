"""`wsitx train`."""

import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import napari_wsitx as wsitx
from napari_wsitx.cli.console import console, figures, progress_bar
from napari_wsitx.cli.options import (
    DataProject,
    Device,
    EncoderName,
    Ignore,
    LabelledData,
    ModelOut,
    Mpp,
    Precision,
    Seed,
    Slides,
    Steps,
    TileSize,
)
from napari_wsitx.presets import ARCHITECTURES, DEFAULT_ARCHITECTURE

if TYPE_CHECKING:
    from napari_wsitx.project.cards import Card

app = typer.Typer(help="Train a model.", no_args_is_help=True)


@app.callback()
def stop_gently() -> None:
    # A batch system's request to end then saves a checkpoint, as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@app.command()
def classifier(
    data: LabelledData,
    out: ModelOut,
    slides: Slides = None,
    tile_size: TileSize = None,
    head: Annotated[str, Option(help="postnet, dropout (Monte Carlo) or ensemble.")] = "postnet",
    search: Annotated[
        int, Option(min=0, metavar="TRIALS", help="Try this many hyper-parameter settings of PostNet.")
    ] = 0,
    encoder: EncoderName = None,
    finetune: Annotated[bool, Option("--finetune", help="Train the encoder too.")] = False,
    minutes: Annotated[float | None, Option(help="Fine-tuning time. Default: 10, unless --steps is given.")] = None,
    steps: Steps = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Train a classifier, which gives each tile a class and two confidences."""
    with progress_bar() as progress:
        model = wsitx.train_classifier(
            data,
            out,
            slides=slides,
            tile_size=tile_size,
            head=head,
            search=search,
            encoder=encoder,
            finetune=finetune,
            minutes=minutes,
            steps=steps,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    _report(model.card, out)


@app.command()
def segmenter(
    data: Annotated[Path, Argument(metavar="DATA", help="A project, or a folder with images/ and masks/.")],
    out: ModelOut,
    minutes: Annotated[float | None, Option(help="Training time. Default: 5, unless --steps is given.")] = None,
    steps: Steps = None,
    arch: Annotated[
        str | None, Option(metavar="NAME", help=f"{', '.join(ARCHITECTURES)}. Default: {DEFAULT_ARCHITECTURE}.")
    ] = None,
    ignore: Ignore = None,
    start: Annotated[
        Path | None, Option(metavar="MODEL", help="Fine-tune this segmenter, as after corrections.")
    ] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start from random weights, and download none.")] = False,
    whole_slide: Annotated[
        bool, Option("--whole-slide", help="Shrink each slide or image to 512 px, for coarse regions.")
    ] = False,
    model_mpp: Annotated[float | None, Option(help="The microns per pixel that the network sees. Default: 1.")] = None,
    slides: Slides = None,
    project: Annotated[
        Path | None,
        Option(metavar="DIR", help="No effect: the labels come from DATA, and this training uses no cache."),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Train TransUNet, or a U-Net, to give each pixel a class. Run it again to resume."""
    if project is not None and project.resolve() != data.resolve():
        console.print(f"Note: --project has no effect here. The labels come from {data}, and no cache is used.")
    with progress_bar() as progress:
        model = wsitx.train_segmenter(
            data,
            out,
            slides=slides,
            minutes=minutes,
            steps=steps,
            arch=arch,
            ignore=ignore,
            start=start,
            scratch=scratch,
            whole_slide=whole_slide,
            model_mpp=model_mpp,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    _report(model.card, out)


@app.command()
def mil(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A project, or a CSV with `path` and `label` of slides, folders of tiles or feature files.",
        ),
    ],
    out: ModelOut,
    pooling: Annotated[str, Option(metavar="NAME", help="Or another rule, such as max or attention.")] = "certainty",
    negative: Annotated[
        str | None,
        Option(metavar="CLASS", help="The class that means the absence of the others, or none. Default: detected."),
    ] = None,
    folds: Annotated[int, Option(help="Of cross-validation, by patient or slide. 0 skips it.")] = 5,
    tile_size: Annotated[int | None, Option(min=1, help="Tile side in pixels. Default: 224.")] = None,
    encoder: EncoderName = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Train a slide model from one label for each slide. It finds the tiles that are the evidence."""
    with progress_bar() as progress:
        model = wsitx.train_mil(
            data,
            out,
            pooling=pooling,
            negative=negative,
            folds=folds,
            tile_size=tile_size,
            encoder=encoder,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    sought = [model.card.classes[index] for index in model.network.sought]
    console.print(f"It looks for evidence of: {', '.join(sought)}")
    _report(model.card, out)


@app.command()
def dino(
    data: Annotated[Path, Argument(metavar="DATA", help="A project, slides, photos or tiles. It needs no labels.")],
    out: ModelOut,
    encoder: EncoderName = None,
    scratch: Annotated[
        str | None,
        Option(metavar="SIZE", help="Start from random weights: nano (for a CPU), tiny, small, small-8 or base."),
    ] = None,
    minutes: Annotated[float | None, Option(help="Training time. Default: 30, unless --steps is given.")] = None,
    steps: Steps = None,
    batch: Annotated[int | None, Option(min=2, help="Tiles in a step of each process.")] = None,
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Train an encoder, for --encoder. Run it again to resume, or through torchrun for several GPUs."""
    with progress_bar() as progress:
        model = wsitx.train_dino(
            data,
            out,
            encoder=encoder,
            scratch=scratch,
            minutes=minutes,
            steps=steps,
            batch=batch,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    if os.environ.get("RANK", "0") == "0":
        _report(model.card, out)


def _report(card: "Card", out: Path) -> None:
    if card.classes:
        console.print(f"Classes: {', '.join(card.classes)}")
    settings = {name: value for name, value in card.trained_on.settings.items() if value is not None}
    for line in figures(settings | card.scores):
        console.print(line)
    if card.mpp is None and card.classes and card.encoder and not card.whole_slide:
        console.print("Note: the data's resolution is unknown. To use the model on slides, train with --mpp.")
    print(out)
