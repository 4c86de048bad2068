"""One picture of a slide beside its maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from napari_wsitx.analysis.maps import Map
from napari_wsitx.analysis.masked_map import MaskedMap
from napari_wsitx.analysis.regions import Region
from napari_wsitx.frame import Window
from napari_wsitx.slides.slide import Slide
from napari_wsitx.slides.tissue import TissueMask

_SIDE = 1024  # cells
_COLUMNS = 4


def write_overview(
    path: Path, slide: Slide, tissue: TissueMask, maps: Sequence[Map], regions: Sequence[Region]
) -> None:
    window = slide.frame.window().pyramid(_SIDE)[-1]
    thumbnail = slide.picture(window)
    columns = min(len(maps) + 1, _COLUMNS)
    rows = -(-(len(maps) + 1) // columns)
    aspect = float(np.clip(slide.height / slide.width, 0.4, 1.6))
    figure = Figure(figsize=(4.4 * columns, (3.6 * aspect + 0.6) * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(maps) + 1)]
    for panel, title in zip(panels, ["regions of interest", *(each.spec.name for each in maps)], strict=True):
        panel.imshow(thumbnail, extent=_extent(window))
        panel.set(title=title, xticks=[], yticks=[], xlim=(0, slide.width), ylim=(slide.height, 0))
    for rank, region in enumerate(regions, 1):
        left, top, right, bottom = region.bounds
        panels[0].add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor="teal"))
        panels[0].text(left, top, str(rank), color="teal", va="bottom")
    for panel, source in zip(panels[1:], maps, strict=True):
        tile_map = MaskedMap(source, tissue, slide.frame)
        number = next(n for n, each in enumerate(tile_map.windows) if max(each.shape) <= _SIDE)
        cells, extent = np.asarray(tile_map.levels[number]), _extent(tile_map.windows[number])
        if classes := tile_map.spec.classes:
            colors = np.array([(0, 0, 0, 0), *((*each.color, 170) for each in classes)], np.uint8)
            panel.imshow(colors[cells], extent=extent, interpolation="nearest")
            handles = [Patch(color=tuple(np.divide(each.color, 255))) for each in classes]
            for text in panel.legend(handles, [f" {each.name}" for each in classes], fontsize="small").get_texts():
                text.set_parse_math(False)
        elif np.isfinite(cells).any():
            low, high = np.nanpercentile(cells.astype(np.float32), (1, 99))
            image = panel.imshow(cells, extent=extent, interpolation="nearest", alpha=0.8, vmin=low, vmax=high)
            figure.colorbar(image, ax=panel, shrink=0.6)
    figure.savefig(path, format="png", dpi=100)


def _extent(window: Window) -> tuple[float, float, float, float]:
    left, top, right, bottom = window.bounds
    return left, right, bottom, top
