import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import napari_wsitx as wsitx
from napari_wsitx.learning import dino_run
from napari_wsitx.models.dino import Dino
from readers import rows

QUICK = {"scratch": "nano", "batch": 6, "device": "cpu"}


@pytest.fixture(scope="module")
def nano(tmp_path_factory, noisy_table):
    folder = tmp_path_factory.mktemp("encoders") / "nano"
    wsitx.train_dino(noisy_table, folder, steps=8, **QUICK)
    return folder


def test_a_stopped_training_resumes_to_the_same_weights(nano, noisy_table, tmp_path):
    def stop(stage, done, total):
        if done >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wsitx.train_dino(noisy_table, tmp_path / "model", steps=8, progress=stop, **QUICK)
    assert [path.name for path in tmp_path.glob("model*")] == ["model.checkpoint"]
    with pytest.raises(wsitx.WsitxError, match="other data or settings"):
        wsitx.train_dino(noisy_table, tmp_path / "model", steps=8, seed=1, **QUICK)
    seen = []
    model = wsitx.train_dino(
        noisy_table, tmp_path / "model", steps=8, progress=lambda *report: seen.append(report), **QUICK
    )
    assert seen[0][1] == 0.5 and "k-NN accuracy" in seen[0][0] and model.card.scores["knn_accuracy"] > 0.5
    torch.testing.assert_close(
        load_file(tmp_path / "model" / "weights.safetensors"), load_file(nano / "weights.safetensors")
    )
    assert [path.name for path in tmp_path.glob("model*")] == ["model"]


def test_two_processes_train_one_encoder_on_a_slide(two_tissues, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        "-m",
        "napari_wsitx",
        "train",
        "dino",
        two_tissues,
        "--out=model",
        "--scratch=nano",
        "--batch=4",
        "--minutes=0.02",
        "--device=cpu",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(
        [*torchrun, *command], cwd=tmp_path, env=os.environ | loopback, capture_output=True, text=True
    )
    assert result.stdout.split() == ["model"], result.stderr
    assert json.loads((tmp_path / "model" / "card.json").read_text())["scores"]["steps"] > 0


def test_a_collapse_is_reported(noisy_table, monkeypatch, caplog):
    build = Dino.__init__

    def blind(self, vit):
        vit.patch_embed.proj.weight.detach().zero_()
        build(self, vit)

    monkeypatch.setattr(Dino, "__init__", blind)
    monkeypatch.setattr(dino_run, "_SCRATCH_RATE", 0)
    wsitx.train_dino(noisy_table, steps=21, **QUICK | {"batch": 2})
    assert "collapsed" in caplog.text


def test_training_goes_on_from_an_encoder_on_photos(nano, sample, tmp_path):
    (tmp_path / "photos" / "case").mkdir(parents=True)
    Image.new("RGB", (99, 99), "pink").save(tmp_path / "photos" / "a-tile.png")
    Image.fromarray(sample.levels[0][1000:2200, 600:1800].compute()).save(tmp_path / "photos" / "case" / "a.jpg")
    model = wsitx.train_dino(tmp_path / "photos", tmp_path / "model", encoder=nano, steps=4, batch=4)
    before, after = (
        load_file(folder / "weights.safetensors")["blocks.0.mlp.fc1.weight"] for folder in (nano, tmp_path / "model")
    )
    assert 0 < (before - after).abs().max() < 1e-3 and model.card.trained_on.counts["tiles"] > 10


def test_an_encoder_is_scored_and_mapped(nano, noisy_table, tmp_path):
    metrics = wsitx.evaluate(nano, noisy_table, tmp_path / "report")
    assert 0.6 < metrics["knn_accuracy"] < 1 and 0.6 < metrics["linear_accuracy"] < 1  # five labels are wrong
    assert Image.open(tmp_path / "report" / "tsne.png").width > 500


def test_a_fine_tuned_classifier_carries_its_encoder(nano, noisy_table, two_tissues, tmp_path):
    wsitx.train_classifier(
        noisy_table, tmp_path / "model", encoder=nano, finetune=True, steps=5, mpp=0.5, project=tmp_path / "p"
    )
    shutil.rmtree(tmp_path / "p")
    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    name = "blocks.2.mlp.fc1.weight"
    assert not torch.equal(
        load_file(moved / "encoder" / "model.safetensors")[name], load_file(nano / "weights.safetensors")[name]
    )
    [folder] = wsitx.analyze(two_tissues, tmp_path / "out", models=[moved], relevancy="dermis")
    inner = [row for row in rows(folder / "tiles.csv") if float(row["tissue"]) == 1]
    assert np.mean([(row["prediction"] == "dermis") == (int(row["x"]) < 1500) for row in inner]) > 0.7
