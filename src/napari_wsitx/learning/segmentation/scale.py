"""How much of each image a segmenter's window spans."""

from dataclasses import dataclass

import numpy as np

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.segmentation.scenes import Scene, SceneSet
from napari_wsitx.presets import ARCHITECTURES
from napari_wsitx.project.cards import Card
from napari_wsitx.slides.slide import checked_mpp, shared_mpp

# Windows are larger than most crops. With more context, a mask depends less on where they lie.
_WINDOW, _STRIDE = 512, 384
_USUAL_MPP = 1.0
_COARSEST_STEP = 2  # for images of unknown resolution


@dataclass(frozen=True)
class Scale:
    crop: int
    window: int
    stride: int
    mpp: float | None
    """Of the network's input."""
    steps: list[float]
    """For each scene, how many of its pixels one of the network's spans."""
    whole_slide: bool = False


def choose_scale(
    data: SceneSet,
    architecture: str,
    mpp: float | None,
    model_mpp: float | None,
    whole_slide: bool,
    earlier: Card | None,
) -> Scale:
    """`mpp` is that of image files. A model that goes on from an `earlier` one keeps its scale."""
    design, scenes = ARCHITECTURES[architecture], data.scenes
    for scene in scenes if data.are_slides else ():
        scene.image().require_brightfield()
    if earlier.whole_slide if earlier else whole_slide:
        return Scale(_WINDOW, _WINDOW, _WINDOW, None, [_longer_side(each) / _WINDOW for each in scenes], True)
    if earlier:
        if data.are_slides:
            steps = [(grid := earlier.grid(each.image())).side / grid.size for each in scenes]
        else:
            steps = [earlier.side_on_images(mpp) / earlier.tile_size] * len(scenes)
        return Scale(design.crop, earlier.tile_size, earlier.stride or earlier.tile_size, earlier.mpp, steps)
    wanted = model_mpp and checked_mpp(model_mpp)
    if data.are_slides:
        slides = [each.image() for each in scenes]
        # Never finer than the data, which would only enlarge it.
        wanted = wanted or max(_USUAL_MPP, min(slide.mpp or 0 for slide in slides))
        return Scale(
            design.crop, _WINDOW, _STRIDE, shared_mpp(slides, wanted), [each.step_for(wanted) for each in slides]
        )
    if mpp is not None:
        wanted = wanted or max(_USUAL_MPP, checked_mpp(mpp))
        return Scale(design.crop, _WINDOW, _STRIDE, wanted, [wanted / mpp] * len(scenes))
    if wanted:
        raise WsitxError("--model-mpp needs the images' own resolution. Give that with --mpp.")
    usual_side = np.median([min(each.frame.width, each.frame.height) for each in scenes])
    return Scale(
        design.crop,
        _WINDOW,
        _STRIDE,
        None,
        [float(np.clip(usual_side / design.crop, 1, _COARSEST_STEP))] * len(scenes),
    )


def _longer_side(scene: Scene) -> int:
    return max(scene.frame.width, scene.frame.height)
