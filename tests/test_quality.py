import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, roc_auc_score

import napari_wsitx as wsitx
from napari_wsitx.models.heads import geometry
from napari_wsitx.models.heads.head import Examples
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched
from napari_wsitx.project.trained import load_any_model
from readers import rows

WRONG = {"glass/1-0.png", *(f"dermis/0-{n}.png" for n in range(4))}


@pytest.fixture
def foreign(tmp_path):
    (folder := tmp_path / "foreign").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 14, 14, 3), np.uint8)):
        Image.fromarray(pixels).resize((112, 112)).save(folder / f"{number}.png")
    return folder


def rewritten(table, tmp_path, change):
    """A copy of the table with absolute paths, whose rows `change` has had."""
    lines = change([row | {"path": str(table.parent / row["path"])} for row in rows(table)])
    (path := tmp_path / "changed.csv").write_text(
        "\n".join([",".join(lines[0]), *(",".join(row.values()) for row in lines)])
    )
    return path


def test_held_out_scores_are_a_ridge_regression_without_the_fold():
    rng = np.random.default_rng(0)
    labels, folds = np.arange(90) % 3, np.arange(90) // 30
    features = (rng.normal(size=(90, 12)) + labels[:, None] * rng.normal(size=12)).astype(np.float16)
    moments = geometry.FoldedMoments(Examples(features, labels, folds, np.ones(90)), texture_start=4)
    standard = ((torch.tensor(features).float() - moments.mean) / moments.scale).numpy()
    ridge = Ridge(alpha=60 * geometry._SHRINKAGE).fit(standard[30:], np.eye(3)[labels[30:]])
    np.testing.assert_allclose(moments.held_out()[0][:30], ridge.predict(standard[:30]), atol=1e-4)


def test_audit_puts_wrong_tiles_and_regions_first(cli, noisy_table, tile_cache, tmp_path):
    cli("audit", noisy_table, "--out", "audit.csv", "--project", tile_cache)
    table = rows(tmp_path / "audit.csv")
    assert list(table[0])[:4] == ["path", "label", "suggested", "suspicion"] and len(table) == 72
    assert {row["path"] for row in table[:5]} == WRONG
    assert all(row["suggested"] == row["path"].split("/")[0] for row in table)
    assert sorted(suspicions := [float(row["suspicion"]) for row in table], reverse=True) == suspicions


def test_a_class_in_one_region_is_named_and_not_flagged(noisy_table, tile_cache, tmp_path, caplog):
    data = rewritten(
        noisy_table,
        tmp_path,
        lambda lines: [row | {"region": "all", "slide": "s9"} if row["label"] == "glass" else row for row in lines],
    )
    table = rows(wsitx.audit(data, tmp_path / "audit.csv", project=tile_cache))
    assert all(row["suggested"] == "glass" and row["region_checked"] == "0" for row in table if row["label"] == "glass")
    assert "Nearly all of glass lies in one region" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [*lines[:-1], lines[-1] | {"label": "lonely"}],
        lambda lines: [row | {"slide": "one"} for row in lines],
        lambda lines: [row | {"slide": "", "region": ""} for row in lines],
        lambda lines: [lines[0], lines[-1]],
    ],
    ids=["a class of one tile", "one slide", "no groups", "two tiles"],
)
def test_thin_data_loses_no_tile_and_no_class(noisy_table, tile_cache, tiny_encoder, tmp_path, change):
    data = rewritten(noisy_table, tmp_path, change)
    table = rows(wsitx.audit(data, tmp_path / "audit.csv", encoder=tiny_encoder, project=tile_cache))
    assert sorted(row["path"] for row in table) == sorted(row["path"] for row in rows(data))
    assert all(0 <= float(row["suspicion"]) <= 1 for row in table)
    for head in ("postnet", "dropout"):
        model = wsitx.train_classifier(data, encoder=tiny_encoder, project=tile_cache, head=head)
        assert set(model.card.classes) == {row["label"] for row in table}
        predicted = rows(wsitx.predict(model, data, tmp_path / "out.csv", project=tile_cache))
        assert np.mean([row["prediction"] == row["path"].split("/")[-2] for row in predicted]) > 0.85


def test_classes_that_differ_in_case_are_questioned(noisy_table, tmp_path):
    data = rewritten(noisy_table, tmp_path, lambda lines: [lines[0] | {"label": "Glass"}, *lines[1:]])
    with pytest.raises(wsitx.WsitxError, match="letter case: Glass, glass"):
        wsitx.audit(data, tmp_path / "audit.csv")


@pytest.mark.parametrize("options", [{}, {"search": 4}, {"head": "dropout"}, {"head": "ensemble"}], ids=str)
def test_evaluate_agrees_with_predict_for_every_head(noisy_table, tile_cache, foreign, tmp_path, options):
    data = rewritten(
        noisy_table, tmp_path, lambda lines: [row | {"label": row["label"].replace("glass", "<b>$g$")} for row in lines]
    )
    shared, model = {"project": tile_cache}, tmp_path / "model"
    classes = wsitx.train_classifier(data, model, **shared, **options).card.classes
    metrics = wsitx.evaluate(model, data, tmp_path / "report", ood=foreign, **shared)
    loaded, tile = load_any_model(model), np.asarray(Image.open(rows(data)[-1]["path"]).resize((224, 224)))
    explain = loaded.encoder(Runtime.choose(), unwatched).explainer(
        lambda each: loaded.network.log_odds(each, 2), "libra"
    )
    assert explain(tile[None]).std() > 0
    known, unknown = (rows(wsitx.predict(model, each, tmp_path / "out.csv", **shared)) for each in (data, foreign))
    truth = [row["label"] for row in rows(data)]
    right = np.array([row["prediction"] for row in known]) == truth
    confidence = np.array([float(row["aleatoric"]) for row in known])
    bins = [(confidence > n / 15) & (confidence <= (n + 1) / 15) for n in range(15)]
    probabilities = [[float(row[f"p_{name}"]) for name in classes] for row in known]
    expected = {
        "accuracy": right.mean(),
        "brier": brier_score_loss(truth, np.float32(probabilities), labels=classes),
        "ece": sum(abs(confidence[each].sum() - right[each].sum()) for each in bins) / len(right),
        "auroc": roc_auc_score(
            [1] * len(known) + [0] * len(unknown), [float(row["epistemic"]) for row in known + unknown]
        ),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert json.loads((tmp_path / "report" / "metrics.json").read_text()) == metrics and metrics["accuracy"] > 0.85
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page and set(re.findall(r'src="(\w+):', page)) == {"data"} and page.count("<img") >= 4
    if "head" not in options:
        assert all(row["unfamiliar"] == "1" and float(row["aleatoric"]) < 0.5 for row in unknown)


@pytest.mark.parametrize("rule", ["suspicion", "thesis"])
def test_clean_splits_the_data_and_wipes_out_no_class(noisy_table, tile_cache, tiny_encoder, tmp_path, rule):
    metrics = wsitx.clean(
        noisy_table, tmp_path / "out", rule=rule, percents=[50], encoder=tiny_encoder, project=tile_cache
    )
    kept, removed = (rows(tmp_path / "out" / name) for name in ("kept.csv", "removed.csv"))
    assert sorted(row["path"] for row in kept + removed) == sorted(
        str(noisy_table.parent / row["path"]) for row in rows(noisy_table)
    )
    assert list(kept[0]) == list(rows(noisy_table)[0])
    assert 0 < len(removed) == metrics["removed"] <= 36
    for name in ("glass", "dermis", "epidermis"):
        assert sum(row["label"] == name for row in kept) >= sum(row["label"] == name for row in removed)
    if rule == "suspicion":
        assert {str(noisy_table.parent / path) for path in WRONG} <= {row["path"] for row in removed}


def test_clean_and_evaluate_as_commands(cli, noisy_table, tile_cache, tmp_path):
    cli("clean", noisy_table, "--out", "cleaned", "--percent", 0, "--percent", 7, "--project", tile_cache)
    metrics = json.loads((tmp_path / "cleaned" / "metrics.json").read_text())
    assert metrics["accuracy"] == max(metrics["accuracy_at_0"], metrics["accuracy_at_7"])
    cli("evaluate", "cleaned/model", noisy_table.parent, "--out", "report", "--project", tile_cache)
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["accuracy"] > 0.9
    assert "input" in cli("clean", "cleaned/kept.csv", "--out", "cleaned", fails=True)


def test_a_project_is_audited_and_evaluated(trained, tmp_path, caplog):
    table = rows(wsitx.audit(trained / "project", tmp_path / "audit.csv"))
    assert table and all(
        row["suggested"] == row["label"] == ("dermis" if int(row["x"]) < 1500 else "epidermis") for row in table
    )
    assert wsitx.evaluate(trained / "classifier", trained / "project", tmp_path / "report")["tiles"] == len(table)
    assert "flatter" in caplog.text


def test_a_changed_image_is_encoded_again(tile_folder, tmp_path):
    model = wsitx.train_classifier(tile_folder)
    shutil.copy(tile_folder / "epidermis" / "1.png", tile_folder / "=dermis" / "0.png")
    table = rows(wsitx.predict(model, tile_folder, tmp_path / "out.csv"))
    assert [row["prediction"] for row in table[:2]] == ["epidermis", "'=dermis"]


def test_without_regions_a_slide_with_a_look_of_its_own_is_not_flagged(noisy_table, tile_cache, tmp_path):
    def change(lines):
        true = [row | {"label": row["path"].split("/")[-2], "region": ""} for row in lines]
        # On one slide, "glass" looks like nothing that it does on the others.
        return [row | {"label": "glass", "slide": "odd"} if row["label"] == "epidermis" else row for row in true]

    table = rows(wsitx.audit(rewritten(noisy_table, tmp_path, change), tmp_path / "audit.csv", project=tile_cache))
    assert all(row["suggested"] == row["label"] for row in table)


def test_one_image_under_two_labels_is_a_toss_up(noisy_table, tile_cache, tmp_path):
    data = rewritten(noisy_table, tmp_path, lambda lines: [lines[30] | {"label": label} for label in "ab"])
    model = wsitx.train_classifier(data, project=tile_cache)
    assert float(rows(wsitx.predict(model, data, tmp_path / "out.csv", project=tile_cache))[0]["p_a"]) == pytest.approx(
        0.5, abs=0.1
    )


def test_a_table_of_places_is_not_taken_for_images(trained, tmp_path):
    with pytest.raises(wsitx.WsitxError, match="places on slides"):
        wsitx.train_classifier(wsitx.audit(trained / "project", tmp_path / "audit.csv"))
