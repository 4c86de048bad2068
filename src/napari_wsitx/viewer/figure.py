"""The view as a figure, with a legend and a scale bar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_wsitx.classes import GREY, TissueClass, parse_color
from napari_wsitx.outputs import staged
from napari_wsitx.viewer import region_list

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

SUFFIXES = (".png", ".pdf", ".svg")
_DPI = 150


@dataclass(frozen=True)
class ColorScale:
    title: str
    limits: tuple[float, float]
    colors: np.ndarray


@dataclass(frozen=True)
class Snapshot:
    """Taken on the window's thread, and drawn on another."""

    pixels: np.ndarray
    pixel_size: float
    unit: str
    legends: dict[str, Sequence[TissueClass]]
    scale: ColorScale | None


def take_snapshot(session: "Session") -> Snapshot:
    viewer, slide = session.viewer, session.slide
    if session.region.layer:  # its handles would show
        session.region.layer.mode, session.region.layer.selected_data = "pan_zoom", set()
    bar = viewer.canvas.overlays.scale_bar
    was_visible, bar.visible = bar.visible, False
    try:
        pixels = viewer.screenshot(flash=False)[..., :3]
    finally:
        bar.visible = was_visible
    step = session.placement.screen_pixel(viewer) * viewer.canvas.size[1] / pixels.shape[1]
    if (part := pixels[session.placement.on_screen(viewer, slide.frame.bounds, step)]).size:
        pixels = part
    legends: dict[str, Sequence[TissueClass]] = {}
    if len(slide.channels) > 1:
        shown = zip(slide.channels, [session.slide_layer, *session.channel_layers], strict=True)
        legends["channels"] = [TissueClass(0, each.name, each.color) for each, layer in shown if layer.visible]
    if (labels := session.labels).layer.visible and labels.layer in viewer.layers:
        in_view = set(np.unique(labels.layer.data[labels.window.slices(session.view)]).tolist())
        legends["labels"] = [each for each in session.project.classes.all() if each.value in in_view]
    if any(shapely.box(*session.view).intersects(shapely.box(*each.bounds)) for each in session.regions.regions):
        legends["boxes"] = [TissueClass(0, region_list.CAPTION, parse_color(region_list.COLOR) or GREY)]
    scale = None
    if (showing := session.stack.showing) and showing.map.spec.classes:
        legends[showing.style.title] = showing.map.spec.classes
    elif showing:
        colors = showing.layer.colormap.map(np.linspace(0, 1, 256))
        scale = ColorScale(showing.style.title, tuple(showing.layer.contrast_limits), colors)
    unit = "\N{MICRO SIGN}m" if slide.mpp else "px"
    return Snapshot(pixels, step * session.placement.pixel, unit, legends, scale)


def write_figure(path: Path, snapshot: Snapshot) -> None:
    from matplotlib.cm import ScalarMappable  # slow to import
    from matplotlib.colors import ListedColormap, Normalize
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    height, width = snapshot.pixels.shape[:2]
    figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)
    panel = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    panel.imshow(snapshot.pixels, interpolation="none")
    length = _round_length(width * snapshot.pixel_size / 4)
    words = f"{length / 1000:g} mm" if length >= 1000 and snapshot.unit != "px" else f"{length:g} {snapshot.unit}"
    panel.add_artist(
        AnchoredSizeBar(
            panel.transData,
            length / snapshot.pixel_size,
            words,
            "lower right",
            pad=0.4,
            borderpad=0.6,
            sep=4,
            size_vertical=4,
        )
    )
    handles, names = [], []
    for title, classes in snapshot.legends.items():
        if classes:
            handles += [Patch(visible=False), *(Patch(color=tuple(np.divide(each.color, 255))) for each in classes)]
            names += [f"{title}:", *(f" {each.name}" for each in classes)]  # a leading "_" would hide a name
    if handles:
        legend = panel.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    if scale := snapshot.scale:
        strip = panel.inset_axes((0.2, -30 / height, 0.6, 16 / height))
        mappable = ScalarMappable(Normalize(*scale.limits), ListedColormap(scale.colors))
        figure.colorbar(mappable, cax=strip, orientation="horizontal").set_label(scale.title, parse_math=False)
    with staged(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), bbox_inches="tight", dpi=_DPI)


def _round_length(most: float) -> float:
    power = 10 ** math.floor(math.log10(most))
    return max(digit * power for digit in (1, 2, 5) if digit * power <= most)
