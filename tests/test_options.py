"""Each option takes effect, is refused, or is reported to have none."""

import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import napari_wsitx as wsitx
from napari_wsitx.cli import app
from napari_wsitx.models.runtime import Runtime
from readers import rows


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with `tiles/` in two class folders, and a tiny `encoder/` and a `classifier/` trained on them."""
    directory = tmp_path_factory.mktemp("options")
    for index in range(12):
        pixels = np.random.default_rng(index).normal((200, 60 + 70 * (index % 2), 170), 20, (64, 64, 3))
        (directory / "tiles" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            directory / "tiles" / "ab"[index % 2] / f"{index}.png"
        )
    options = {"project": directory / "project", "precision": "float32"}
    wsitx.train_dino(directory / "tiles", directory / "encoder", scratch="nano", steps=1, batch=2, **options)
    wsitx.train_classifier(directory / "tiles", directory / "classifier", encoder=directory / "encoder", **options)
    return directory


@pytest.fixture
def run_command(monkeypatch):
    """A function that runs a command in this process, and returns its output."""
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.mark.parametrize("source", ["encoder", "classifier/encoder"])
def test_clean_keeps_a_copy_of_a_trained_encoder(directory, tmp_path, source):
    copy = shutil.copytree(directory, tmp_path / "copy")
    wsitx.clean(directory / "tiles", tmp_path / "cleaned", encoder=copy / source, percents=[0], precision="float32")
    shutil.rmtree(copy)
    predictions = rows(wsitx.predict(tmp_path / "cleaned" / "model", directory / "tiles", tmp_path / "out.csv"))
    assert [row["prediction"] for row in predictions] == ["a"] * 6 + ["b"] * 6


def test_seed_is_reported_to_have_no_effect_on_predict(directory, tmp_path, run_command):
    command = ["predict", directory / "classifier", directory / "tiles", "--precision", "float32", "--out"]
    assert "no effect" not in run_command(*command, tmp_path / "0.csv")
    assert "--seed 7 has no effect" in run_command(*command, tmp_path / "7.csv", "--seed", 7)
    assert rows(tmp_path / "0.csv") == rows(tmp_path / "7.csv")


@pytest.mark.parametrize("train", [wsitx.train_classifier, wsitx.train_segmenter])
def test_slides_cannot_select_from_image_files(directory, train):
    with pytest.raises(wsitx.WsitxError, match="--slide selects slides of a project"):
        train(directory / "tiles", slides=["a.svs"])


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("encoder", {"ood": "foreign"}, "Leave out --ood"),
        ("classifier", {"ignore": 0}, "--ignore applies only to a segmenter"),
        ("classifier", {"slides": ["a.svs"]}, "--slide selects slides of a project"),
    ],
)
def test_evaluate_refuses_an_option_that_does_not_apply(directory, tmp_path, model, options, cause):
    with pytest.raises(wsitx.WsitxError, match=cause):
        wsitx.evaluate(directory / model, directory / "tiles", tmp_path / "report", **options)


def test_slides_select_the_bags_that_a_slide_model_is_scored_on(directory, project, tmp_path):
    slides = [project.add(file, 0.5) for file in sorted(directory.glob("tiles/*/[0-3].png"))]
    for slide in slides:
        project.slide_labels.set(slide, slide.path.parent.name)
    model = wsitx.train_mil(project, encoder=directory / "encoder", tile_size=64, folds=0, precision="float32")
    assert wsitx.evaluate(model, project, tmp_path / "report", slides=slides[:3], precision="float32")["bags"] == 3


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "int8"])
def test_every_precision_trains_and_predicts_on_this_cpu(directory, tmp_path, precision):
    if precision == "int8" and not Runtime.choose("cpu").int8:
        pytest.skip("needs an x86 CPU")
    options = {"device": "cpu", "precision": precision}
    model = wsitx.train_classifier(
        directory / "tiles", encoder=directory / "encoder", finetune=True, steps=1, **options
    )
    predictions = rows(wsitx.predict(model, directory / "tiles", tmp_path / "out.csv", **options))
    assert [row["prediction"] for row in predictions] == ["a"] * 6 + ["b"] * 6
