"""Throughput and utilization on a CUDA GPU. With the default weights cached, it needs no network."""

import os
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import openslide
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from shapely import box

import napari_wsitx as wsitx
from benchmarks.measure import report
from benchmarks.peers.sides import ours
from benchmarks.repeated_slide import write_repeated_slide
from readers import rows

DEVICE = "cuda"
BLOCKS_PER_SIDE = 12
TRAINING_MINUTES = 0.3
BATCH_SIZE = 256
LARGE_ARCHITECTURE = "vit_large_patch16_224"
_SAMPLING_SECONDS = 0.1


class StageMonitor:
    """A `progress` callback that records when each stage starts, and samples the GPU's utilization during it."""

    def __init__(self):
        self.start_times = {}
        self._samples = defaultdict(list)
        self._stage = ""
        threading.Thread(target=self._sample_utilization, daemon=True).start()

    def __call__(self, stage, done, total):
        self._stage = stage.split()[0]
        self.start_times.setdefault(self._stage, time.perf_counter())

    def get_utilization(self, stage):
        """Return the mean percentage of time in which a kernel ran during `stage`."""
        return float(np.mean(self._samples[stage]))

    def _sample_utilization(self):
        while True:
            self._samples[self._stage].append(torch.cuda.utilization())
            time.sleep(_SAMPLING_SECONDS)


class OpenSlideTiles(torch.utils.data.Dataset):
    """The tiles of a `tiles.csv`, read as most published pipelines read them."""

    def __init__(self, slide_path, table_path):
        self._slide_path = slide_path
        self._slide = None
        tiles = [(int(row["x"]), int(row["y"]), int(row["size"])) for row in rows(table_path)]
        # Square groups of tiles suit OpenSlide's cache.
        self._tiles = sorted(tiles, key=lambda tile: (tile[1] // (6 * tile[2]), tile[0] // (6 * tile[2])))

    def __len__(self):
        return len(self._tiles)

    def __getitem__(self, index):
        self._slide = self._slide or openslide.OpenSlide(self._slide_path)
        x, y, size = self._tiles[index]
        tile = self._slide.read_region((x, y), 0, (size, size)).convert("RGB")
        return np.array(tile.resize((224, 224), Image.Resampling.BILINEAR))


def measure_data_loader(slide_path, table_path):
    """Return the tiles per second of ViT-S under autocast, fed by OpenSlide in a DataLoader on all cores."""
    dataset = OpenSlideTiles(slide_path, table_path)
    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=os.cpu_count(), pin_memory=True)
    vit = timm.create_model("vit_small_patch16_224", num_classes=0).eval().to(DEVICE)
    with torch.inference_mode(), torch.autocast(DEVICE):
        vit(torch.zeros(BATCH_SIZE, 3, 224, 224, device=DEVICE))
        start_time = time.perf_counter()
        embeddings = [vit(batch.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1) for batch in loader]
        torch.cat(embeddings).cpu()
    return len(dataset) / (time.perf_counter() - start_time)


def measure_compiled_model():
    """Return the tiles per second of ViT-L under `torch.compile`, in float16, on a batch that is on the GPU."""
    vit = torch.compile(timm.create_model(LARGE_ARCHITECTURE, num_classes=0).eval().to(DEVICE, torch.float16))
    images = torch.randn(BATCH_SIZE, 3, 224, 224, device=DEVICE, dtype=torch.float16)
    batch_count = 40
    with torch.inference_mode():
        for _ in range(3):
            vit(images).cpu()
        start_time = time.perf_counter()
        torch.cat([vit(images) for _ in range(batch_count)]).cpu()
    return batch_count * BATCH_SIZE / (time.perf_counter() - start_time)


def measure_analysis(slide_path, directory, options):
    """Return the tiles per second of `analyze`, from its first tile to its last file, and each stage's utilization."""
    monitor = StageMonitor()
    [output_directory] = wsitx.analyze(slide_path, f"{directory}/out", project=directory, progress=monitor, **options)
    seconds = time.perf_counter() - monitor.start_times["Encoding"]
    table_path = output_directory / "tiles.csv"
    stages = monitor.start_times.keys() & {"Encoding", "Relevancy", "Segmenting"}
    utilizations = {stage: monitor.get_utilization(stage) for stage in stages}
    return len(rows(table_path)) / seconds, utilizations, str(table_path)


def measure_training(slide_path, directory):
    """Train a classifier and a segmenter into `directory`, and return the utilization while the segmenter trains."""
    project = wsitx.Project(Path(directory) / "project")
    labels = project.labels(slide_path)
    for top in (200, 1500, 2800):
        labels.paint_all({"left": box(200, top, 1400, top + 900), "right": box(2600, top, 3800, top + 900)})
    wsitx.train_classifier(project, Path(directory) / "classifier")
    monitor = StageMonitor()
    wsitx.train_segmenter(project, Path(directory) / "segmenter", minutes=TRAINING_MINUTES, progress=monitor)
    return monitor.get_utilization("Training")


def run(scratch):
    if not torch.cuda.is_available():
        report("skipped", "no CUDA GPU")
        return
    small_path = write_repeated_slide(scratch / "small.svs", BLOCKS_PER_SIDE // 3, mpp=0.5)
    report("training a segmenter: GPU busy (goal 80%)", f"{ours(measure_training, small_path, scratch):.0f}%")

    classifier_path = scratch / "classifier"
    for name, blocks_per_side, mpp in (("20x", BLOCKS_PER_SIDE, 0.5), ("40x", 2 * BLOCKS_PER_SIDE, 0.2527)):
        slide_path = write_repeated_slide(scratch / f"{name}.svs", blocks_per_side, mpp)
        rate, utilizations, table_path = ours(measure_analysis, slide_path, scratch / name, {"models": classifier_path})
        peer_rate = ours(measure_data_loader, slide_path, table_path)
        report(f"ViT-S and a classifier at {name}: tiles/s; GPU busy", f"{rate:.0f}; {utilizations['Encoding']:.0f}%")
        report("  against OpenSlide in a DataLoader (goal 3x)", f"{peer_rate:.0f} tiles/s: {rate / peer_rate:.2f}x")

    options = {"models": [classifier_path, scratch / "segmenter"], "relevancy": "left"}
    _, utilizations, _ = ours(measure_analysis, small_path, scratch / "maps", options)
    report("relevancy: GPU busy (goal 80%)", f"{utilizations['Relevancy']:.0f}%")
    report("TransUNet: GPU busy (goal 80%)", f"{utilizations['Segmenting']:.0f}%")

    weights_path = scratch / "large.safetensors"
    save_file(timm.create_model(LARGE_ARCHITECTURE, num_classes=0).state_dict(), weights_path)
    options = {"encoder": f"{LARGE_ARCHITECTURE}@{weights_path}"}
    rate, _, _ = ours(measure_analysis, scratch / "20x.svs", scratch / "large", options)
    model_rate = ours(measure_compiled_model)
    report("ViT-L: tiles/s of analyze / the compiled model (goal 90%)", f"{rate:.0f} / {model_rate:.0f}")
