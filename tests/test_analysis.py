import json
import math
import shutil

import numpy as np
import openslide
import pytest
import shapely
import zarr
from ome_zarr_models.v04 import Image as OmeImage
from PIL import Image

import napari_wsitx as wsitx
import synthetic
from napari_wsitx.analysis import maps
from napari_wsitx.analysis.job import EachTile, TileJob
from napari_wsitx.project.cache import TileCache
from napari_wsitx.slides.grid import TileGrid
from readers import class_values, features, rows, value_at


@pytest.fixture(scope="module")
def results(trained, two_tissues):
    models = [trained / "classifier", trained / "segmenter"]
    [folder] = wsitx.analyze(two_tissues, trained / "out", models=models, project=trained / "project")
    return folder


@pytest.fixture(scope="module")
def explained_results(trained, two_tissues):
    """Results with relevancy, for the two rows of tiles from y = 896."""
    models = [trained / "classifier", trained / "segmenter"]
    options = {"relevancy": "dermis", "region": shapely.box(0, 896, 3072, 1344), "project": trained / "project"}
    [folder] = wsitx.analyze(two_tissues, trained / "explained", models=models, **options)
    return folder


def test_every_map_is_a_valid_image(explained_results):
    results = explained_results
    group = zarr.open_group(results / "maps.ome.zarr", mode="r")
    names = {"tissue", "attention", "class", "aleatoric", "epistemic", "relevancy", "mask", "mask_confidence"}
    assert set(group.group_keys()) == names
    for name in names:
        assert OmeImage.from_zarr(group[name]).attributes.multiscales[0].axes[0].unit == "micrometer"
    assert min(Image.open(results / "overview.png").size) > 400
    regions = [shapely.geometry.shape(each["geometry"]) for each in features(results / "rois.geojson")]
    assert regions and shapely.union_all(regions).area == sum(each.area for each in regions)


def test_models_find_the_tissues_where_nothing_was_labelled(results, explained_results):
    image = results / "maps.ome.zarr"
    for name, x in (("dermis", 800), ("epidermis", 2200)):
        assert value_at(image / "mask", x, 1000, 0.5) == class_values(image / "mask")[name]
    for row in rows(results / "tiles.csv"):
        x, y = int(row["x"]), int(row["y"])
        if y == 896 and (256 <= x <= 1536 - 224 or 1536 <= x <= 2816 - 224):
            assert row["prediction"] == ("dermis" if x < 1536 else "epidermis")
    relevancy = zarr.open_group(explained_results / "maps.ome.zarr" / "relevancy", mode="r")["0"][56:84]
    assert relevancy[:, 28:84].mean() > 5 * relevancy[:, 112:168].mean()


def test_the_table_and_the_maps_agree(results):
    image = results / "maps.ome.zarr"
    for row in rows(results / "tiles.csv")[::7]:
        name = "unfamiliar" if row["unfamiliar"] == "1" else row["prediction"]
        for inset in (0, 223):
            x, y = int(row["x"]) + inset, int(row["y"]) + inset
            if not value_at(image / "tissue", x, y, 0.5):
                assert np.isnan(value_at(image / "epistemic", x, y, 0.5)) and not value_at(image / "class", x, y, 0.5)
                continue
            assert value_at(image / "epistemic", x, y, 0.5) == np.float32(row["epistemic"])
            assert value_at(image / "class", x, y, 0.5) == class_values(image / "class")[name]
    assert np.isnan(value_at(image / "attention", 100, 100, 0.5))  # glass


@pytest.mark.parametrize("mpp", [0.5, 0.25, 0.34, 0.8])
def test_predict_gives_a_tile_the_answer_that_analyze_does(trained, tmp_path, mpp):
    slide = synthetic.write_slide(tmp_path / "slide.svs", synthetic.halves(6, 8), mpp=mpp)
    side = round(112 / mpp)
    top = math.ceil(256 / side) * side
    region = shapely.box(0, top, 2048, top + 2 * side)  # the first two rows of tiles below the glass
    [folder] = wsitx.analyze(slide, tmp_path / "out", models=[trained / "classifier"], region=region)
    tiles = [row for row in rows(folder / "tiles.csv") if float(row["tissue"]) > 0.9][:8]
    assert {int(row["size"]) for row in tiles} == {side}
    (tmp_path / "tiles").mkdir()
    for number, row in enumerate(tiles):
        region = openslide.OpenSlide(slide).read_region((int(row["x"]), int(row["y"])), 0, (int(row["size"]),) * 2)
        region.save(tmp_path / "tiles" / f"{number}.png")
    predicted = rows(wsitx.predict(trained / "classifier", tmp_path / "tiles", tmp_path / "tiles.csv", mpp=mpp))
    for on_slide, alone in zip(tiles, predicted, strict=True):
        assert alone["prediction"] == on_slide["prediction"]
        assert float(alone["p_dermis"]) == pytest.approx(float(on_slide["p_dermis"]), abs=0.02)


def test_predict_gives_an_image_the_mask_that_analyze_does(results, trained, two_tissues, tmp_path):
    openslide.OpenSlide(two_tissues).read_region((0, 0), 0, (3072, 2048)).save(tmp_path / "whole.png")
    wsitx.predict(trained / "segmenter", tmp_path / "whole.png", tmp_path / "masks", mpp=0.5)
    alone = np.asarray(Image.open(tmp_path / "masks" / "whole.png"))
    on_slide = zarr.open_group(results / "maps.ome.zarr" / "mask", mode="r")["0"][:]
    assert alone.shape == (2048, 3072)
    assert (alone[256:1792:4, 256:2816:4] + 1 == on_slide[64:448, 64:704]).mean() > 0.995


def test_a_damaged_cache_costs_only_time(trained, tmp_path):
    slide = synthetic.write_slide(tmp_path / "slide.svs", synthetic.halves(4, 8))
    [folder] = wsitx.analyze(slide, tmp_path / "out", project=tmp_path / "project")
    before = (folder / "tiles.csv").read_bytes()
    (folder / "my notes.txt").write_text("mine")
    for pattern in ("*.0", "zarr.json"):
        for file in (tmp_path / "project" / "cache").rglob(pattern):
            file.write_bytes(file.read_bytes()[:50])
        (folder / "tiles.csv").unlink()
        wsitx.analyze(slide, tmp_path / "out", project=tmp_path / "project")
        assert (folder / "tiles.csv").read_bytes() == before
    assert (folder / "my notes.txt").read_text() == "mine"


def test_a_batch_goes_on_past_a_bad_slide_and_keeps_namesakes_apart(tmp_path):
    slides = []
    for name, mpp in (("a", None), ("b", 0.5), ("c", 0.51)):
        (tmp_path / name).mkdir()
        slides.append(synthetic.write_slide(tmp_path / name / "slide.svs", synthetic.halves(3, 4), mpp=mpp))
    with pytest.raises(wsitx.WsitxError, match=r"slide\.svs does not state .* --mpp"):
        wsitx.analyze(slides, tmp_path / "out")
    found = [
        json.loads((folder / "run.json").read_text())["slide"]["mpp"]
        for folder in sorted((tmp_path / "out").glob("*/"))
    ]
    assert found == [0.5, 0.51]


def test_a_slide_of_glass_has_no_tiles(tmp_path):
    slide = synthetic.write_slide(tmp_path / "glass.svs", np.full((3, 3), synthetic.GLASS))
    [folder] = wsitx.analyze(slide, tmp_path / "out")
    assert rows(folder / "tiles.csv") == features(folder / "rois.geojson") == []


def test_a_damaged_or_newer_model_is_refused(trained, two_tissues, tmp_path):
    model = shutil.copytree(trained / "classifier", tmp_path / "model")
    (model / "weights.safetensors").write_bytes(b"half")
    with pytest.raises(wsitx.WsitxError, match=r"weights\.safetensors is missing or damaged"):
        wsitx.analyze(two_tissues, tmp_path / "out", models=[model])
    (model / "card.json").write_text('{"format_version": 99}')
    with pytest.raises(wsitx.WsitxError, match="Upgrade"):
        wsitx.analyze(two_tissues, tmp_path / "out", models=[model])


class CountingJob(TileJob):
    """Each tile's result is its own top-left 4 x 4 green pixels."""

    def __init__(self, slide, folder):
        self.inferred = 0
        cache = TileCache.open(folder, "test", {}, TileGrid.over(slide.frame, 4, 4), 8, 16, "float32")
        super().__init__(slide, cache, EachTile(slide, cache.grid, self.infer, 1), "Testing")

    def infer(self, tiles):
        self.inferred += len(tiles)
        return tiles[..., 1].reshape(len(tiles), -1).astype(np.float32)


def test_a_stopped_job_resumes_and_starts_from_the_view(sample, tmp_path):
    job = CountingJob(sample, tmp_path)
    wanted = np.zeros((job.grid.rows, job.grid.columns), bool)
    wanted[400:432, 300:332] = True
    view = [(1300, 1700, 1310, 1710)]
    blocks = job.run(wanted, focus=lambda: view[0])
    assert next(blocks).index == (53, 40)
    view[0] = (1200, 1600, 1210, 1610)
    assert (50, 37) in [next(blocks).index for _ in range(2)]  # one block was read ahead
    blocks.close()
    again = CountingJob(sample, tmp_path)
    assert sum(len(block.values) for block in again.run(wanted)) == job.inferred + again.inferred == 32 * 32


@pytest.mark.parametrize("budget", [1e9, 1e6])
def test_a_map_is_the_same_from_memory_and_from_the_cache(sample, tmp_path, monkeypatch, budget):
    monkeypatch.setattr(maps, "_MOST_CELLS_IN_MEMORY", budget)
    job = CountingJob(sample, tmp_path)
    wanted = np.zeros((job.grid.rows, job.grid.columns), bool)
    wanted[400:416, 300:320] = True
    tile_map = maps.TileMap(maps.MapSpec("green", 4, lambda values: values), job.cache, tissue=None)
    for block in job.run(wanted):
        tile_map.add(block)
    green = sample.levels[0][1600:1664, 1200:1280, 1].compute()
    for number, level in enumerate(tile_map.levels):
        by = 2**number
        expected = green.reshape(64 // by, by, 80 // by, by).mean((1, 3))
        np.testing.assert_allclose(level[1600 // by : 1664 // by, 1200 // by : 1280 // by], expected)
        assert np.isfinite(np.asarray(level)).sum() == expected.size
