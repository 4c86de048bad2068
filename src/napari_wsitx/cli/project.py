"""Commands about the project itself."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_wsitx as wsitx
from napari_wsitx.cli.console import console
from napari_wsitx.cli.options import ProjectFolder

app = typer.Typer()
slides_app = typer.Typer(help="List, relink and remove the project's slides.", no_args_is_help=True)
app.add_typer(slides_app, name="slides")

ProjectSlide = Annotated[str, Argument(metavar="SLIDE", help="Its code, path or file name in the project.")]


@app.command()
def cache(
    slides: Annotated[list[Path] | None, Argument(metavar="[SLIDE]...", help="List or clear only these.")] = None,
    clear: Annotated[bool, Option("--clear", help="Remove the results. Labels and models stay.")] = False,
    limit: Annotated[float | None, Option(metavar="GB", help="For the whole cache, from now on. inf lifts it.")] = None,
    project: ProjectFolder = None,
) -> None:
    """List the room that each slide's cached results take, limit it, or clear it."""
    from napari_wsitx.project.cache_space import IMAGE_FILES, in_words

    if project and limit is None and not wsitx.Project.exists(project):
        raise wsitx.WsitxError(f"{project} is not a project. Check the path.")
    home = wsitx.Project(project, read_only=limit is None)
    keys = {home.find_slide(wsitx.open_slide(each)).key for each in slides} if slides else None
    if limit is not None:
        home.cache.limit, before = limit, home.cache.size()
        home.cache.trim()
        if (removed := before - home.cache.size()) > 0:
            console.print(f"Removed {in_words(removed)}, of the slides that were used longest ago.")
    if clear:
        console.print(f"Cleared {in_words(home.cache.clear(keys))}.")
    names = {each.key: str(each.path) for each in home.slides()} | {IMAGE_FILES: "image files"}
    for entry in (entries := home.cache.entries()):
        if keys is None or entry.name in keys:
            print(in_words(entry.size), names.get(entry.name, entry.name), sep="\t")
    most = "no limit" if home.cache.limit == math.inf else f"a limit of {home.cache.limit:g} GB"
    console.print(
        f"The cache in {home.cache_folder} takes {in_words(sum(each.size for each in entries))}, with {most}."
    )


@app.command()
def codes(
    on: Annotated[bool | None, Option("--on/--off", help="Whether exports give codes in place of names.")] = None,
    project: ProjectFolder = None,
) -> None:
    """Keep slide names out of the project's exports and reports, and list each slide's code."""
    home = wsitx.Project(project, read_only=on is None)
    if on is not None:
        home.uses_codes = on
    console.print(f"Exports give slides' {'codes' if home.uses_codes else 'names'}.")
    for record in home.slides():
        print(f"{record.code}\t{record.path}")


@app.command()
def restore(
    backup: Annotated[Path | None, Argument(help="A file in the project's backups/. Default: the newest.")] = None,
    project: ProjectFolder = None,
) -> None:
    """Replace the project's database with a backup. The replaced file is kept. Close the project's windows first."""
    print(f"Restored the project from {wsitx.Project.restore(project, backup)}.")


@slides_app.command("list")
def list_slides(project: ProjectFolder = None) -> None:
    """Print each slide's code, whether its file is there, and its path."""
    opened_project = wsitx.Project(project, read_only=True)
    for record in opened_project.slides():
        print(record.code, "found" if opened_project.is_at_hand(record) else "missing", record.path, sep="\t")


@slides_app.command("relink")
def relink_slide(
    slide: ProjectSlide,
    new_file: Annotated[Path, Argument(metavar="FILE", help="Another copy of the same scan.")],
    project: ProjectFolder = None,
) -> None:
    """Attach a slide's labels to another file."""
    print(f"The labels are now on {wsitx.Project(project).relink_slide(slide, new_file).path}.")


@slides_app.command("remove")
def remove_slide(slide: ProjectSlide, project: ProjectFolder = None) -> None:
    """Leave a slide out of the project. Its file is not touched, and opening it again brings its labels back."""
    wsitx.Project(project).remove_slide(slide)
    print(f"Removed {slide} from the project.")
