"""What `napari.yaml` contributes: the reader, the writer and the sample.

What a slide's first picture can do without is imported later.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari

from napari_wsitx.errors import WsitxError
from napari_wsitx.rasters.opening import SCANNER_SUFFIXES, is_image
from napari_wsitx.slides.opening import open_slide
from napari_wsitx.viewer.slide_layer import slide_layer_data, slide_of

LayerData = tuple[Any, ...]


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    if is_image(first := _paths(path)[0]):
        return _read
    from napari_wsitx.viewer.opener import can_open

    return _read if can_open(first) else None


def _read(path: str | list[str]) -> list[LayerData]:
    paths, viewer = _paths(path), napari.current_viewer()
    if not all(_is_slide(each, viewer) for each in paths):
        if viewer is None:
            raise WsitxError(f"Open the slide first, and then its annotations ({paths[0].name}).")
        _workspace(viewer).open_files(paths)
        return [(None,)]
    layers: list[LayerData] = [slide_layer_data(open_slide(each)) for each in paths]
    if viewer is not None:
        from napari_wsitx.viewer.napari_internals import after_a_draw

        after_a_draw(viewer, lambda: _workspace(viewer))
    return layers


def _is_slide(path: Path, viewer: napari.Viewer | None) -> bool:
    has_slide = viewer is not None and any(map(slide_of, viewer.layers))
    if path.is_file() and (path.suffix.lower() in SCANNER_SUFFIXES or not has_slide):
        return is_image(path)
    from napari_wsitx.analysis.stored import result_folders
    from napari_wsitx.viewer.opener import is_mask

    return is_image(path) and not result_folders(path) and not (has_slide and is_mask(path))


def sample() -> list[LayerData]:
    from napari_wsitx import Project, demo

    viewer = napari.current_viewer()
    return [slide_layer_data(demo.open_sample(Project() if viewer is None else _workspace(viewer).project))]


def write_geojson(path: str, layers: Sequence[LayerData]) -> list[str]:
    return _write(Path(path), layers, "geojson")


def write_ome_zarr(path: str, layers: Sequence[LayerData]) -> list[str]:
    return _write(Path(path), layers, "ome-zarr")


def _write(typed: Path, layers: Sequence[LayerData], format_name: str) -> list[str]:
    """Export from the store: the layer itself holds only the present view."""
    from napari_wsitx import Project
    from napari_wsitx.labels.formats import WRITABLE, with_suffix
    from napari_wsitx.viewer.label_layer import SOURCE

    sources = [options["metadata"][SOURCE] for _, options, _ in layers if SOURCE in options["metadata"]]
    if not sources:
        raise WsitxError("Select the layer named 'labels' to export a slide's labels.")
    folder, key = sources[0]
    project = Project(folder)
    [record] = (each for each in project.slides() if each.key == key)
    path = with_suffix(typed, next(each for each in WRITABLE if each.name == format_name))
    project.labels(record).export(path, overwrite=path == typed)  # napari's dialog has asked about that name
    return [str(path)]


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(each) for each in (path if isinstance(path, list) else [path])]


def _workspace(viewer: napari.Viewer) -> Any:
    from napari_wsitx.viewer.launch import open_workbench  # a reader must import without Qt

    return open_workbench(viewer)
