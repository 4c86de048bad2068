import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx.learning.data import list_items
from napari_wsitx.learning.folds import assign_folds
from napari_wsitx.learning.slide_tiles import label_tiles
from napari_wsitx.slides.grid import TileGrid
from readers import exported, rows


def test_a_scribble_labels_a_tile_and_an_edge_or_a_mixture_does_not(labels):
    labels.paint(shapely.LineString([(0, 50), (200, 50)]).buffer(1), "scribble")
    labels.paint(box(0, 100, 120, 200), "area")
    labels.paint(box(0, 200, 50, 300), "area")
    labels.paint(box(50, 200, 100, 300), "scribble")
    tiles = label_tiles(labels.annotations(), TileGrid(rows=3, columns=3, side=100, size=100))
    assert tiles.values.tolist() == [[1, 1, 0], [2, 0, 0], [0, 0, 0]]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=2, max_size=60))
def test_folds_keep_groups_whole_and_every_class_learnable(tiles):
    labels, groups = np.array(tiles).T
    labels = np.unique(labels, return_inverse=True)[1]
    folds, separated = assign_folds(labels, [groups])
    for group in set(groups):
        assert len(set(folds[separated & (groups == group)])) <= 1
    for fold in set(folds) - {-1}:
        assert set(labels[folds != fold]) == set(labels)


def test_class_folders_train_and_predict(tile_folder, tmp_path):
    model = wsitx.train_classifier(tile_folder, tmp_path / "model", mpp=0.5)
    assert model.card.field_of_view == 75
    table = rows(wsitx.predict(tmp_path / "model", tile_folder, tmp_path / "out.csv"))
    assert [row["prediction"] for row in table] == ["'=dermis"] * 8 + ["epidermis"] * 8  # never a formula
    assert list(table[8].values())[:2] == ["epidermis/0.png", "epidermis"]
    assert list(table[0])[2:] == ["p_=dermis", "p_epidermis", "aleatoric", "epistemic", "unfamiliar"]


def test_a_model_of_unknown_scale_is_not_paired_with_a_slide(tile_folder, two_tissues, tmp_path):
    with pytest.raises(wsitx.WsitxError, match=r"unknown resolution.*--mpp"):
        wsitx.analyze(two_tissues, tmp_path / "out", models=[wsitx.train_classifier(tile_folder)])


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nepidermis/0.png,skin\n",
        "\ufeffMy study\r\n\r\nLabel; Path\r\n;\r\nskin; epidermis\\0.png\r\n",
        'note\tPATH\tlabel\n"a,b"\tepidermis/0.png\tskin \n\n',
    ],
)
def test_tables_as_people_save_them(tile_folder, text):
    (tile_folder / "t.csv").write_bytes(text.encode())
    assert [(item.file, item.label) for item in list_items(tile_folder / "t.csv")] == [
        (tile_folder / "epidermis/0.png", "skin")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("picture,label\na.png,x", "no header with a `path`"),
        ("path,label\ngone.png,x", "do not exist: gone.png"),
        ("path,label\nepidermis/0.png,", "have no class: epidermis/0.png"),
        ("path,label\nepidermis/0.png,x", "at least two classes"),
    ],
)
def test_a_bad_table_names_its_fault(tile_folder, text, cause):
    (tile_folder / "t.csv").write_text(text)
    with pytest.raises(wsitx.WsitxError, match=cause):
        wsitx.train_classifier(tile_folder / "t.csv")


@pytest.mark.parametrize("train", [wsitx.train_classifier, wsitx.train_segmenter])
def test_one_class_is_not_enough_and_nothing_is_lost(project, labels, tmp_path, train):
    labels.paint(box(1000, 1000, 1600, 1600), "tumor")
    with pytest.raises(wsitx.WsitxError, match=r"at least two classes.*'tumor'"):
        train(project, tmp_path / "model")
    assert not (tmp_path / "model").exists()
    assert exported(labels, tmp_path)["tumor"].area == 600**2
