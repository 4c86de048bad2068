"""Models of every released format load, and give the predictions that their release gave.

Each archive was written by the release of its format, and is never regenerated. It holds one model of each kind,
inputs cut from the sample slide, and that release's outputs in float32. No weights in it are pretrained, and the large
tensors repeat a short random pattern, so that they compress.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from shapely import box

import napari_wsitx as wsitx
from readers import rows

OPTIONS = {"device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("saved_models") / "format-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def assert_tables_match(actual_path, expected_path):
    for actual_row, expected_row in zip(rows(actual_path), rows(expected_path), strict=True):
        for column, expected_cell in expected_row.items():
            if column in ("path", "prediction", "unfamiliar"):
                assert actual_row[column] == expected_cell
            else:
                assert float(actual_row[column]) == pytest.approx(float(expected_cell), rel=0.02, abs=1e-4), column


@pytest.mark.parametrize("name", ["postnet", "dropout", "ensemble"])
def test_classifier_gives_its_release_predictions(release_directory, tmp_path, name):
    output_path = tmp_path / "predictions.csv"

    wsitx.predict(release_directory / name, release_directory / "inputs" / "tiles", output_path, mpp=0.5, **OPTIONS)

    assert_tables_match(output_path, release_directory / "expected" / f"{name}.csv")


@pytest.mark.parametrize("name", ["mil-certainty", "mil-attention"])
def test_slide_model_gives_its_release_predictions(release_directory, tmp_path, name):
    output_path = tmp_path / "predictions.csv"

    wsitx.predict(release_directory / name, release_directory / "inputs" / "bags.csv", output_path, **OPTIONS)

    assert_tables_match(output_path, release_directory / "expected" / f"{name}.csv")


@pytest.mark.parametrize("name", ["unet", "compact"])
def test_segmenter_gives_its_release_masks(release_directory, tmp_path, name):
    wsitx.predict(release_directory / name, release_directory / "inputs" / "images", tmp_path / name, mpp=1, **OPTIONS)

    def read_difference(relative_path):
        actual_pixels = np.asarray(Image.open(tmp_path / name / relative_path), int)
        return np.abs(actual_pixels - Image.open(release_directory / "expected" / name / relative_path))

    assert np.mean(read_difference("skin.png") > 0) < 0.005
    assert read_difference("confidence/skin.png").max() <= 2


def test_encoder_gives_its_release_attention(release_directory, sample, tmp_path):
    options = {"encoder": release_directory / "encoder", "region": box(900, 1792, 1300, 2000), "tiff": True}

    [output_directory] = wsitx.analyze(sample, tmp_path / "results", **options, **OPTIONS)

    expected_attention = np.load(release_directory / "expected" / "encoder-attention.npy")
    actual_attention = tifffile.imread(output_directory / "attention.ome.tif")
    is_computed = np.isfinite(actual_attention)
    assert is_computed.sum() > 100
    np.testing.assert_allclose(actual_attention[is_computed], expected_attention[is_computed], rtol=0.01)
