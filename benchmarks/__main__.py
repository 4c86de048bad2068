import importlib
import logging
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = (
    "peers",
    "gpu",
    "precision",
    "wide",
    "dock",
    "memory",
    "window",
    "labels",
    "demo",
    "confidence",
    "wrong_labels",
    "scale",
    "regions",
    "relevancy",
    "dino",
    "segmentation",
    "mil",
)


def hardware():
    import torch

    cpu = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8") if cpu.get(name)]
    gpus = [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    parts = f"{os.cpu_count()} cores of {cpu.get('cpu_name')} ({' '.join(features)})", *(gpus or ["no GPU"])
    return ", ".join([*parts, platform.system(), f"torch {torch.__version__}"])


if len(names := sys.argv[1:] or NAMES) > 1:
    # A process each, so that none inherits another's memory or warm models.
    sys.exit(max(subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode for name in names))

logging.getLogger("napari_wsitx").setLevel(logging.ERROR)
print(f"\n{names[0]}: {hardware()}", flush=True)
with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(WSITX_PROJECT=f"{scratch}/project", NAPARI_CONFIG=f"{scratch}/napari.yaml")
    importlib.import_module(f"benchmarks.{names[0]}").run(Path(scratch))
