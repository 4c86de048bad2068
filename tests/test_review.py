import json

import numpy as np
import pytest
import shapely
from shapely import Point, box
from sklearn.metrics import cohen_kappa_score, f1_score

import napari_wsitx as wsitx
import synthetic
from napari_wsitx import demo
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.learning.review.on_files import FileReview
from napari_wsitx.learning.review.on_slides import SlideFinder
from napari_wsitx.learning.review.queue import ReviewQueue
from napari_wsitx.learning.review.second_reader import SecondReader
from napari_wsitx.learning.review.slide_ledger import SlideLedger
from readers import exported, rows

WRONG_ON_PURPOSE = {(1670, 2130): "dermis", (1210, 930): "epidermis", (880, 2740): "dermis"}


@pytest.fixture
def review(project):
    slide = demo.open_sample(project)
    finder = SlideFinder(project, [slide])
    return finder, ReviewQueue(SlideLedger(project, [slide]), finder.find()), project.labels(slide)


def write_areas(path, **areas):
    features = [
        {"geometry": shapely.geometry.mapping(area), "properties": {"classification": name}}
        for name, area in areas.items()
    ]
    path.write_text(json.dumps(features))
    return path


def test_the_samples_wrong_labels_come_first_with_examples(review):
    _, queue, store = review
    for place, truth in WRONG_ON_PURPOSE.items():
        [item] = [each for each in queue.items[:4] if each.area.contains(Point(place))]
        assert item.suggested == truth and item.tiles > 3
        assert item.opinion.probabilities[truth] > item.opinion.probabilities[item.given]
        assert set(item.opinion.similar) == {"epidermis", "dermis", "keratin", "glass"}
        for name, pictures in item.opinion.similar.items():
            for picture in pictures:
                assert any(
                    each.name == name and each.geometry.intersects(box(*picture.bounds)) for each in store.annotations()
                )
                assert not item.area.contains(box(*picture.bounds).centroid)
    assert len(store.journal.edits_in_effect()) == 1  # nothing was relabelled


def test_decisions_change_only_their_area_and_are_undone_and_logged(review, project, sample, tmp_path, monkeypatch):
    monkeypatch.setenv("WSITX_REVIEWER", "=Ada")
    _, queue, store = review
    first, second, third = queue.items[:3]
    before = exported(store, tmp_path)
    queue.accept()
    queue.keep()
    queue.exclude()
    after = exported(store, tmp_path)
    assert ((after[first.suggested] - before[first.suggested]) ^ first.area).area < 0.01 * first.area.area
    assert after[third.given].contains(third.area.representative_point())
    assert not any(each.geometry.contains(third.area.representative_point()) for each in store.training_labels())

    restarted = wsitx.Project(project.folder)
    again = ReviewQueue(SlideLedger(restarted, [sample]), SlideFinder(restarted, [sample]).find())
    assert not any(item.overlaps(done) for item in again.items for done in (first, second, third))

    for item in (third, second, first):
        queue.undo()
        assert queue.current is item
    assert exported(store, tmp_path) == before
    queue.redo()
    project.export_decisions(tmp_path / "log.csv")
    log = rows(tmp_path / "log.csv")
    assert [(row["action"], row["undone"]) for row in log] == [("relabel", "0"), ("keep", "1"), ("exclude", "1")]
    assert [log[0][key] for key in ("reviewer", "given", "chosen", "model")] == [
        "'=Ada",
        first.given,
        first.suggested,
        first.source,
    ]


def test_a_refit_leaves_the_item_in_view(review):
    finder, queue, _ = review
    skipped = queue.current
    queue.skip()
    queue.accept()
    in_view = queue.current
    queue.reorder(finder.find())
    assert queue.current is in_view and queue.items[:2] == [skipped, in_view]
    assert not any(item.overlaps(seen) for item in queue.items[2:] for seen in (skipped, in_view))


def test_places_worth_labelling_are_unsure_unlabelled_and_apart(review, project, sample, tmp_path):
    finder, _, store = review
    labelled = shapely.union_all(list(exported(store, tmp_path).values()))
    queue = ReviewQueue(SlideLedger(project, [sample]), finder.find("unlabelled"))
    items = queue.items[:10]
    assert len(items) == 10 and all(item.given is None and (item.area & labelled).area < 1 for item in items)
    assert np.mean([item.opinion.aleatoric for item in items]) < 0.75
    assert shapely.union_all([item.area for item in items]).area == pytest.approx(sum(item.area.area for item in items))
    queue.relabel("dermis")
    queue.keep()
    assert exported(store, tmp_path)["dermis"].contains(items[0].area.representative_point())
    later = ReviewQueue(queue.ledger, finder.find("unlabelled")).items
    assert not any(item.overlaps(done) for item in later for done in items[:2])


def test_a_wrong_patch_in_a_large_right_region_is_found_alone(project, tmp_path):
    kinds = synthetic.halves()
    kinds[4:6, 2:4] = synthetic.EPIDERMIS
    slide = project.add(synthetic.write_slide(tmp_path / "slide.svs", kinds))
    project.labels(slide).paint_all({"dermis": box(256, 256, 1536, 1792), "epidermis": box(1536, 256, 2816, 1792)})
    first, patch = SlideFinder(project, [slide]).find()[0], box(512, 1024, 1024, 1536)
    assert first.suggested == "epidermis" and first.area.intersects(patch) and first.area.within(patch.buffer(224))


def test_a_second_reader_is_scored_as_on_pixels(project, tmp_path):
    slide = project.add(synthetic.write_slide(tmp_path / "full.svs", np.full((4, 4), synthetic.DERMIS)))
    store = project.labels(slide)
    store.paint_all({"tumor": box(0, 0, 400, 600), "stroma": box(400, 0, 800, 600)})
    file = write_areas(
        tmp_path / "second.geojson", Tumor=box(0, 0, 504, 600), stroma=box(504, 0, 802, 400), fat=box(0, 800, 200, 1000)
    )
    first, second = np.zeros((2, 1024, 1024), int)
    first[:600, :400], first[:600, 400:800] = 1, 2
    second[:600, :504], second[:400, 504:802], second[800:1000, :200] = 1, 2, 3
    scores = wsitx.compare_labels(slide, file, project=project)
    for value, name in enumerate(("tumor", "stroma", "fat"), 1):
        pair = (first == value).ravel(), (second == value).ravel()
        assert scores[name].dice == pytest.approx(f1_score(*pair))
        assert scores[name].kappa == pytest.approx(cohen_kappa_score(*pair), abs=0.005)

    queue = ReviewQueue(SlideLedger(project, [slide]), SecondReader(project, slide, file).disagreements())
    assert [(item.given, item.suggested) for item in queue.items] == [
        ("stroma", "tumor"),
        ("stroma", None),
        (None, "fat"),
    ]
    while queue.current:
        queue.accept()
    assert min(each.dice for each in wsitx.compare_labels(slide, file, project=project).values()) > 0.99


def test_an_excluded_object_does_not_train_as_the_one_beneath(labels, tmp_path):
    labels.load(
        write_areas(tmp_path / "nested.geojson", outer=box(0, 0, 100, 100), inner=(inner := box(40, 40, 60, 60)))
    )
    labels.decide(inner, Decision("exclude", "inner", "inner"))
    assert [(each.name, each.geometry.area) for each in labels.training_labels()] == [("outer", 100**2 - 20**2)]


def test_overruling_one_reader_does_not_silence_the_next(project, sample, labels, tmp_path):
    def queue_for(**areas):
        reader = SecondReader(project, sample, write_areas(tmp_path / "second.geojson", **areas))
        return ReviewQueue(SlideLedger(project, [sample], reader.source), reader.disagreements())

    labels.paint(area := box(0, 0, 400, 400), "tumor")
    queue_for(stroma=area).keep()
    assert queue_for(stroma=area).items == []
    assert [item.suggested for item in queue_for(necrosis=area).items] == ["necrosis"]
    project.export_decisions(tmp_path / "log.csv")
    assert [row["suggested"] for row in rows(tmp_path / "log.csv")] == ["stroma"] and labels.classes.find(
        "stroma"
    ) is None


def test_a_table_of_tiles_is_reviewed_and_exported_corrected(noisy_table, project, tmp_path):
    original = noisy_table.read_bytes()
    files = FileReview(project, noisy_table)
    queue = ReviewQueue(files, files.find())
    assert {item.place for item in queue.items[:5]} == {"glass/1-0.png", *(f"dermis/0-{n}.png" for n in range(4))}
    dropped = queue.current
    queue.exclude()
    for _ in range(4):
        queue.accept()
    restarted = FileReview(wsitx.Project(project.folder), noisy_table)
    assert restarted.export(tmp_path / "corrected.csv") == 1
    corrected = rows(tmp_path / "corrected.csv")
    assert len(corrected) == 71 and not any(row["path"].endswith(f"/{dropped.place}") for row in corrected)
    assert all(row["label"] == row["region"][:-1] and row["note"] for row in corrected)
    with pytest.raises(wsitx.WsitxError, match="input"):
        restarted.export(noisy_table, overwrite=True)
    assert noisy_table.read_bytes() == original
