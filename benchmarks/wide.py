"""Every command on a usual input and on one ten times as large, and other formats and encoders."""

import os
from pathlib import Path

import numpy as np
import shapely
import tifffile
import timm
from PIL import Image
from safetensors.torch import save_file

import napari_wsitx as wsitx
from benchmarks import tissue_slide
from benchmarks.measure import command, report, timed
from napari_wsitx import ome_zarr
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.frame import Window
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime


def commands(folder, times):
    """A slide of 100 tiles with 8 regions, 60 image files and 8 bags of 500 features, each `times` over."""
    folder.mkdir()
    rng, project = np.random.default_rng(0), wsitx.Project(folder / "project")
    slide = tissue_slide.write(folder / "slide.svs", 2240 * times, 2240)
    for n in range(8 * times):
        project.labels(slide).paint(
            shapely.box(n // 2 * 560, n % 2 * 1120, n // 2 * 560 + 500, n % 2 * 1120 + 1000), "ab"[n % 2]
        )
    pixels = tissue_slide.pixels(2240, 2240)
    for n, (x, y) in enumerate(rng.integers(2000, size=(60 * times, 2))):
        (folder / "tiles" / "ab"[int(y > 1000)]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[y : y + 224, x : x + 224]).save(folder / "tiles" / "ab"[int(y > 1000)] / f"{n}.jpg")
    for n in range(8):
        np.save(folder / f"{n}.npy", rng.normal(n % 2 / 10, size=(500 * times, 384)).astype(np.float32))
    (folder / "bags.csv").write_text("\n".join(["path,label", *(f"{n}.npy,{n % 2}" for n in range(8))]))
    lines = {
        "--help": "--help",
        "info": "info slide.svs",
        "regions --quick": "regions slide.svs --quick --out quick",
        "analyze": "analyze slide.svs --out first",
        "train classifier": "train classifier project --out classifier",
        "train segmenter, 5 steps": "train segmenter project --out segmenter --steps 5",
        "analyze, both models": "analyze slide.svs --out second --model classifier --model segmenter",
        "audit": "audit project --out audit.csv",
        "clean": "clean project --out cleaned",
        "labels export": "labels export slide.svs labels.ome.tif",
        "labels compare": "labels compare slide.svs labels.ome.tif",
        "labels training-set": "labels training-set set",
        "predict": "predict classifier tiles --out predicted.csv",
        "evaluate": "evaluate classifier tiles --out report",
        "train mil": "train mil bags.csv --out mil",
        "cache": "cache",
    }
    return {name: command(*line.split(), cwd=folder, WSITX_PROJECT="project") for name, line in lines.items()}


def formats(scratch):
    side, files = 224 * 24, {}
    pixels = tissue_slide.pixels(side, side)
    for name in ("jpeg2000", "zlib"):
        files[f"TIFF, {name}"] = scratch / f"{name}.tif"
        tifffile.imwrite(scratch / f"{name}.tif", pixels, tile=(256, 256), compression=name)
    files["OME-Zarr"], whole = scratch / "image.ome.zarr", Window(0, 0, side, side)
    ome_zarr.write_image(
        files["OME-Zarr"], whole.pyramid(512), lambda part: part.sampled(pixels, whole), np.uint8, 0.5, rgb=True
    )
    if data := os.environ.get("WSITX_TEST_DATA"):
        files |= {f"DICOM{kind}": Path(data) / "slides" / f"dicom{kind}_CMU-1-Small-Region" for kind in ("", "_j2k")}
    for name, path in files.items():
        grid = default_grid(slide := wsitx.open_slide(path, 0.5), 224)
        seconds, _ = timed(
            lambda g=grid, s=slide: [s.read(g.tile(*cell)).size for cell in np.ndindex(g.rows, g.columns)]
        )
        report(
            f"{name}: tiles read a second; `wsitx info`, s",
            f"{grid.rows * grid.columns / seconds:.0f}; {command('info', path)[0]:.2f}",
        )


def encoders(scratch):
    tiles = tissue_slide.pixels(224, 224 * 24).reshape(24, 224, 224, 3)
    for name in ("vit_base_patch16_224", "vit_small_patch8_224"):
        save_file(timm.create_model(name, num_classes=0).state_dict(), file := scratch / f"{name}.safetensors")
        loading, encoder = timed(lambda name=f"{name}@{file}": load_encoder(Runtime.choose(encoder=name), 224))
        seconds, _ = timed(lambda encoder=encoder: encoder.encode(tiles))
        report(
            f"{name}, random weights, in {encoder.arithmetic}: s to load; tiles/s", f"{loading:.1f}; {24 / seconds:.1f}"
        )


def run(scratch):
    formats(scratch)
    encoders(scratch)
    usual, large = commands(scratch / "usual", 1), commands(scratch / "large", 10)
    for name in usual:
        report(
            f"{name}: usual / ten times", "{:.2f} s, {:.2f} GB / {:.2f} s, {:.2f} GB".format(*usual[name], *large[name])
        )
