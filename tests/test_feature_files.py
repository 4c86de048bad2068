"""Feature files of other tools, empty bags, and write errors while a model is saved."""

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import napari_wsitx as wsitx
from napari_wsitx.learning.budget import Budget
from napari_wsitx.learning.checkpoint import Checkpoint, TrainingState
from napari_wsitx.learning.mil.feature_files import read_features
from readers import rows

LABELS = ["normal", "tumor"] * 4


def write_hdf5(path, features, name="features"):
    with h5py.File(path, "w") as file:
        file[name], file["coords"] = features, np.zeros((len(features), 2), np.int64)


WRITERS = {
    "trident.h5": write_hdf5,
    "stamp.h5": lambda path, features: write_hdf5(path, features.astype(np.float16), "feats"),
    "clam.pt": lambda path, features: torch.save(torch.tensor(features, requires_grad=True), path),
    "legacy.pt": lambda path, features: torch.save(torch.tensor(features), path, _use_new_zipfile_serialization=False),
    "batched.pt": lambda path, features: torch.save(torch.tensor(features).bfloat16()[None], path),
    "dict.pth": lambda path, features: torch.save(
        {"coords": np.ones((2, 2), int), "features": torch.tensor(features)}, path
    ),
    "bag.npy": np.save,
    "bag.npz": lambda path, features: np.savez_compressed(path, coords=np.ones(2), embeddings=features),
    "bag.safetensors": lambda path, features: save_file({"features": torch.tensor(features)}, path),
}


def create_bag(index, feature_count=16):
    """Return 20 tiles. Bags with an odd `index` are linearly separable from the others."""
    return np.random.default_rng(index).normal(3 * (index % 2), 1, (20, feature_count)).astype(np.float32)


def write_bag_table(directory, extra_lines=(), feature_count=16):
    for index in range(len(LABELS)):
        torch.save(torch.tensor(create_bag(index, feature_count)), directory / f"{index}.pt")
    lines = ["path,label", *extra_lines, *(f"{index}.pt,{label}" for index, label in enumerate(LABELS))]
    (directory / "bags.csv").write_text("\n".join(lines))
    return directory / "bags.csv"


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("tile_count", [3, 0])
def test_each_container_gives_its_features(tmp_path, name, tile_count):
    expected = np.arange(tile_count * 4, dtype=np.float32).reshape(tile_count, 4)
    WRITERS[name](tmp_path / name, expected)
    assert read_features(tmp_path / name).tolist() == expected.tolist()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("byte_count", [0, 40])
def test_a_truncated_container_is_named(tmp_path, name, byte_count):
    WRITERS[name](tmp_path / name, create_bag(0))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:byte_count])
    with pytest.raises(wsitx.WsitxError, match=name):
        read_features(tmp_path / name)


def test_a_pickled_bag_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"features": Payload()}, tmp_path / "bag.pt")
    with pytest.raises(wsitx.WsitxError, match=r"bag\.pt .* could run code"):
        read_features(tmp_path / "bag.pt")
    assert not (tmp_path / "ran").exists()


def test_an_hdf5_file_is_read_without_a_lock(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    write_hdf5(tmp_path / "bag.h5", create_bag(0))
    with (tmp_path / "bag.h5").open("rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)  # every other attempt to lock now fails, as on storage with no locks
        np.testing.assert_array_equal(read_features(tmp_path / "bag.h5"), create_bag(0))


def test_features_in_two_containers_count_once(tmp_path):
    for index, label in enumerate(LABELS):
        (directory := tmp_path / "bags" / label).mkdir(parents=True, exist_ok=True)
        write_hdf5(directory / f"{index}.h5", create_bag(index))
        torch.save(torch.tensor(create_bag(index)), directory / f"{index}.pt")
        np.savez(directory / f"{index}.index.npz", np.zeros((20, 2), int))
    assert wsitx.train_mil(tmp_path / "bags", folds=0).card.trained_on.counts == {"normal": 4, "tumor": 4}


def test_an_empty_bag_is_skipped_in_training_prediction_and_evaluation(tmp_path, caplog):
    write_hdf5(tmp_path / "empty.h5", np.empty((0, 16), np.float32))
    table = write_bag_table(tmp_path, ["empty.h5,normal"])
    model = wsitx.train_mil(table, folds=0)
    assert model.card.trained_on.counts == {"normal": 4, "tumor": 4}
    assert "1 of 9 bags have no tiles or tissue, and are skipped: empty.h5" in caplog.text
    predictions = rows(wsitx.predict(model, table, tmp_path / "predictions.csv"))
    assert [row["prediction"] for row in predictions] == ["", *LABELS]
    metrics = wsitx.evaluate(model, table, tmp_path / "report")
    assert (metrics["bags"], metrics["accuracy"]) == (8, 1)


@pytest.mark.parametrize("kind", ["slide", "tiles"])
def test_a_blank_slide_or_an_empty_tile_directory_is_skipped(tmp_path, kind):
    stained = np.random.default_rng(0).integers((150, 50, 120), (210, 120, 190), (2, 64, 64, 3), np.uint8)
    names = ["0.png", "1.png", "blank.png"] if kind == "slide" else ["0", "1", "blank"]
    for name, pixels in zip(names, [*stained, np.full((64, 64, 3), 245, np.uint8)], strict=True):
        if kind == "slide":
            Image.fromarray(pixels).save(tmp_path / name)
        else:
            (tmp_path / name).mkdir()
            if name != "blank":
                Image.fromarray(pixels).save(tmp_path / name / "tile.png")
    (tmp_path / "bags.csv").write_text("path,label\n{},normal\n{},tumor\n{},normal".format(*names))
    model = wsitx.train_mil(tmp_path / "bags.csv", folds=0, tile_size=32, mpp=0.5, precision="float32")
    assert model.card.trained_on.counts == {"normal": 1, "tumor": 1}


@pytest.fixture
def limit_file_size():
    """A function that makes writes beyond 100 kB fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def call_with_limit(function, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, previous_limits[1]))
        try:
            function(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)

    return call_with_limit


def test_a_failed_write_of_weights_names_the_model_and_leaves_nothing(tmp_path, limit_file_size):
    model = wsitx.train_mil(write_bag_table(tmp_path, feature_count=1024), folds=0)
    with pytest.raises(wsitx.WsitxError, match=r"Cannot write .*slide-model: .*File too large"):
        limit_file_size(model.save, tmp_path / "output" / "slide-model")
    assert list((tmp_path / "output").iterdir()) == []


def test_a_failed_write_of_a_checkpoint_keeps_the_previous_one(tmp_path, limit_file_size):
    network = torch.nn.Linear(256, 256)
    state = TrainingState(network, torch.optim.AdamW(network.parameters()), Budget.of(None, 1, 1), [])
    checkpoint = Checkpoint.beside(tmp_path / "model", "settings")
    checkpoint.save(state)
    previous_content = checkpoint.file.read_bytes()
    with pytest.raises(wsitx.WsitxError, match=r"Cannot write .*model\.checkpoint: .*File too large"):
        limit_file_size(checkpoint.save, state)
    assert checkpoint.file.read_bytes() == previous_content
