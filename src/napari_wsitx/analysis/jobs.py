"""The three jobs that go back to a slide's pixels: encoding, relevancy and segmentation."""

import copy
from functools import partial
from pathlib import Path

from napari_wsitx.analysis.blending import Blender
from napari_wsitx.analysis.job import EachTile, TileJob
from napari_wsitx.analysis.views import ENCODING
from napari_wsitx.models.encoder import Encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.trained import Classifier, Segmenter
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.slide import Slide

# A block's side in model pixels: under half a second's work on two cores, so that the window can turn quickly.
_ENCODING_BLOCK = 1344
_RELEVANCY_BLOCK = 448
_MASK_BLOCK = 768


def encoding_job(cache_folder: Path, slide: Slide, grid: TileGrid, encoder: Encoder) -> TileJob:
    """Features and attention."""
    kind = "varied" if encoder.recipe["varied"] else ENCODING
    layout = {
        "encoder": Path(encoder.name).name,
        "features": encoder.feature_count,
        "heads": encoder.heads,
        "patches": encoder.patches,
    }
    width = encoder.feature_count + encoder.heads * encoder.patches**2
    block = max(_ENCODING_BLOCK // grid.size, 1)
    cache = TileCache.open_for_slide(cache_folder, slide, kind, encoder.recipe | layout, grid, block, width, "float16")
    return TileJob(
        slide, cache, EachTile(slide, grid, encoder.encode, encoder.appetite()), f"Encoding {slide.path.name}"
    )


def relevancy_job(
    cache_folder: Path, slide: Slide, classifier: Classifier, encoder: Encoder, name: str, method: str
) -> TileJob:
    target, grid = classifier.card.class_index(name), classifier.card.grid(slide)
    head = copy.deepcopy(classifier.network).to(encoder.runtime.device)
    explain = encoder.explainer(partial(head.log_odds, target=target), method)
    recipe = encoder.recipe | {"model": classifier.card.id, "target": target, "method": method}
    block = max(_RELEVANCY_BLOCK // grid.size, 1)
    cache = TileCache.open_for_slide(
        cache_folder, slide, "relevancy", recipe, grid, block, encoder.patches**2, "float16"
    )
    return TileJob(
        slide, cache, EachTile(slide, grid, explain, explain.appetite(grid.size) // 2), f"Relevancy for {name}"
    )


def segmentation_job(cache_folder: Path, slide: Slide, segmenter: Segmenter, runtime: Runtime) -> TileJob:
    grid = segmenter.card.grid(slide)
    recipe = {"model": segmenter.card.id, "precision": runtime.precision}
    block = max(_MASK_BLOCK // grid.size, 1)
    cache = TileCache.open_for_slide(cache_folder, slide, "mask", recipe, grid, block, 2 * grid.size**2, "float16")
    run = segmenter.probabilities(runtime)
    blender = Blender(slide, grid, run, run.appetite(grid.size + grid.overlap) // 2)
    return TileJob(slide, cache, blender, f"Segmenting {slide.path.name}")
