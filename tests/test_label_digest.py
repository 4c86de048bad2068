"""Only what would train changes the digest that model cards store, and an edit that stores nothing creates no class."""

import hashlib
import json

import pytest
from shapely import LineString, Point, Polygon, box

import napari_wsitx as wsitx
from napari_wsitx.labels.decisions import Decision

OBJECT_ID = "5d1c0a0e-7c5e-4f0b-9b53-0a4f6f1b2c3d"
OFF_SLIDE = box(-90, -90, -10, -10)


def import_feature(labels, directory, geometry, class_name=None, **properties):
    if class_name:
        properties["classification"] = {"name": class_name}
    feature = {"type": "Feature", "id": OBJECT_ID, "geometry": geometry.__geo_interface__, "properties": properties}
    (directory / "feature.geojson").write_text(json.dumps(feature))
    assert labels.load(directory / "feature.geojson") == 1


def list_classes(project):
    return [tissue_class.name for tissue_class in project.classes.all()]


def test_digest_equals_that_of_the_first_release(labels):
    labels.paint(box(0, 0, 50, 50), "tumor")
    labels.paint(box(40, 0, 90, 50), "stroma")
    labels.decide(box(0, 0, 9, 9), Decision("exclude", "tumor", "tumor"))
    labels.erase(box(80, 0, 90, 50))
    state = [1, 2, 4], ["tumor", "stroma"], [(3, "tumor")]
    assert labels.digest() == hashlib.sha256(repr(state).encode()).hexdigest()[:16]


def test_notes_and_undone_edits_leave_the_digest_unchanged(labels):
    labels.paint(box(0, 0, 50, 50), "tumor")
    expected = labels.digest()
    labels.add_note(box(0, 0, 20, 20), "check this")
    assert labels.digest() == expected
    labels.paint(box(10, 10, 90, 90), "stroma")
    painted = labels.digest()
    labels.undo()
    assert labels.digest() == expected != painted
    labels.redo()
    assert labels.digest() == painted
    labels.undo()
    labels.remove_note(labels.notes()[0])
    assert labels.digest() == expected


@pytest.mark.parametrize(
    ("geometry", "class_name"),
    [
        (box(100, 100, 200, 200), None),
        (Point(150, 150), "mitosis"),
        (LineString([(100, 100), (200, 200)]), "margin"),
        (OFF_SLIDE, "elsewhere"),
    ],
)
def test_objects_that_do_not_train_leave_the_digest_unchanged(project, labels, tmp_path, geometry, class_name):
    labels.paint(box(0, 0, 50, 50), "tumor")
    expected = labels.digest()
    import_feature(labels, tmp_path, geometry, class_name)
    assert labels.digest() == expected
    if class_name:
        project.classes.rename(class_name, "renamed")
        assert labels.digest() == expected
    labels.erase(geometry.buffer(5))
    assert len(labels.annotations()) == 1 and labels.digest() == expected


def test_reimport_changes_the_digest_only_if_a_label_changes(labels, tmp_path):
    import_feature(labels, tmp_path, box(0, 0, 50, 50), "tumor")
    expected = labels.digest()
    import_feature(labels, tmp_path, box(0, 0, 50, 50), "tumor", name="focus 1", measurements={"grade": 2})
    assert labels.digest() == expected
    import_feature(labels, tmp_path, box(10, 0, 60, 50), "tumor")
    assert labels.digest() != expected


def test_an_edit_that_stores_nothing_creates_no_class(project, labels):
    labels.paint_all({"tumor": box(0, 0, 50, 50), "deleted": box(60, 0, 70, 10), "off the slide": OFF_SLIDE})
    project.delete_class("deleted", with_labels=True)
    version = labels.journal.version()
    labels.paint(OFF_SLIDE, "new")
    labels.paint(OFF_SLIDE, "deleted")
    labels.paint(Polygon(), "new")
    labels.paint(box(10, 10, 20, 20), "new", keep_existing=True)
    labels.decide(OFF_SLIDE, Decision("relabel", None, "new"))
    assert list_classes(project) == ["tumor"] and labels.journal.version() == version
    project.classes.add("unused")
    labels.reclassify("unused", "new")
    assert list_classes(project) == ["tumor", "unused"]
    with pytest.raises(wsitx.WsitxError, match="needs a name"):
        labels.paint(OFF_SLIDE, " ")
