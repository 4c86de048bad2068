"""Maps with one value for each tile keep to the tissue mask and the slide's bounds."""

import shutil

import numpy as np
import pytest
import shapely
import tifffile
import zarr
from PIL import Image
from scipy import ndimage
from shapely import Point, box

import napari_wsitx as wsitx
import synthetic
from driver import answer_dialog, needs_display
from napari_wsitx import ome_zarr
from napari_wsitx.analysis.stored import StoredResults
from napari_wsitx.classes import TissueClass
from napari_wsitx.frame import Window
from readers import areas, exported, rows

WIDTH, HEIGHT = 765, 749  # a multiple of neither the tile size nor the tissue mask's pixel size
TISSUE = box(304, 104, WIDTH, HEIGHT)
ON_GLASS, ON_TISSUE, BEYOND_EDGE = (260, 400), (500, 400), (WIDTH + 3, 400)
"""All lie in tiles that have tissue."""


@pytest.fixture(scope="module")
def slide_path(tmp_path_factory):
    pixels = np.full((HEIGHT, WIDTH, 3), 243, np.uint8)
    pixels[104:, 304:] = (
        np.tile(synthetic.textures()[synthetic.EPIDERMIS, 0], (3, 3, 1))[104:HEIGHT, 304:WIDTH] // 4 * 3
    )
    path = tmp_path_factory.mktemp("edge") / "edge.svs"
    tifffile.imwrite(path, pixels, tile=(224, 224), description="Aperio Image Library\n|MPP = 0.5", metadata=None)
    return path


@pytest.fixture(scope="module")
def results(slide_path, trained, slide_model):
    options = {"tiff": True, "polygons": True, "project": slide_path.parent / "project"}
    return wsitx.analyze(slide_path, slide_path.parent, models=[trained / "classifier", slide_model], **options)[0]


def outline_filled_pixels(values, pixel_size):
    y, x = np.nonzero(np.isfinite(values) if values.dtype.kind == "f" else values) * np.array(pixel_size)
    return shapely.coverage_union_all(shapely.box(x, y, x + pixel_size, y + pixel_size))


def assert_fills_the_tissue(area):
    assert TISSUE.covers(area) and area.covers(TISSUE.buffer(-8))


@pytest.mark.parametrize("name", ["class", "aleatoric", "epistemic", "evidence", "certainty"])
def test_exported_images_keep_to_the_tissue(results, name):
    image = zarr.open_group(results / "maps.ome.zarr" / name, mode="r")
    scale = image.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert_fills_the_tissue(outline_filled_pixels(image["0"][:], scale[0] / 0.5))
    assert np.array_equal(tifffile.imread(results / f"{name}.ome.tif"), image["0"][:], equal_nan=True)


def test_class_polygons_are_the_tissue(results):
    assert shapely.union_all(list(areas(results / "class.geojson").values())).equals(TISSUE)


def test_the_overview_leaves_glass_uncolored(results):
    pixels = np.asarray(Image.open(results / "overview.png").convert("RGB")).astype(int)
    is_glass = np.abs(pixels - 243).max(axis=2) < 2
    labels, _ = ndimage.label(is_glass[len(pixels) // 2 :])  # epistemic, evidence and certainty
    panels = [slices for slices in ndimage.find_objects(labels) if min(labels[slices].shape) > 100]
    assert len(panels) == 3
    for slices in panels:
        assert (labels[slices] > 0).mean() == pytest.approx(1 - TISSUE.area / (WIDTH * HEIGHT), abs=0.01)


def test_stored_maps_of_whole_tiles_are_shown_on_the_tissue(results, tmp_path):
    directory = shutil.copytree(results, tmp_path / "results")
    shutil.rmtree(class_image := directory / "maps.ome.zarr" / "class")
    classes = [TissueClass(1, "tumor", (255, 0, 0))]
    ome_zarr.write_image(
        class_image, [Window(0, 0, 4, 4, 224)], lambda _: np.ones((4, 4)), np.uint8, 0.5, classes=classes
    )
    for stored_map in StoredResults(directory).read()[0]:
        area = outline_filled_pixels(np.asarray(stored_map.levels[0]), stored_map.windows[0].step)
        assert TISSUE.buffer(8).covers(area) and area.bounds[2] <= WIDTH and area.bounds[3] <= HEIGHT
        if stored_map.spec.name == "class":
            assert_fills_the_tissue(area)


@needs_display
def test_layers_areas_and_labels_in_the_window_keep_to_the_tissue(ui, slide_path, trained, tmp_path, monkeypatch):
    from napari_wsitx.project.cards import read_card
    from napari_wsitx.viewer import export
    from napari_wsitx.viewer.explorer import CLUSTERS

    def assert_only_tissue_is_colored():
        ui.finish_work()
        changes = [np.abs(ui.color_at(*point) - color).max() for point, color in bare_colors.items()]
        assert changes[0] == changes[2] == 0 and changes[1] > 10

    ui.drop(slide_path)
    session = ui.session
    ui.look(500, 400, 1)
    ui.finish_work()
    bare_colors = {point: ui.color_at(*point) for point in (ON_GLASS, ON_TISSUE, BEYOND_EDGE)}
    session.models.use(trained / "classifier", read_card(trained / "classifier"))
    assert_only_tissue_is_colored()
    answer_dialog(monkeypatch, "getSaveFileName", tmp_path / "areas.csv")
    export.export_layer(session, session.stack.showing)
    ui.finish_work()
    assert sum(float(row["area_px"]) for row in rows(tmp_path / "areas.csv")) == TISSUE.area

    ui.workspace.explorer.show_clusters(session, 1)
    ui.wait(lambda: CLUSTERS in session.stack.groups)
    assert_only_tissue_is_colored()
    ui.workspace.explorer.name_cluster(session, 1, "cluster")
    ui.finish_work()
    assert exported(session.store, tmp_path)["cluster"].equals(TISSUE)
    session.store.undo()

    ui.click(ui.dock.regions.map)
    window = ui.dock.regions.window_beside
    ui.click(window.slide)
    ui.finish_work()
    window.atlas.label(np.ones(len(window.atlas.places), bool), "lassoed")
    lassoed = exported(session.store, tmp_path)["lassoed"]
    assert TISSUE.covers(lassoed) and lassoed.contains(Point(310, 400))
