import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from shapely import box

import forked
import napari_wsitx as wsitx
import synthetic
from hub_settings import use_hub
from napari_wsitx import sample_data
from napari_wsitx.models.encoder_source import find_encoder
from napari_wsitx.presets import DEFAULT_ENCODER
from napari_wsitx.progress import unwatched
from readers import areas, class_values, features, rows


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("napari_wsitx.cli", {"torch", "qtpy", "napari", "dask"}), ("napari_wsitx.analysis.analyze", {"qtpy", "napari"})],
)
def test_imports_stay_light(module, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())


def test_info(cli_process, tmp_path):
    info = json.loads(cli_process("info", sample_data.SLIDE, "--json"))
    assert (info["width"], info["height"], info["mpp"], len(info["levels"])) == (2220, 2967, 0.499, 4)
    assert "absent.svs does not exist" in cli_process("info", "absent.svs", fails=True)
    assert list(tmp_path.iterdir()) == []


def test_labels_go_in_and_out(cli, tmp_path):
    assert "is not a slide of" in cli("labels", "export", sample_data.SLIDE, "out.geojson", fails=True)
    cli("labels", "import", sample_data.SLIDE, sample_data.ANNOTATIONS)
    cli("labels", "export", sample_data.SLIDE, "out.geojson")
    assert features(tmp_path / "out.geojson") == features(sample_data.ANNOTATIONS)
    assert "--slide" in cli("labels", "convert", "out.geojson", "out.ome.zarr", fails=True)
    cli("labels", "convert", "out.geojson", "out.ome.zarr", "--slide", sample_data.SLIDE)
    assert set(class_values(tmp_path / "out.ome.zarr")) == {"epidermis", "dermis", "keratin", "glass"}


def test_train_analyze_and_predict(cli, trained, tmp_path, small_segmenter):
    slide = synthetic.write_slide(tmp_path / "unscaled.svs", synthetic.halves(3, 4), mpp=None)
    cli("train", "classifier", trained / "project", "--out", "classifier")
    cli("train", "segmenter", trained / "project", "--out", "segmenter", "--minutes", 0.02)
    assert "--mpp" in cli("analyze", slide, "--out", "out", fails=True)
    models = "--model", "classifier", "--model", "segmenter"
    cli("analyze", slide, "--out", "out", *models, "--relevancy", "dermis", "--relevancy-method", "lrp", "--mpp", 0.5)
    assert {row["prediction"] for row in rows(tmp_path / "out/unscaled/tiles.csv")} == {"dermis", "epidermis"}
    assert json.loads(cli("info", slide, "--json"))["mpp"] == 0.5  # remembered
    cli("predict", "classifier", "out/unscaled/overview.png", "--out", "one.csv")
    assert [row["unfamiliar"] for row in rows(tmp_path / "one.csv")] == ["1"]


def test_a_failed_download_says_how_to_work_from_a_folder(cli, tmp_path, monkeypatch):
    slide = synthetic.write_slide(tmp_path / "slide.svs", synthetic.halves(3, 4))
    (folder := tmp_path / "weights" / DEFAULT_ENCODER).mkdir(parents=True)
    shutil.copy(find_encoder(DEFAULT_ENCODER, None, unwatched).file, folder / "model.safetensors")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        with use_hub(monkeypatch, f"http://127.0.0.1:{refusing.getsockname()[1]}", tmp_path / "hub"):
            message = cli("analyze", slide, "--out", "out", fails=True)
            assert "Could not download" in message and "WSITX_WEIGHTS" in message
            assert not (tmp_path / "out" / "slide").exists()
            monkeypatch.setenv("WSITX_WEIGHTS", str(folder.parent))
            cli("analyze", slide, "--out", "out")
    assert rows(tmp_path / "out" / "slide" / "tiles.csv")


def test_the_demo_runs_without_a_display_and_reuses_its_models(cli, tmp_path):
    wsitx.Project().scope(sample_data.SLIDE).region = box(1000, 1800, 1400, 2200)
    command = ["demo", "--minutes", 0.01, "--out", tmp_path / "demo"]
    process = forked.run_python("-m", "napari_wsitx", *command, environment={"DISPLAY": "", "WAYLAND_DISPLAY": ""})
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr
    first = Path(process.stdout.strip())
    outputs = {"tiles.csv", "maps.ome.zarr", "rois.geojson", "rois.csv", "overview.png", "run.json", "labels.geojson"}
    assert {path.name for path in first.iterdir()} == outputs
    assert set(areas(first / "labels.geojson")) == {"epidermis", "dermis", "keratin", "glass"}
    models = json.loads((first / "run.json").read_text())["models"]
    cli("demo", "--headless", "--out", tmp_path / "demo")
    assert json.loads((first / "run.json").read_text())["models"] == models
