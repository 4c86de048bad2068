import numpy as np
import openslide
import pytest
import torch
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from shapely import box
from sklearn.metrics import accuracy_score, f1_score, jaccard_score

import napari_wsitx as wsitx
import synthetic
from napari_wsitx.analysis.blending import Blender
from napari_wsitx.frame import Window
from napari_wsitx.learning.review.on_slides import SlideFinder
from napari_wsitx.learning.segmentation import overlap
from napari_wsitx.learning.segmentation.crops import Crops
from napari_wsitx.learning.segmentation.holdout import Holdout
from napari_wsitx.learning.segmentation.scale import choose_scale
from napari_wsitx.learning.segmentation.train import read_scenes
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import unwatched
from napari_wsitx.project.trained import load_any_model
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.images import as_slide
from readers import class_values, value_at
from small_models import use_half_resolution

COLORS = np.array([(200, 0, 0), (0, 0, 200), (255, 255, 255)], np.uint8)


def write_pairs(folder, count=6, save=lambda mask, path, number: Image.fromarray(mask).save(path)):
    """Dermis is 0 and epidermis 1, side by side. The top rows are 2."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        mask = np.zeros((256, 256), np.uint8)
        mask[:, 100 + 8 * number :] = 1
        dermis, epidermis = synthetic.textures()[[synthetic.DERMIS, synthetic.EPIDERMIS], number % 8]
        Image.fromarray(np.where(mask[..., None], epidermis, dermis)).save(folder / "images" / f"{number}.png")
        mask[:20] = 2
        save(mask, folder / "masks" / f"{number}.png", number)
    return folder


def with_palette(mask, path, number, order=(0, 1, 2)):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
    image.putpalette(COLORS[list(order)].tobytes())
    image.save(path)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    spread = np.array([0, 200, 9], np.uint8)
    folder = write_pairs(
        tmp_path_factory.mktemp("pairs") / "data", save=lambda mask, path, _: Image.fromarray(spread[mask]).save(path)
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_half_resolution(monkeypatch)
        wsitx.train_segmenter(folder, folder.parent / "model", arch="unet", steps=30, ignore=9)
    return folder


def test_predict_and_evaluate_agree_with_scikit_learn(pairs, tmp_path):
    out = wsitx.predict(pairs.parent / "model", pairs, tmp_path / "out")
    truth, found, confidence = (
        np.array([Image.open(file) for file in sorted(folder.glob("*.png"))])
        for folder in (pairs / "masks", out, out / "confidence")
    )
    counted = truth != 9
    assert set(np.unique(found)) == {0, 200} and confidence.min() >= 127
    assert confidence[counted & (truth == found)].mean() > confidence[counted & (truth != found)].mean()
    metrics = wsitx.evaluate(pairs.parent / "model", pairs, tmp_path / "report")
    assert 0.9 < metrics["accuracy"] == pytest.approx(accuracy_score(truth[counted], found[counted]))
    assert metrics["iou"] == pytest.approx(jaccard_score(truth[counted], found[counted], average="macro"))
    assert metrics["dice_0"] == pytest.approx(f1_score(truth[counted], found[counted], pos_label=0))
    each = [f1_score(a[own], b[own], pos_label=200) for a, b, own in zip(truth, found, counted, strict=True)]
    assert metrics["image_dice_200"] == pytest.approx(np.mean(each))
    assert (tmp_path / "report" / "report.html").read_text().count("<img") == 2
    (out / "confidence" / "mine.txt").write_text("mine")
    wsitx.predict(pairs.parent / "model", pairs / "images" / "0.png", out)
    assert len(list((out / "confidence").iterdir())) == 7
    with pytest.raises(wsitx.WsitxError, match="not an earlier output"):
        wsitx.predict(pairs.parent / "model", pairs, pairs / "masks")


def test_the_kept_weights_are_those_of_the_best_check(pairs, small_segmenter):
    model, data = load_any_model(pairs.parent / "model"), read_scenes(pairs, None, None, 9, unwatched)
    holdout = Holdout(data, choose_scale(data, "unet", None, None, False, None), None)
    images, truth = holdout.examples()
    found = model.probabilities(Runtime.choose())(images).argmax(1)
    assert holdout.units == model.card.trained_on.held_out and len(holdout.units) == 1
    best = max(each.dice for each in model.card.history if each.dice)
    kept = model.card.scores["held_out_dice"]
    assert best - 0.01 <= kept == pytest.approx(overlap.mean_dice(overlap.confusion(truth, found, 2)), abs=1e-3)


@pytest.mark.parametrize(
    ("save", "ignore", "table", "classes"),
    [
        (with_palette, 2, None, ["0", "1"]),
        (with_palette, "#FFFFFF", None, ["0", "1"]),
        (lambda mask, path, _: Image.fromarray(mask).convert("RGB").save(path), "2", None, ["0", "1"]),
        (lambda mask, path, _: Image.fromarray(COLORS[mask]).save(path), "#ffffff", None, ["#C80000", "#0000C8"]),
        (
            lambda mask, path, n: with_palette(mask, path, n, np.roll((0, 1, 2), n)),
            "#FFFFFF",
            None,
            ["#C80000", "#0000C8"],
        ),
        (
            lambda mask, path, _: Image.fromarray(COLORS[mask]).save(path),
            None,
            "Class;Colour\na;#C80000\nb;0 0 200",
            ["a", "b"],
        ),
        (with_palette, None, "value,class\n0,a\n1,b", ["a", "b"]),
    ],
)
def test_every_kind_of_mask_means_the_same(tmp_path, save, ignore, table, classes):
    write_pairs(tmp_path, 3, save)
    if table:
        (tmp_path / "classes.csv").write_text(table)
    data = read_scenes(tmp_path, None, None, ignore, unwatched)
    for scene in data.scenes:
        targets = scene.targets(scene.frame.window())
        assert [data.classes[targets[99, x]] for x in (5, 250)] == classes and (targets[:20] == -1).all()
    assert len(data.classes) == 2


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda mask, path, _: Image.fromarray(mask).save(path.with_suffix(".jpg")), "0.jpg is a JPEG"),
        (lambda mask, path, _: Image.fromarray(mask[1:]).save(path), "not the size"),
        (lambda mask, path, _: Image.fromarray(synthetic.textures()[1, 0]).save(path), "it is a picture"),
        (lambda mask, path, _: Image.fromarray(mask * 0).save(path), "at least two classes"),
    ],
)
def test_a_bad_mask_names_its_fault(tmp_path, save, cause):
    with pytest.raises(wsitx.WsitxError, match=cause):
        wsitx.train_segmenter(write_pairs(tmp_path, 1, save), steps=1)


def test_black_and_white_palettes_that_differ_are_read_by_colour(tmp_path):
    def save(mask, path, number):
        image = Image.fromarray(((mask == 1) != number).astype(np.uint8))
        image.putpalette([255 * number] * 3 + [255 * (1 - number)] * 3)
        image.save(path)

    data = read_scenes(write_pairs(tmp_path, 2, save), None, None, None, unwatched)
    assert [data.classes[each.targets(each.frame.window())[99, 250]] for each in data.scenes] == ["#FFFFFF"] * 2


def test_validation_leaves_a_rare_class_most_of_its_images(data):
    scenes = read_scenes(data / "luad" / "train", None, None, 3, unwatched)
    holdout = Holdout(scenes, choose_scale(scenes, "unet", None, None, False, None), None)
    held = [scene.key in holdout.units for scene in scenes.scenes if 2 in scene.places.classes]
    assert sorted(held) == [False, False, True] and 4 < len(holdout.units) < 15


def test_held_out_regions_never_train_and_a_corrected_one_does(project, large_slide):
    store = project.labels(large_slide)
    store.paint_all({"a": box(40_000, 40_000, 42_000, 42_000), "b": box(42_000, 40_000, 44_000, 42_000)})
    data = read_scenes(project, None, None, None, unwatched)
    holdout = Holdout(data, scale := choose_scale(data, "unet", None, None, False, None), None)
    corners = [np.array(unit.split("/")[:0:-1], int) * 448 for unit in holdout.units]
    assert set(np.unique(holdout.examples()[1])) >= {0, 1}
    for x, y in corners:  # a third class in just those places shows whether any pixel of them is drawn
        store.paint(box(x + 4, y + 4, x + 444, y + 444), "secret")
    changed = read_scenes(project, None, None, None, unwatched)
    assert set(np.unique(Crops(changed, scale, holdout).batch(60, np.random.default_rng(0))[1])) == {-1, 0, 1}
    assert (
        Holdout(data, scale, holdout.units).units == holdout.units and not Holdout(changed, scale, holdout.units).units
    )


@given(st.integers(1, 40), st.integers(1, 40), st.integers(-50, 50), st.integers(-50, 50))
def test_beyond_its_edge_an_image_is_mirrored(width, height, x, y):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = np.pad(pixels, ((80, 80), (80, 80), (0, 0)), "symmetric")[80 + y : 110 + y, 80 + x : 110 + x]
    assert np.array_equal(as_slide("image", pixels).read_mirrored(Window(x, y, 30, 30)), expected)


@given(st.integers(5, 70), st.integers(5, 70), st.integers(0, 12))
def test_blending_runs_each_window_once_and_moves_no_pixel(width, height, shared):
    pixels, runs = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), []

    def run(windows):
        runs.append(len(windows))
        return np.stack([windows[..., 0] / 255, 1 - windows[..., 0] / 255], 1).astype(np.float32)

    image = as_slide("image", pixels)
    classes, confidence = Blender(image, TileGrid.over(image.frame, 12, 12, shared), run).mask(image.frame.window())
    assert np.array_equal(classes, pixels[..., 0] < 128)
    np.testing.assert_allclose(confidence, 0.5 + np.abs(pixels[..., 0] / 255 - 0.5), atol=0.005)
    assert sum(runs) == -(-(width + shared) // 12) * -(-(height + shared) // 12)


def test_the_far_corner_of_a_lone_window_is_a_number():
    image = as_slide("image", np.zeros((200, 200, 3), np.uint8))
    blender = Blender(image, TileGrid.over(image.frame, 384, 384, 128), lambda windows: np.full((1, 2, 512, 512), 0.5))
    assert (blender.results([(0, 0)], {})[0, 384**2 :] == 0.5).all()


def test_windows_that_disagree_leave_no_seam():
    image, opinions = as_slide("image", np.zeros((200, 200, 3), np.uint8)), np.random.default_rng(0)

    def run(windows):
        own = opinions.uniform(0.5, 1, (len(windows), 1, 1)) * np.ones((64, 64))
        return np.stack([own, 1 - own], 1).astype(np.float32)

    confidence = Blender(image, TileGrid.over(image.frame, 40, 40, 24), run).mask(image.frame.window())[1]
    assert np.ptp(confidence) > 0.3 and max(np.abs(np.diff(confidence, axis=axis)).max() for axis in (0, 1)) < 0.045


def test_moving_the_tiling_hardly_changes_the_mask(trained, two_tissues, tmp_path):
    pixels, shift = np.asarray(openslide.OpenSlide(two_tissues).read_region((300, 300), 0, (2400, 1400))), 256
    for name, part in (("a", pixels), ("b", pixels[shift:, shift:])):
        Image.fromarray(part).save(tmp_path / f"{name}.png", compress_level=1)
    out = wsitx.predict(trained / "segmenter", tmp_path, tmp_path / ".out", mpp=0.5)
    first, moved = (np.asarray(Image.open(out / f"{name}.png")) for name in "ab")
    assert 0.3 < first.mean() < 0.7 and (first[shift:, shift:] != moved).mean() < 0.01


def test_a_check_that_is_clearly_better_than_the_last_is_kept(pairs, monkeypatch, small_segmenter):
    scores, weights = iter([0.9, 0.5]), []

    def score(run):
        weights.append(run._average.head.bias.clone())
        return next(scores)

    monkeypatch.setattr("napari_wsitx.learning.segmentation.run.SegmenterRun._score", score)
    monkeypatch.setattr("napari_wsitx.learning.segmentation.run._LEAST_STEPS_APART", 1)
    model = wsitx.train_segmenter(pairs, arch="unet", steps=2, ignore=9)
    assert model.card.scores["best_step"] == 1 and torch.equal(model.network.head.bias, weights[0])
    assert not torch.equal(*weights)


def test_a_stopped_training_resumes_to_the_same_weights(pairs, tmp_path, small_segmenter):
    def stop(stage, done, total):
        if stage.startswith("Training") and done >= 0.5:
            raise KeyboardInterrupt

    options = {"arch": "unet", "steps": 4, "ignore": 9, "device": "cpu"}
    wsitx.train_segmenter(pairs, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        wsitx.train_segmenter(pairs, tmp_path / "model", progress=stop, **options)
    with pytest.raises(wsitx.WsitxError, match="other data or settings"):
        wsitx.train_segmenter(pairs, tmp_path / "model", **options | {"ignore": None})
    seen = []
    wsitx.train_segmenter(
        pairs, tmp_path / "model", progress=lambda stage, done, total: seen.append((stage, done)), **options
    )
    assert [done for stage, done in seen if stage.startswith("Training")] == [0.5, 0.75]
    torch.testing.assert_close(*(load_file(tmp_path / name / "weights.safetensors") for name in ("model", "whole")))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "whole"]


def test_fine_tuning_keeps_what_was_learnt_and_adds_a_class(trained, two_tissues, project, tmp_path, small_segmenter):
    project.labels(two_tissues).paint_all(
        {"glass": box(0, 0, 3072, 240), "epidermis": box(1800, 300, 2700, 780), "dermis": box(300, 300, 1300, 780)}
    )
    model = wsitx.train_segmenter(project, start=trained / "segmenter", steps=1)
    assert model.card.classes == ["glass", "epidermis", "dermis"]
    assert model.card.trained_on.started_from == load_any_model(trained / "segmenter").card.id
    project.delete_class("glass", with_labels=True)
    assert wsitx.evaluate(model, project, tmp_path / "report")["accuracy"] > 0.9
    with pytest.raises(wsitx.WsitxError, match="keeps the architecture"):
        wsitx.train_segmenter(project, start=model, arch="unet")


def test_whole_slides_of_any_resolution_are_seen_in_one_window(project, tmp_path, small_segmenter):
    slides = [synthetic.write_slide(tmp_path / f"{mpp}.svs", synthetic.halves(16, 24), mpp=mpp) for mpp in (0.25, None)]
    for slide in slides:
        project.labels(slide).paint_all({"left": box(256, 256, 3072, 3840), "right": box(3072, 256, 5888, 3840)})
    model = wsitx.train_segmenter(project, arch="unet", whole_slide=True, steps=15)
    other = synthetic.write_slide(tmp_path / "other.svs", synthetic.halves(12, 16), mpp=0.1)
    mask = wsitx.analyze(other, tmp_path / "out", models=[model])[0] / "maps.ome.zarr" / "mask"
    assert zarr.open_group(mask, mode="r")["0"].shape == (192, 256)
    assert [value_at(mask, x, 1500, 0.1) for x in (1000, 3000)] == [
        class_values(mask)[name] for name in ("left", "right")
    ]


@pytest.mark.parametrize("arch", ["medium", "published"])
def test_the_large_sizes_take_a_step(pairs, arch, monkeypatch):
    use_half_resolution(monkeypatch, batch_size=1)
    model = wsitx.train_segmenter(pairs, arch=arch, scratch=True, steps=1, ignore=9)
    millions = sum(each.numel() for each in model.network.parameters()) / 1e6
    assert np.isfinite(model.card.scores["training_loss"]) and model.network.head.bias.abs().min() > 0
    assert arch == "medium" or 104 < millions < 107  # the paper's has 105 at 224 px


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_published_size_learns_on_a_gpu(pairs):
    history = wsitx.train_segmenter(pairs, arch="published", scratch=True, steps=60, ignore=9).card.history
    assert history[-1].loss < history[0].loss / 2


def test_a_label_that_the_mask_contradicts_joins_the_review(trained, two_tissues, project, monkeypatch):
    monkeypatch.setattr("napari_wsitx.learning.review.mask_doubts._CONFIDENT", 0.7)  # it has trained for seconds
    store, wrong = project.labels(two_tissues), box(2240, 900, 2300, 960)  # too small for any tile
    store.paint_all({"dermis": box(300, 300, 1300, 1700), "epidermis": box(1800, 300, 2700, 1700)})
    store.paint(wrong, "dermis")
    slide, segmenter = project.add(two_tissues), load_any_model(trained / "segmenter")
    assert SlideFinder(project, [slide]).find() == []
    [item] = SlideFinder(project, [slide], segmenter=segmenter).find()
    assert (item.given, item.suggested, item.source) == ("dermis", "epidermis", segmenter.card.id)
    assert item.area.equals(wrong) and item.mask_confidence > 0.7
