"""A slide as napari images: one for RGB, and one for each channel of others."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_wsitx.classes import hex_color
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Bounds, Window
from napari_wsitx.slides.color_profile import to_srgb
from napari_wsitx.slides.damage import read_around_damage, stripes
from napari_wsitx.slides.pyramid import Pyramid
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.placement import Placement

_log = logging.getLogger(__name__)
_SLIDE = "wsitx_slide"
_CHANNELS_SHOWN = 4

LayerData = tuple[Any, dict[str, Any], str]


def slide_layer_data(slide: Slide) -> LayerData:
    """The layer that stands for the slide. Of several channels, it shows the first."""
    for_screen = to_srgb(None if slide.channels else slide.profile)

    def read(window: Window) -> np.ndarray:
        try:
            cells = read_around_damage(slide.read_stored, window, slide.blank)
        except WsitxError as error:  # raised in a draw, it would stop the whole canvas
            _log.warning(str(error))
            return stripes(window, slide.blank)
        return for_screen(cells) if for_screen else cells

    reference = _Reference(slide, Pyramid(slide.level_windows, read, slide.blank))
    data, options, kind = _layer_data(reference, 0)
    return data, options | {"metadata": {_SLIDE: reference}}, kind


def other_channels(layer: Layer) -> list[LayerData]:
    reference = layer.metadata[_SLIDE]
    return [_layer_data(reference, number) for number in range(1, len(reference.slide.channels))]


def read_ahead(layer: Layer, view: Bounds, is_wanted: Callable[[], bool]) -> None:
    """So that the next pan finds its pixels decoded."""
    read = layer.metadata[_SLIDE].pyramid.read_around
    threading.Thread(target=read, args=(layer.data_level, view, is_wanted), name="wsitx-read-ahead").start()


def slide_of(layer: Layer) -> Slide | None:
    reference = layer.metadata.get(_SLIDE)
    return reference and reference.slide


class _Reference:
    def __init__(self, slide: Slide, pyramid: Pyramid) -> None:
        self.slide, self.pyramid = slide, pyramid

    def __deepcopy__(self, memo: object) -> None:
        """A duplicate of the layer is only a picture."""


def _layer_data(reference: _Reference, number: int) -> LayerData:
    slide, levels = reference.slide, reference.pyramid.levels
    options = {
        "name": slide.path.stem,
        "rgb": not slide.channels,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "cache": False,  # napari's own cache grows to a quarter of the machine's memory
        **Placement(slide.mpp).of(slide.frame.window()),
    }
    if slide.channels:
        levels, channel = [level[..., number] for level in levels], slide.channels[number]
        options["contrast_limits"] = channel.limits
        if len(slide.channels) > 1:
            options |= {
                "name": f"{slide.path.stem}: {channel.name}",
                "colormap": hex_color(channel.color),
                "blending": "additive",
                "visible": number < _CHANNELS_SHOWN,
            }
    return levels if len(levels) > 1 else levels[0], options, "image"
