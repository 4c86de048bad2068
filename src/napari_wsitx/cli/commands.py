"""The top-level commands."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_wsitx as wsitx
from napari_wsitx.cli import labels, quality, train
from napari_wsitx.cli import project as project_commands
from napari_wsitx.cli.console import console, progress_bar
from napari_wsitx.cli.options import (
    DataProject,
    Device,
    EncoderName,
    InPixels,
    ModelFolder,
    Mpp,
    Precision,
    ProjectFolder,
    Seed,
    SlideFile,
    TileSize,
    UnusedSeed,
)
from napari_wsitx.presets import DEFAULT_METHOD

Find = Annotated[str | None, Option(metavar="CLASS", help="List the regions of this class. Default: unusual tissue.")]

app = typer.Typer(
    help="Whole-slide pathology with vision transformers. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(quality.app)
app.add_typer(project_commands.app)
app.add_typer(labels.app, name="labels")
app.add_typer(train.app, name="train")


@app.command()
def demo(
    headless: Annotated[bool, Option("--headless", help="Write files instead of opening a window.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="Where the headless demo writes.")] = Path("wsitx-demo"),
    minutes: Annotated[float, Option(help="The most time that the segmenter trains for.")] = 2.5,
    project: ProjectFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Train on the sample slide and show every layer."""
    if headless or not _has_display():
        from napari_wsitx.demo import run_headless

        if not headless:
            console.print("There is no display, so the demo writes files.")
        with progress_bar() as progress:
            options = {
                "device": device,
                "precision": precision,
                "mpp": mpp,
                "seed": seed,
                "progress": progress,
            }
            folder = run_headless(wsitx.Project(project), out, minutes=minutes, **options)  # type: ignore[arg-type]
        print(folder)
    else:
        from napari_wsitx.viewer.launch import launch

        launch(wsitx.Project(project), [], device, precision, mpp, seed, demo_minutes=minutes)


@app.command()
def view(
    slides: Annotated[list[Path] | None, Argument(metavar="[SLIDE]...", help="Slides, or folders of them.")] = None,
    encoder: EncoderName = None,
    project: ProjectFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: Seed = 0,
) -> None:
    """Open napari with the Workbench."""
    from napari_wsitx.slides.finding import is_plain_folder, slides_at

    # The window reports a folder's broken files, and opens the rest with their annotations.
    folders = [path for path in slides or [] if is_plain_folder(path)]
    named = [each for path in slides or [] if mpp or path not in folders for each in slides_at(path)]
    opened = [wsitx.open_slide(path) for path in named]
    if not _has_display():
        raise wsitx.WsitxError("There is no display to open a window on. Use `wsitx analyze`, which needs none.")
    from napari_wsitx.viewer.launch import launch

    launch(wsitx.Project(project), opened, device, precision, mpp, seed, encoder=encoder, folders=folders)


@app.command()
def info(
    slide: SlideFile,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    project: ProjectFolder = None,
    mpp: Mpp = None,
) -> None:
    """Print a slide's size, resolution and levels."""
    from napari_wsitx.project.location import remembered_mpp

    opened = wsitx.open_slide(slide, mpp)
    if mpp is None:
        opened = opened.with_mpp(remembered_mpp(project, opened))
    levels = [{"width": each.width, "height": each.height, "downsample": each.step} for each in opened.level_windows]
    if as_json:
        print(
            json.dumps(
                {
                    "width": opened.width,
                    "height": opened.height,
                    "mpp": opened.mpp,
                    "levels": levels,
                    "kind": opened.kind,
                }
            )
        )
    else:
        print(f"size        {opened.width} x {opened.height} px")
        print(f"resolution  {f'{opened.mpp:g} um/px' if opened.mpp else 'unknown (models need --mpp)'}")
        print(f"kind        {opened.kind}")
        print("levels      " + ", ".join(f"{each['width']} x {each['height']}" for each in levels))


@app.command()
def analyze(
    slides: Annotated[list[Path], Argument(metavar="SLIDE...", help="Whole-slide images, or folders of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Each slide gets a folder here.")],
    model: Annotated[
        list[Path] | None, Option(help="A classifier, segmenter or slide model. Repeat it for more.")
    ] = None,
    relevancy: Annotated[str | None, Option(metavar="CLASS", help="Map the evidence for this class.")] = None,
    relevancy_method: Annotated[str, Option(help="For --relevancy: libra, generic or lrp.")] = DEFAULT_METHOD,
    find: Find = None,
    encoder: EncoderName = None,
    tile_size: TileSize = None,
    region: Annotated[Path | None, Option(metavar="FILE", help="Keep to the areas of this annotation file.")] = None,
    in_pixels: InPixels = False,
    tiff: Annotated[bool, Option("--tiff", help="Also write each map as an OME-TIFF.")] = False,
    polygons: Annotated[bool, Option("--polygons", help="Also write each map of classes as GeoJSON.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask scheduler's workers.")] = None,
    project: ProjectFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: UnusedSeed = 0,
) -> None:
    """Run attention, and any models given, over whole slides. Run it again to resume."""
    _report_unused_seed(seed)
    if relevancy is None and relevancy_method != DEFAULT_METHOD:
        console.print("Note: --relevancy-method has no effect without --relevancy.")
    with progress_bar() as progress:
        folders = wsitx.analyze(
            slides,
            out,
            models=model or [],
            relevancy=relevancy,
            relevancy_method=relevancy_method,
            find=find,
            encoder=encoder,
            tile_size=tile_size,
            region=region,
            in_pixels=in_pixels,
            tiff=tiff,
            polygons=polygons,
            scheduler=scheduler,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            seed=seed,
            progress=progress,
        )
    print(*folders, sep="\n")


@app.command()
def regions(
    slide: SlideFile,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for their tables and pictures.")],
    model: Annotated[Path | None, Option(help="A classifier, for --find.")] = None,
    find: Find = None,
    quick: Annotated[bool, Option("--quick", help="Stop after a sparse first pass, in seconds.")] = False,
    calibration: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Places as slide_x, slide_y, stage_x, stage_y, for a position list."),
    ] = None,
    stage: Annotated[str, Option(help="With --calibration: the XY stage's name in Micro-Manager.")] = "XYStage",
    encoder: EncoderName = None,
    project: ProjectFolder = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: UnusedSeed = 0,
) -> None:
    """Find a slide's regions of interest."""
    _report_unused_seed(seed)
    with progress_bar() as progress:
        wsitx.find_regions(
            slide,
            out,
            model=model,
            find=find,
            quick=quick,
            calibration=calibration,
            stage=stage,
            encoder=encoder,
            project=project,
            device=device,
            precision=precision,
            mpp=mpp,
            progress=progress,
        )
    print(out)


@app.command()
def predict(
    model: ModelFolder,
    data: Annotated[Path, Argument(metavar="DATA", help="A folder of images, or a CSV with a `path` column.")],
    out: Annotated[Path, Option(help="A CSV; for a segmenter, a folder of masks.")],
    project: DataProject = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: Mpp = None,
    seed: UnusedSeed = 0,
) -> None:
    """Apply a model to image files, or a slide model to bags."""
    _report_unused_seed(seed)
    with progress_bar() as progress:
        wsitx.predict(model, data, out, project=project, device=device, precision=precision, mpp=mpp, progress=progress)
    print(out)


def _report_unused_seed(seed: int) -> None:
    if seed:
        console.print(f"Note: --seed {seed} has no effect, as this command makes no random choice.")


def _has_display() -> bool:
    return sys.platform != "linux" or any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))
