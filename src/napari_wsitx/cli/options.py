"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_wsitx.presets import PRECISIONS

SlideFile = Annotated[Path, Argument(metavar="SLIDE", help="A whole-slide image.")]
ModelOut = Annotated[Path, Option("--out", metavar="MODEL", help="The folder to save the model in.")]
ProjectFolder = Annotated[
    Path | None,
    Option(
        "--project",
        metavar="DIR",
        help="The project folder. Default: WSITX_PROJECT, or else your default project.",
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help=f"{', '.join(PRECISIONS)}.")]
Mpp = Annotated[float | None, Option(help="The input's true microns per pixel. It overrides the file's.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
UnusedSeed = Annotated[int, Option(min=0, help="No effect: this command makes no random choice.")]
DataProject = Annotated[
    Path | None,
    Option(
        "--project",
        metavar="DIR",
        help="The project that holds the cache and review decisions, unless DATA is itself a project. "
        "Default: WSITX_PROJECT, or else your default project.",
    ),
]
TileSize = Annotated[
    int | None,
    Option(
        min=1,
        help="Tile side in pixels: 64 or 112 suits a small biopsy. Default: as chosen in the window, or 224.",
    ),
]
FormatName = Annotated[
    str | None,
    Option("--format", help="Such as geojson, asap, imagescope or ome-tiff. Default: by the file."),
]
ClassTable = Annotated[
    Path | None, Option("--classes", metavar="FILE.csv", help="For a mask: `class`, with `color` or `value`.")
]
InPixels = Annotated[
    bool,
    Option("--in-pixels", help="Let models take a slide of unknown resolution as it is. The project remembers it."),
]
EncoderName = Annotated[
    str | None,
    Option(
        "--encoder",
        metavar="NAME",
        help="A timm ViT, a hub id, a folder or file of weights, or a preset such as uni. Default: DINO ViT-S/16.",
    ),
]
Ignore = Annotated[
    str | None, Option(metavar="VALUE", help="The masks' value, or #RRGGBB colour, of unlabelled pixels.")
]
Steps = Annotated[int | None, Option(help="Training steps. Unlike a time, they make a run repeatable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Also replace a file that wsitx did not write.")]
LabelledData = Annotated[
    Path, Argument(metavar="DATA", help="A project, a folder of class folders, or a CSV with `path` and `label`.")
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
Slides = Annotated[list[Path] | None, Option("--slide", help="Use only this slide of a project. Repeat it for more.")]
