"""Tables as spreadsheets, statistics packages and other pathology tools write them."""

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_wsitx as wsitx
from napari_wsitx.labels.exchange.mask_reader import looks_like_a_mask
from napari_wsitx.learning.data import list_items, write_items
from napari_wsitx.learning.mil.bags import list_bags
from napari_wsitx.learning.mil.scores import groups_of
from napari_wsitx.learning.sources import Reading
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched
from readers import rows

MISSING_MARKERS = ["", "NA", "n/a", "NaN", "null", "#N/A", "<NA>", "[Not Available]", "[Unknown]", "'--"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_table(tmp_path):
    def write(*lines, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def images(tmp_path):
    """Twelve distinct 32 px images, `0.png` to `11.png`."""
    for index in range(12):
        pixels = np.random.default_rng(index).integers(60, 200, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")


@pytest.fixture
def load_slide_labels(project, images):
    """A function that loads a table for the slides `0.png` to `3.png`, and returns their (label, patient)."""
    slides = [project.add(f"{index}.png") for index in range(4)]

    def load(table):
        project.slide_labels.load(table)
        entries = project.slide_labels.all()
        return [(entries[slide.key].label, entries[slide.key].patient) for slide in slides if slide.key in entries]

    return load


@pytest.fixture
def import_mask(project, images, tmp_path):
    """A function that imports `mask.png`, with 8 x 4 px of the value 1, and returns each class's area."""
    mask = np.zeros((32, 32), np.uint8)
    mask[4:8, 4:12] = 1
    Image.fromarray(mask).save("mask.png")

    def load():
        labels = project.labels("0.png")
        labels.load("mask.png")
        labels.export("areas.csv")
        return {row["class"]: float(row["area_px"]) for row in rows(tmp_path / "areas.csv")}

    return load


@pytest.mark.parametrize(
    "header",
    [
        "path,label,patient,slide",
        "File Name,Class,Case-ID,slide_id",
        "filepath,diagnosis,Subject,WSI",
        "image,TARGET,bcr_patient_barcode,Slide Name",
    ],
)
def test_header_synonyms_apply_to_tile_tables_and_slide_labels(write_table, load_slide_labels, header):
    table = write_table(header, "0.png,tumor,p1,0", "1.png,normal,p2,1")
    items = [(item.name, item.label, item.groups) for item in list_items(table)]
    assert items == [("0.png", "tumor", ("p1", "0", "")), ("1.png", "normal", ("p2", "1", ""))]
    assert load_slide_labels(table) == [("tumor", "p1"), ("normal", "p2")]


@pytest.mark.parametrize("column", ["case_id", "slide_id"])
def test_meaningless_bag_labels_score_at_chance_under_a_group_synonym(write_table, column):
    generator, lines = np.random.default_rng(0), [f"path,label,{column}"]
    for group in range(24):
        group_mean = generator.normal(0, 1, 48)
        for index in range(3):
            np.save(f"{group}-{index}.npy", generator.normal(group_mean, 0.5, (20, 48)))
            lines.append(f"{group}-{index}.npy,{'AB'[group % 2]},g{group}")
    model = wsitx.train_mil(write_table(*lines), negative="A", folds=2)
    assert model.card.scores["held_out_auroc"] < 0.7


def test_rows_with_a_missing_label_do_not_train_a_slide_model(write_table, caplog):
    labels = ["FALSE", "TRUE"] * 3 + MISSING_MARKERS
    for index in range(len(labels)):
        np.save(f"{index}.npy", np.random.default_rng(index).normal(size=(5, 4)))
    table = write_table("path,label", *(f"{index}.npy,{label}" for index, label in enumerate(labels)))
    assert wsitx.train_mil(table, folds=0).card.trained_on.counts == {"FALSE": 3, "TRUE": 3}
    assert "10 rows have no label" in caplog.text


def test_tiles_without_a_label_are_dropped_and_those_without_a_patient_are_grouped_by_slide(write_table, images):
    table = write_table(
        "path,label,case_id,slide_id",
        *("0.png,a,P1,s1", "1.png,b,NA,s1", "2.png,a,p1,s2"),
        *("3.png,b,NA,s3", "4.png,a,,s3", "5.png,b,unknown,s4"),
        *("6.png,a,NA,NA", "7.png,b,NA,NA", "8.png,NA,p2,s5"),
    )
    tiles = Reading(None, Runtime.choose("cpu", "float32"), None, unwatched).tiles(table, tile_size=32)
    assert tiles.classes == ["a", "b"]
    assert tiles.groupings[0].tolist() == [0, 0, 0, 1, 1, 2, 3, 4]


def test_bags_without_a_patient_are_separate_groups(write_table):
    patients = ["p1", "p1", "NA", "NA", "None", "None", "-", "-"]
    for index in range(len(patients)):
        np.save(f"{index}.npy", np.ones((1, 4)))
    table = write_table("path,label,patient", *(f"{index}.npy,a,{name}" for index, name in enumerate(patients)))
    assert groups_of(list_bags(table, labelled=True)).tolist() == [0, 0, 1, 2, 3, 4, 5, 6]


def test_float_notation_neither_splits_a_patient_nor_makes_a_class(write_table, images):
    items = list_items(write_table("path,label,patient", "0.png,1,12", "1.png,1,12.0"))
    assert [item.groups[0] for item in items] == ["12", "12"]
    with pytest.raises(wsitx.WsitxError, match=r"notation or letter case: 1, 1\.0"):
        list_items(write_table("path,label", "0.png,1", "1.png,1.0"))


def test_none_and_a_minus_sign_are_classes(write_table, load_slide_labels):
    table = write_table("slide,label,patient", "0,None,None", "1,-,NA", "2,NA,p1", "3,'NA,p2")
    assert load_slide_labels(table) == [("None", ""), ("-", ""), ("", "p1"), ("NA", "p2")]


def test_a_class_named_na_survives_the_tables_that_wsitx_writes(project, images, tmp_path):
    project.labels(project.add("0.png", 0.5)).paint(shapely.box(0, 0, 32, 32), "NA")
    wsitx.export_training_set(project, "training-set", tile_size=32)
    [item] = list_items(tmp_path / "training-set" / "tiles.csv")
    write_items(tmp_path / "copy.csv", [(item, item.label)], like=item)
    assert item.label == "NA"
    assert [copy.label for copy in list_items(tmp_path / "copy.csv")] == ["NA"]


def test_a_rewritten_table_keeps_its_other_headers(write_table, images, tmp_path):
    [item] = list_items(write_table("File,Class,Case_ID,note", "0.png,a,P1,NA"))
    write_items(tmp_path / "copy.csv", [(item, "b")], like=item)
    assert rows(tmp_path / "copy.csv") == [{"path": str(item.file), "label": "b", "case_id": "P1", "note": "NA"}]


@pytest.mark.parametrize("header", ["slide,label,Label", "slide,class,diagnosis"])
def test_equivalent_columns_must_agree(write_table, load_slide_labels, header):
    assert load_slide_labels(write_table(header, "0,a,a")) == [("a", "")]
    with pytest.raises(wsitx.WsitxError, match=r"Line 3 of .*table.csv has two values for `label`: 'a' .* 'b'"):
        load_slide_labels(write_table(header, "0,a,a", "1,a,b"))


def test_the_documented_header_and_the_coarser_group_take_precedence(write_table, load_slide_labels, caplog):
    table = write_table("slide,class,label,case_id,patient_id", "0,grade 1,a,c1,p1", "1,grade 2,,c2,p1")
    assert load_slide_labels(table) == [("a", "p1"), ("", "p1")]
    assert "`label`, which differs from `class`" in caplog.text
    assert "`patient_id`, which differs from `case_id`" in caplog.text


def test_a_row_that_names_two_slides_is_refused(write_table, load_slide_labels):
    assert load_slide_labels(write_table("filename,slide_id,label", "0.h5,0,a")) == [("a", "")]
    with pytest.raises(wsitx.WsitxError, match=r"Line 2 .* several"):
        load_slide_labels(write_table("filename,slide_id,label", "elsewhere/1.png,0,a"))


@pytest.mark.parametrize(
    ("comments", "cause"),
    [
        (['"atypical?', "", ""], "malformed quoted cell"),
        (['"atypical?', "", '"see report"'], "malformed quoted cell"),
        (['"atypical?', "", 'about 5"'], "encloses the rows up to line 6"),
        (["small, atypical", "", ""], "has 4 cells, and the header has 3"),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(project, write_table, load_slide_labels, comments, cause):
    lines = [f"{index},tumor,{comment}" for index, comment in enumerate(["", *comments])]
    with pytest.raises(wsitx.WsitxError, match=rf"Line 4 of .*table.csv .*{cause}"):
        load_slide_labels(write_table("My study", "slide,label,comment", *lines))
    assert project.slide_labels.all() == {}


def test_valid_quoting_titles_and_repeated_headers_are_read(write_table, load_slide_labels):
    header = 'slide;label;"Patient\nID";comment'
    lines = ['0; "a; b" ;p1;"two\nlines"', header, '1;c;p2;a 5" core']
    assert load_slide_labels(write_table("Name;Label", header, *lines)) == [("a; b", "p1"), ("c", "p2")]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1252", "nécrose"), ("cp1252", "ÉÈÀ"), ("utf-16", "опухоль"), ("utf-8-sig", "4 µm"), ("utf-8", "肿瘤")],
)
def test_spreadsheet_encodings_are_decoded(write_table, images, encoding, label):
    table = write_table("path,label", *[f"0.png,{label}", "1.png,normal"] * 150, encoding=encoding)
    assert {item.label for item in list_items(table)} == {label, "normal"}


@pytest.mark.parametrize(("name", "encoding"), [("Nécrose", "cp1252"), ("NA", "utf-16"), ("None", "utf-8")])
def test_a_class_table_beside_a_mask_names_its_class(write_table, import_mask, name, encoding):
    write_table("Class Name,Pixel value,color", f"{name},1,NA", name="mask.csv", encoding=encoding)
    assert import_mask() == {name: 32}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["class,value", 'tumor,"1,000"'], "ambiguous value"),
        (["class,value", '"tumor,1'], "Line 2 .* quoted"),
        (["class,value"], "names no class"),
        (["PK\0\0"], "not text"),
    ],
)
def test_an_unreadable_class_table_beside_a_mask_is_an_error(write_table, import_mask, tmp_path, lines, cause):
    write_table(*lines, name="mask.csv")
    assert looks_like_a_mask(tmp_path / "mask.png")
    with pytest.raises(wsitx.WsitxError, match=cause) as raised:
        import_mask()
    assert "mask.csv" in str(raised.value)


def test_a_table_of_another_kind_beside_a_mask_is_reported(write_table, import_mask, caplog):
    write_table("slide,area", "0,32", name="mask.csv")
    assert import_mask() == {"Class 1": 32}
    assert "mask.csv is not used as a class table" in caplog.text


def test_a_calibration_table_uses_the_same_reader(write_table):
    lines = ["Slide X;Slide Y;stage-x;stage-y", "0;0;0,5;0", "600;0;300,5;0", "0;600;0,5;300"]
    calibration = wsitx.Calibration.from_table(write_table(*lines, encoding="utf-16"))
    np.testing.assert_allclose(calibration.to_stage([100, 200]), [50.5, 100])
    with pytest.raises(wsitx.WsitxError, match=r"Line 5 .* lacks a number for `stage_x`"):
        wsitx.Calibration.from_table(write_table(*lines, "1;1;NaN;1"))
