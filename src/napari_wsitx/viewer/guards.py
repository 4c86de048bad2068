"""Keeping napari from crashing, stalling, asking for gigabytes, or moving a slide from under its labels."""

import gc
import logging
import math
import sys
from collections.abc import Collection

from napari import Viewer
from napari.layers import Layer

from napari_wsitx.viewer import napari_internals

_log = logging.getLogger(__name__)
_MOST_PIXELS_AT_ONCE = 8192**2
_MODULES_WORTH_FREEZING = 300
_modules_frozen = 0


def guard_layer_removal(viewer: Viewer) -> None:
    """napari deletes a layer's GL objects with no context current, and on Mesa the next draw then crashes."""
    canvas = napari_internals.canvas_widget(viewer)
    viewer.layers.events.removing.connect(lambda event: canvas.makeCurrent())


def guard_against_slow_collection(viewer: Viewer, ours: Collection[Layer]) -> None:
    """napari collects garbage for each layer that goes, which takes 0.4 s once torch's objects are among it.

    So what large imports have made is set aside. Whatever else is alive then is never collected either, so that
    waits until the window holds none of the user's own layers.
    """
    global _modules_frozen
    if len(sys.modules) > _modules_frozen + _MODULES_WORTH_FREEZING and len(ours) == len(viewer.layers):
        _modules_frozen = len(sys.modules)
        gc.freeze()


def guard_resolution_lock(layer: Layer) -> None:
    """Fixing a level in the resolution drop-down reads all of that level, before any event could object."""
    refresh = layer.refresh

    def guarded(*arguments: object, **options: object) -> None:
        level = layer.locked_data_level
        if level is not None and math.prod(layer.level_shapes[level].tolist()) > _MOST_PIXELS_AT_ONCE:
            _log.warning("That level is too large to load whole. Zoom in to see it.")
            layer.locked_data_level = None
        else:
            refresh(*arguments, **options)

    layer.refresh = guarded


def guard_placement(layer: Layer) -> None:
    """Dragging the slide or its labels apart would put later strokes on the wrong tissue."""

    def leave_transform_mode(event: object) -> None:
        if layer.mode == "transform":
            layer.mode = "pan_zoom"

    layer.events.mode.connect(leave_transform_mode)
