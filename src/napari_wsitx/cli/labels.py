"""`wsitx labels`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_wsitx as wsitx
from napari_wsitx.cli.console import console, progress_bar
from napari_wsitx.cli.options import ClassTable, FormatName, InPixels, Mpp, Overwrite, ProjectFolder, SlideFile, Slides

app = typer.Typer(help="Move annotations in and out.", no_args_is_help=True)

AnnotationFile = Annotated[Path, Argument(metavar="FILE", help="An annotation file.")]


@app.command("import")
def import_labels(
    slide: SlideFile,
    file: AnnotationFile,
    format: FormatName = None,
    classes: ClassTable = None,
    project: ProjectFolder = None,
    mpp: Mpp = None,
    in_pixels: InPixels = False,
) -> None:
    """Add a file's annotations, or a mask's, to a slide's labels, as one undoable step."""
    opened, home = wsitx.open_slide(slide, mpp), wsitx.Project(project)
    with progress_bar() as progress:
        added = home.labels(home.work_in_pixels(opened) if in_pixels else opened).load(
            file, format, classes=classes, progress=progress
        )
    print(f"Imported {added} annotations." + ("" if added else " The file holds none that the slide lacks."))


@app.command()
def export(
    slide: SlideFile,
    file: AnnotationFile,
    format: FormatName = None,
    with_pixels: Annotated[bool, Option("--with-pixels", help="Put the slide into an OME-Zarr too.")] = False,
    overwrite: Overwrite = False,
    project: ProjectFolder = None,
    mpp: Mpp = None,
) -> None:
    """Write a slide's labels to a file."""
    opened, home = wsitx.open_slide(slide, mpp), wsitx.Project(project, read_only=mpp is None)
    store = home.labels(opened)
    if not store.journal.has_history():
        raise wsitx.WsitxError(f"{slide} has never been labelled in {home.folder}. Name its project with --project.")
    with progress_bar() as progress:
        store.export(file, format, overwrite=overwrite, pixels=opened.read if with_pixels else None, progress=progress)
    print(file)


@app.command("slides")
def slide_labels(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="`path` or `slide`, `label`, and optionally `patient`.")],
    slides: Annotated[list[Path] | None, Argument(metavar="[SLIDE]...", help="Slides or folders to add first.")] = None,
    project: ProjectFolder = None,
) -> None:
    """Give the project's slides one label each, for `wsitx train mil`."""
    from napari_wsitx.slides.finding import slides_at

    home = wsitx.Project(project)
    for slide in (each for given in slides or [] for each in slides_at(given)):
        try:
            home.add(slide)
        except wsitx.WsitxError as error:
            console.print(f"Note: {error}")
    print(f"Labelled {home.slide_labels.load(file)} slides.")


@app.command("training-set")
def training_set(
    out: Annotated[Path, Argument(metavar="DIR", help="The folder to write.")],
    masks: Annotated[bool, Option("--masks", help="Write images/ and masks/ in place of class folders.")] = False,
    slide: Slides = None,
    tile_size: Annotated[int | None, Option(min=1, help="In pixels. Default: the slide's, or 512 with masks.")] = None,
    tile_mpp: Annotated[float, Option(help="The tiles' microns per pixel.")] = 0.5,
    project: ProjectFolder = None,
) -> None:
    """Cut the project's labelled slides into files for training."""
    with progress_bar() as progress:
        count = wsitx.export_training_set(
            project, out, slides=slide, masks=masks, tile_size=tile_size, tile_mpp=tile_mpp, progress=progress
        )
    print(f"Wrote {count} tiles to {out}.")


@app.command()
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="An annotation file.")],
    out: Annotated[Path, Argument(metavar="OUT", help="The file to write.")],
    slide: Annotated[Path | None, Option(help="The annotations' slide. Masks, areas and NDPA need it.")] = None,
    format: FormatName = None,
    classes: ClassTable = None,
    overwrite: Overwrite = False,
    project: ProjectFolder = None,
) -> None:
    """Convert an annotation file, leaving the project as it is."""
    with progress_bar() as progress:
        wsitx.convert_labels(
            source, out, slide, format=format, classes=classes, overwrite=overwrite, project=project, progress=progress
        )
    print(out)


@app.command()
def compare(
    slide: SlideFile,
    file: Annotated[Path, Argument(metavar="FILE", help="A second reader's annotations of the slide.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    project: ProjectFolder = None,
) -> None:
    """Dice and kappa for each class, between the project's labels and a second reader's."""
    scores = wsitx.compare_labels(slide, file, project=wsitx.Project(project, read_only=True))
    if as_json:
        print(json.dumps({name: asdict(each) for name, each in scores.items()}))
    else:
        print(" dice  kappa  class")
        for name, each in scores.items():
            print(f"{each.dice:5.3f} {each.kappa:6.3f}  {name}")


@app.command()
def log(
    file: Annotated[Path, Argument(metavar="FILE.csv")], overwrite: Overwrite = False, project: ProjectFolder = None
) -> None:
    """Write the project's review decisions: what, when, by whom and from which model."""
    decision_count = wsitx.Project(project, read_only=True).export_decisions(file, overwrite=overwrite)
    print(f"Wrote {decision_count} decisions to {file}.")
