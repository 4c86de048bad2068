import shutil

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from shapely.geometry import shape
from sklearn.metrics import roc_auc_score

import forked
import napari_wsitx as wsitx
import synthetic
from napari_wsitx.learning.mil import train
from napari_wsitx.models.mil.pooling import POOLINGS, Instances
from readers import features, rows, value_at

WIDTH = 24


def write_bags(folder, labels, sizes=(40,), seed=0, sought=("tumor",)):
    """Normal noise. A bag of a sought class has one row that lies far out along that class's axis."""
    folder.mkdir(exist_ok=True)
    rng, lines = np.random.default_rng(seed), ["path,label,patient"]
    for number, label in enumerate(labels):
        bag = rng.normal(size=(sizes[number // 2 % len(sizes)], WIDTH)).astype(np.float32)
        if label in sought:
            bag[rng.integers(len(bag)), sought.index(label)] += 12
        if number % 3:
            np.save(folder / (name := f"{number}.npy"), bag)
        else:
            with h5py.File(folder / (name := f"{number}.h5"), "w") as file:
                file["features"], file["coords"] = bag, np.zeros((len(bag), 2))
        lines.append(f"{name},{label},p{number // 4}")
    (folder / "bags.csv").write_text("\n".join(lines))
    return folder / "bags.csv"


def test_the_poolings_follow_their_formulas():
    h, spread = torch.tensor([[0.9], [0.8], [1e-9], [0.3]]), torch.tensor([[0.3], [0.01], [0.0], [0.0]])
    instances = Instances(h.logit(), h, spread, torch.tensor([[0.0], [0.0], [-50], [-50]]))
    found = {
        name: rule.pool(instances.logits, rule.log_priority(instances)).sigmoid().item()
        for name, rule in POOLINGS.items()
    }
    # The saturated "no" has no spread at all, and must not win for that.
    assert found == pytest.approx({"certainty": 0.8, "max": 0.9, "mean": 0.5, "attention": 6 / 7})


@pytest.mark.parametrize("pooling", POOLINGS)
def test_one_instance_in_a_bag_is_found(tmp_path, pooling):
    labels = ["normal", "tumor"] * 12
    wsitx.train_mil(write_bags(tmp_path / "train", labels), tmp_path / "model", pooling=pooling, folds=0)
    test = write_bags(tmp_path / "test", labels, seed=1)
    table = rows(wsitx.predict(tmp_path / "model", test, tmp_path / "out.csv"))
    assert list(table[0]) == ["path", "prediction", "p_normal", "p_tumor"] and table[0]["path"] == "0.h5"
    expected = roc_auc_score(labels, [float(row["p_tumor"]) for row in table])
    metrics = wsitx.evaluate(tmp_path / "model", test, tmp_path / "report")
    assert metrics["auroc_low"] <= metrics["auroc"] == pytest.approx(expected) and expected > (
        0.7 if pooling == "mean" else 0.97
    )
    assert pooling == "mean" or [row["prediction"] for row in table] == labels


def test_training_and_predictions_are_repeatable_as_commands(cli, tmp_path):
    data = write_bags(tmp_path / "bags", ["=a", "b"] * 12, sought=("=a",))
    training = forked.run_python("-m", "napari_wsitx", "train", "mil", data, "--out", "one", cwd=tmp_path)
    assert training.returncode == 0 and "Traceback" not in training.stderr, training.stderr
    cli("predict", "one", data, "--out", "one.csv")
    model = wsitx.train_mil(data)
    assert wsitx.predict(model, data, tmp_path / "two.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()
    assert model.network.sought == [0]  # no name says which class is the absence of the other
    assert 0.5 < model.card.scores["held_out_auroc_low"] < model.card.scores["held_out_auroc_high"] == 1


@pytest.mark.parametrize("classes", [("a", "b", "c"), ("a", "b", "benign")])
def test_three_classes_and_bags_of_any_size(tmp_path, classes):
    options = {"labels": classes * 10, "sought": tuple(each for each in classes if each != "benign")}
    model = wsitx.train_mil(write_bags(tmp_path / "train", sizes=(1, 30, 300, 3000), **options), folds=0)
    test = write_bags(tmp_path / "test", sizes=(20, 200, 20, 2000), seed=1, **options)
    assert wsitx.evaluate(model, test, tmp_path / "report")["accuracy"] >= 0.9


def test_a_bag_of_200000_tiles(tmp_path):
    data = write_bags(tmp_path / "bags", ["0", "1"] * 8, sizes=(200_000, *[100] * 7), sought=("1",))
    table = rows(wsitx.predict(wsitx.train_mil(data, folds=0), data, tmp_path / "out.csv"))
    assert float(table[1]["p_1"]) > max(0.5, float(table[0]["p_1"]))


def test_cross_validation_keeps_a_patient_together(tmp_path, monkeypatch):
    fitted, seen = train._Trainer.fitted, []
    monkeypatch.setattr(train._Trainer, "fitted", lambda self, *given: seen.append(given[1]) or fitted(self, *given))
    wsitx.train_mil(write_bags(tmp_path, ["no", "tumor"] * 6), folds=3)
    *folds, last = (each.reshape(3, 4) for each in seen)
    assert last.all() and all((each == each[:, :1]).all() for each in folds) and (np.sum(folds, axis=0) == 2).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.zeros((5, 7)), "has 7 features, and other bags have 24"),
        (np.full((5, WIDTH), np.nan), "NaN"),
        (np.zeros(WIDTH), "a row for each tile"),
        (np.array([print], object), "Cannot read features"),
    ],
)
def test_a_bad_bag_is_named(tmp_path, content, cause):
    data = write_bags(tmp_path, ["0", "1"] * 2)
    np.save(tmp_path / "2.npy", content)
    with pytest.raises(wsitx.WsitxError, match=cause) as raised:
        wsitx.train_mil(data, tmp_path / "model")
    assert "2.npy" in str(raised.value) and not (tmp_path / "model").exists()


def test_features_and_pixels_are_not_mixed_up(slide_model, two_tissues, tmp_path):
    data = write_bags(tmp_path / "bags", ["0", "1"] * 2)
    with pytest.raises(wsitx.WsitxError, match="trained on files of features"):
        wsitx.analyze(two_tissues, tmp_path / "out", models=[wsitx.train_mil(data, folds=0)])
    with pytest.raises(wsitx.WsitxError, match="looks at pixels"):
        wsitx.predict(slide_model, data, tmp_path / "out.csv")


def test_class_folders_of_tile_folders(tmp_path):
    for number, tile in np.ndindex(8, 4):
        kind = synthetic.EPIDERMIS if number % 2 and tile == 0 else synthetic.DERMIS
        (folder := tmp_path / "bags" / ("normal", "tumor")[number % 2] / str(number)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(synthetic.textures()[kind, number, 30 * tile :][:112, :112]).save(folder / f"{tile}.png")
    model = wsitx.train_mil(tmp_path / "bags", tile_size=112, mpp=0.5, folds=0)
    table = rows(wsitx.predict(model, tmp_path / "bags", tmp_path / "out.csv"))
    assert len(table) == 8 and all(row["path"].startswith(row["prediction"]) for row in table)


def test_analyze_shows_the_deciding_tile(slide_model, cohort, tmp_path):
    folders = wsitx.analyze([cohort / "case0.svs", cohort / "case1.svs"], tmp_path / "out", models=[slide_model])
    summary, predicted = (
        rows(tmp_path / "out" / "summary.csv"),
        rows(wsitx.predict(slide_model, cohort, tmp_path / "p.csv")),
    )
    assert [row["prediction"] for row in summary] == ["normal", "tumor"]
    assert float(summary[1]["p_tumor"]) == pytest.approx(float(predicted[1]["p_tumor"]), abs=1e-5)
    assert shape(features(folders[1] / "rois.geojson")[0]["geometry"]).bounds == (448, 448, 672, 672)
    *others, deciding = rows(folders[1] / "tiles.csv")
    assert float(deciding["evidence"]) == pytest.approx(float(summary[1]["p_tumor"]), abs=1e-5)
    assert max(float(row["evidence"]) for row in others) < 0.5
    for name in ("evidence", "certainty"):
        assert value_at(folders[1] / "maps.ome.zarr" / name, 500, 500, 0.5) == pytest.approx(
            float(deciding[name]), abs=1e-4
        )


@pytest.mark.parametrize(
    "text",
    [
        "path,label,patient\n{folder}/case1.svs,tumor,p1\nnot-here.svs,x,\n",
        "\ufeffMy study\r\n\r\nCase_ID; Label; Slide_ID\r\n;;\r\np1; tumor ;CASE1\r\n",
        "slide\tlabel\tpatient\nC:\\slides\\case1.svs\ttumor\tp1\ncase0\t\t\n",
    ],
)
def test_slide_labels_load_as_one_undoable_step(project, cohort, tmp_path, text):
    first, second = (project.add(cohort / f"case{number}.svs") for number in (0, 1))
    project.slide_labels.set([first, second], "normal")
    (tmp_path / "t.csv").write_text(text.format(folder=cohort), newline="", encoding="utf-8")
    project.slide_labels.load(tmp_path / "t.csv")
    again = wsitx.Project(project.folder).slide_labels
    assert [(each.label, each.patient) for each in again.all().values()] == [("normal", ""), ("tumor", "p1")]
    again.undo()
    assert [each.label for each in again.all().values()] == ["normal", "normal"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("case0,a\ncase0.svs,b", "Line 3 .* contradicts"), ("case1,a", "has several"), ("other,a", "no labelled slide")],
)
def test_an_unclear_table_changes_no_slide_label(project, cohort, tmp_path, text, cause):
    for path in (cohort / "case0.svs", cohort / "case1.svs", shutil.copy(cohort / "case2.svs", tmp_path / "case1.svs")):
        project.add(path)
    (tmp_path / "t.csv").write_text(f"slide,label\n{text}")
    with pytest.raises(wsitx.WsitxError, match=cause):
        project.slide_labels.load(tmp_path / "t.csv")
    assert project.slide_labels.all() == {}


def test_a_namesake_in_another_folder_does_not_take_the_label(project, cohort, tmp_path):
    project.add(shutil.copy(cohort / "case2.svs", tmp_path / "case1.svs"))
    with pytest.raises(wsitx.WsitxError, match="no labelled slide"):
        (table := tmp_path / "t.csv").write_text(f"path,label\n{cohort / 'case1.svs'},tumor")
        project.slide_labels.load(table)


def test_codes_keep_names_out_of_predictions_and_reports(slide_model, cohort, tmp_path, caplog):
    project = wsitx.Project(shutil.copytree(slide_model.parent / "project", tmp_path / "project"))
    project.uses_codes = True
    table = rows(wsitx.predict(slide_model, cohort, tmp_path / "out.csv", project=project))
    assert [row["path"] for row in table] == [each.code for each in project.slides()]
    wsitx.evaluate(slide_model, cohort / "labels.csv", tmp_path / "report", project=project)
    assert ".svs" not in (tmp_path / "report" / "report.html").read_text() and "flatter" in caplog.text
