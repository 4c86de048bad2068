"""Writing one slide's folder of results."""

import json
import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from shapely import Geometry

from napari_wsitx import ome_zarr
from napari_wsitx.analysis.map_files import formats_for, write_map
from napari_wsitx.analysis.maps import Map
from napari_wsitx.analysis.masked_map import MaskedMap
from napari_wsitx.analysis.overview import write_overview
from napari_wsitx.analysis.region_files import write_tables
from napari_wsitx.analysis.results import Plan, Results
from napari_wsitx.analysis.stored import MAPS, RUN, earlier_run
from napari_wsitx.classes import TissueClass, default_color
from napari_wsitx.labels.exchange.document import Document, Format
from napari_wsitx.labels.formats import label_images
from napari_wsitx.outputs import GENERATOR, check_replaceable, staged_folder, write_csv
from napari_wsitx.slides.slide import Slide
from napari_wsitx.slides.tissue import TissueMask

_log = logging.getLogger(__name__)


def described(
    slide: Slide, title: str, plan: Plan, results: Results, region: Geometry | None, seconds: float
) -> dict[str, Any]:
    verdict, slide_model = results.verdict, plan.slide_model
    return {
        "generator": GENERATOR,
        "version": version("napari-wsitx"),
        "slide": {
            "name": title,
            "key": slide.key,
            "width": slide.width,
            "height": slide.height,
            "mpp": slide.mpp,
            "icc_profile": "not applied" if slide.profile else None,
        },
        "region": region and region.bounds,
        "tiles": {
            "count": len(results.table),
            "unread": int(results.table.unread.sum()),
            "size": results.grid.side,
            "model_size": results.grid.size,
        },
        "encoder": {
            "name": Path(results.encoder.name).name,
            "arithmetic": results.encoder.arithmetic,
            **results.encoder.recipe,
        },
        "regions_of": plan.find or plan.relevancy,
        "device": str(plan.runtime.device),
        "models": [
            model.card.model_dump(mode="json", exclude={"history", "held_out_scores", "trained_on"})
            for model in plan.models
        ],
        "relevancy": None if plan.relevancy is None else {"class": plan.relevancy, "method": plan.relevancy_method},
        "slide_model": verdict
        and slide_model
        and {
            "prediction": slide_model.card.classes[int(np.argmax(verdict.probabilities))],
            "probabilities": dict(zip(slide_model.card.classes, verdict.probabilities, strict=True)),
            "evidence_for": verdict.explained,
        },
        "seed": plan.seed,
        "seconds": round(seconds, 2),
    }


def write_results(folder: Path, slide: Slide, results: Results, run: dict[str, Any], also: Sequence[Format]) -> None:
    if not len(results.table):
        _log.warning(f"Found no tissue on {slide.path.name}.")
    document = Document([], slide.frame)
    # Attention and relevancy stay whole, as each tile's values are relative to each other.
    maps: list[Map] = [
        MaskedMap(each, results.tissue, slide.frame) if each.spec.cells == 1 else each for each in results.maps
    ]
    extras = {
        f"{each.spec.name}{format.suffixes[0]}": (each, format)
        for each in maps
        for format in also
        if format in formats_for(each)
    }
    for name, (_, format) in extras.items():
        if (folder / name).exists():
            check_replaceable(folder / name, format.is_our_output)
    with staged_folder(folder, last=RUN, obsolete=earlier_run(folder).get("extras", ())) as partial:
        write_csv(partial / "tiles.csv", results.table.header, results.table.rows())
        _write_maps(partial / MAPS, results.tissue, maps, document)
        for name, (tile_map, format) in extras.items():
            write_map(partial / name, tile_map, document, format)
        write_tables(partial, results.regions, slide.frame)
        write_overview(partial / "overview.png", slide, results.tissue, results.maps, results.regions)
        text = json.dumps(run | {"extras": list(extras)}, indent=2, ensure_ascii=False)
        (partial / RUN).write_text(text, encoding="utf-8")


def _write_maps(path: Path, tissue: TissueMask, maps: Sequence[Map], document: Document) -> None:
    ome_zarr.create_group(path, maps=["tissue", *(each.spec.name for each in maps)])
    levels, classes = tissue.window.pyramid(ome_zarr.CHUNK), [TissueClass(1, "tissue", default_color(0))]
    ome_zarr.write_image(path / "tissue", levels, tissue.on, np.uint8, document.require_frame().mpp, classes=classes)
    for each in maps:
        write_map(path / each.spec.name, each, document, label_images.OME_ZARR)
