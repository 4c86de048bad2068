"""Labels as images, in and out."""

import json

import numpy as np
import ome_types
import openslide
import pytest
import shapely
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.features import rasterize
from shapely import Point, box

import napari_wsitx as wsitx
from napari_wsitx.frame import Window
from napari_wsitx.labels.raster import burn
from napari_wsitx.labels.tracing import trace
from readers import exported, rows

COLORS = np.array([(255, 255, 255), (33, 143, 165), (209, 4, 208), (5, 208, 4)], np.uint8)


@pytest.fixture
def mask():
    """For the sample slide at an eighth of its size, rounded down. 1 has a hole, with an island of 2."""
    cells = np.zeros((370, 277), np.uint8)
    cells[20:200, 30:180], cells[60:140, 60:140], cells[80:120, 80:120], cells[200:, 100:] = 1, 0, 2, 3
    return cells


AREAS = [
    box(240, 160, 1440, 1600) - box(480, 480, 1120, 1120),
    box(640, 640, 960, 960),
    box(800, 1600, 2216, 2960),
]


def assert_areas(labels, tmp_path, names, tolerance=0):
    found = exported(labels, tmp_path)
    assert set(found) == set(names)
    for name, area in zip(names, AREAS, strict=False):
        assert (found[name] ^ area).area <= tolerance * area.area


@given(st.integers(0, 1000))
def test_drawing_agrees_with_gdal(seed):
    rng = np.random.default_rng(seed)
    shapes = [shapely.make_valid(shapely.Polygon(rng.uniform(-20, 140, (7, 2))), method="structure") for _ in range(4)]
    expected = rasterize(zip(shapes, range(1, 5), strict=True), (90, 120))
    assert np.array_equal(burn(shapes, range(1, 5), Window(0, 0, 120, 90)), expected)


@given(st.integers(0, 1000), st.integers(2, 9))
def test_outlines_do_not_depend_on_the_blocks(seed, block):
    cells, window = np.random.default_rng(seed).choice(3, (17, 21), p=(0.25, 0.6, 0.15)), Window(5, 7, 21, 17, 3)
    whole, pieced = (trace(window, lambda *part: cells[part], block=side) for side in (64, block))
    for value, regions in pieced.items():
        assert shapely.is_valid(regions).all()
        assert shapely.MultiPolygon(regions).normalize() == shapely.MultiPolygon(whole[value]).normalize()
        assert np.array_equal(rasterize(regions, (17, 21), transform=(3, 0, 5, 0, 3, 7)), cells == value)


def test_an_index_mask_is_scaled_to_its_slide_once(labels, mask, tmp_path):
    Image.fromarray(mask).save(tmp_path / "mask.png")
    assert [labels.load(tmp_path / "mask.png") for _ in range(2)] == [3, 0]
    assert_areas(labels, tmp_path, ["Class 1", "Class 2", "Class 3"])


def test_a_mask_of_an_odd_scale_covers_its_slide(labels, tmp_path):
    Image.fromarray(np.full((400, 299), 255, np.uint8)).save(tmp_path / "mask.png")
    labels.load(tmp_path / "mask.png")
    assert labels.annotations()[0].geometry.bounds == pytest.approx((0, 0, 2220, 2967), abs=7)


def test_a_palette_gives_colours_and_a_table_names(labels, mask, tmp_path):
    image = Image.fromarray(mask)
    image.putpalette(COLORS.tobytes())
    image.save(tmp_path / "mask.png")
    labels.load(tmp_path / "mask.png")
    assert labels.classes.find("Class 2").color == (209, 4, 208)
    labels.undo()
    labels.load(tmp_path / "mask.png", classes={1: "a", 2: "b", 3: "c"})
    assert_areas(labels, tmp_path, "abc")


@pytest.mark.parametrize(
    "table",
    [
        "color,class\n#218FA5,a\nd104d0,b\n#05D004,c",
        "\ufeffStructures\r\n\r\nName;R;G;B\r\na;33;143;165\r\n\r\nb;209;4;208\r\nc;5;208;4\r\n",
        'class,Colour\na,"33, 143, 165"\nb,"(209,4,208)"\nc,5 208 4',
    ],
)
def test_a_colour_mask_takes_its_classes_from_a_table(labels, mask, tmp_path, table):
    Image.fromarray(COLORS[mask]).save(tmp_path / "mask.png")
    (tmp_path / "mask.csv").write_text(table, encoding="utf-8")
    labels.load(tmp_path / "mask.png")
    assert_areas(labels, tmp_path, "abc")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("value,class\nn/a,a", "Line 2.*whole number"),
        ("color,class\nred,a", "#RRGGBB"),
        ("value,class\n1,a\n1e0,b", "both"),
    ],
)
def test_a_doubtful_class_table_is_refused(labels, mask, tmp_path, table, cause):
    Image.fromarray(mask).save(tmp_path / "mask.png")
    (tmp_path / "table.csv").write_text(table)
    with pytest.raises(wsitx.WsitxError, match=cause):
        labels.load(tmp_path / "mask.png", classes=tmp_path / "table.csv")


def test_a_jpeg_mask_needs_a_table_and_gets_no_fringes(labels, mask, tmp_path):
    Image.fromarray(COLORS[mask]).save(tmp_path / "map.jpg", quality=75)
    with pytest.raises(wsitx.WsitxError, match="table from colour to class"):
        labels.load(tmp_path / "map.jpg")
    classes = {"#218FA5": "a", "#D104D0": "b", (5, 208, 4): "c", "#13B054": "the mix of a and c"}
    assert labels.load(tmp_path / "map.jpg", classes=classes) == 3
    assert_areas(labels, tmp_path, "abc", tolerance=0.08)


def test_colours_that_the_table_lacks_are_reported(labels, mask, tmp_path, caplog):
    Image.fromarray(COLORS[mask]).save(tmp_path / "mask.png")
    labels.load(tmp_path / "mask.png", classes={"#218FA5": "a", "#D104D0": "b"})
    assert_areas(labels, tmp_path, "ab")
    assert "30,090 pixels" in caplog.text and "#05D004" in caplog.text


def test_what_is_no_mask_of_this_slide_is_refused(labels, sample, mask, tmp_path):
    Image.fromarray(mask.T).save(tmp_path / "turned.png")
    Image.fromarray(sample.levels[3].compute()).save(tmp_path / "picture.png")
    for name, cause in (("turned.png", "another slide"), ("picture.png", "too many colours")):
        with pytest.raises(wsitx.WsitxError, match=f"{name} .*{cause}"):
            labels.load(tmp_path / name)
    assert not labels.journal.has_history()


def test_ome_zarr_05_labels_are_placed_by_their_metadata(labels, tmp_path):
    scale = [{"type": "scale", "scale": [1.996, 1.996]}, {"type": "translation", "translation": [100.5485, 50.6485]}]
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    described = {
        "multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}],
        "image-label": {"properties": [{"label-value": 7, "class": "gland"}]},
    }
    group = zarr.create_group(tmp_path / "a.zarr").create_group("labels", attributes={"ome": {"labels": ["x"]}})
    group.create_group("x", attributes={"ome": described}).create_array("0", data=np.full((10, 30), 7, np.uint32))
    labels.load(tmp_path / "a.zarr")
    assert exported(labels, tmp_path)["gland"].bounds == pytest.approx((100, 200, 220, 240))


@pytest.mark.parametrize("name", ["labels.ome.zarr", "labels.ome.tif"])
def test_an_exported_mask_comes_back_exactly_and_only_once(labels, sample, tmp_path, name):
    shapes = {
        "=1+1 <b>": box(1900, 1900, 2200, 2300) - box(2000, 2000, 2100, 2100),
        "腫瘍": box(2030, 2030, 2060, 2060),
    }
    labels.paint_all(shapes | {"round": Point(300, 300).buffer(77.7)})
    labels.export(tmp_path / name)
    assert labels.load(tmp_path / name) == 0
    (tmp_path / "classes.csv").write_text("value,class\n1,of another mask")
    other = wsitx.Project(tmp_path / "other").labels(sample)
    other.load(tmp_path / name)
    assert all(exported(other, tmp_path)[key].equals(shape) for key, shape in shapes.items())
    assert other.classes.all() == labels.classes.all()


def test_an_ome_tiff_mask_is_a_pyramid_that_invents_no_class(labels, tmp_path):
    labels.paint(box(3, 1000, 501, 2901), "a")
    labels.classes.add("unused")
    labels.paint(box(501, 1000, 999, 2901), "c")
    labels.export(path := tmp_path / "mask.ome.tif")
    with tifffile.TiffFile(path) as tiff:
        assert ome_types.from_xml(tiff.ome_metadata, validate=True).images[0].pixels.physical_size_x == 0.499
        finest, *coarser = (level.asarray() for level in tiff.series[0].levels)
    expected = np.zeros((2967, 2220), np.uint8)
    expected[1000:2901, 3:501], expected[1000:2901, 501:999] = 1, 3
    assert np.array_equal(finest, expected)
    assert [set(np.unique(level)) for level in coarser] == [{0, 1, 3}] * 3


def test_areas_count_each_place_once(labels, tmp_path):
    shapes = [(box(0, 0, 1000, 1000), "=1+1"), (box(500, 0, 1500, 1000), "=1+1"), (box(-100, 0, 100, 100), "inner")]
    content = [{"geometry": shape.__geo_interface__, "properties": {"classification": name}} for shape, name in shapes]
    (tmp_path / "in.json").write_text(json.dumps(content))
    labels.load(tmp_path / "in.json")
    labels.export(tmp_path / "areas.csv")
    found = {row["class"]: float(row["area_mm2"]) for row in rows(tmp_path / "areas.csv")}
    assert found == pytest.approx({"'=1+1": 1.49 * 0.499**2, "inner": 0.01 * 0.499**2})


def test_a_training_set_holds_the_slides_pixels(project, two_tissues, tmp_path):
    store, names = project.labels(two_tissues), ["../x", "CON", "con"]
    for number, name in enumerate(names):
        store.paint(box(448 * number, 448, 448 * number + 448, 672), name)
    out = tmp_path / "deep" / "tiles"
    assert wsitx.export_training_set(project, out) == 6
    assert sorted(path.name for path in out.parent.iterdir()) == ["tiles"]
    assert len({folder.name.lower() for folder in out.iterdir() if folder.is_dir()}) == 3
    for row in rows(out / "tiles.csv"):
        corner = int(row["left"]), int(row["top"])
        assert row["label"] == names[corner[0] // 448]
        assert np.array_equal(
            Image.open(out / row["path"]),
            openslide.OpenSlide(two_tissues).read_region(corner, 0, (224, 224)).convert("RGB"),
        )

    assert wsitx.export_training_set(project, out, masks=True, tile_mpp=1) == 2
    mask = np.asarray(Image.open(out / rows(out / "tiles.csv")[0]["mask"]))
    assert np.bincount(mask.ravel()).tolist()[1:] == [224 * 112, 224 * 112, 64 * 112]
    assert [row["class"] for row in rows(out / "classes.csv")] == names
    (out / "notes.txt").write_text("mine")
    with pytest.raises(wsitx.WsitxError, match="not an earlier output"):
        wsitx.export_training_set(project, out)


def test_an_export_never_replaces_a_slide(project, tmp_path):
    tifffile.imwrite(path := tmp_path / "slide.tif", np.full((99, 99, 3), 200, np.uint8))
    with pytest.raises(wsitx.WsitxError, match="is a slide of the project"):
        project.labels(path).export(path, overwrite=True)


def test_a_coarse_region_that_is_partly_labelled_is_still_imported(labels, tmp_path):
    cells = np.zeros((30, 23), np.uint8)
    cells[2:4, 1:11] = 1
    Image.fromarray(cells).save(tmp_path / "tiles.png")
    labels.paint(box(100, 200, 250, 400), "Class 1")
    assert labels.load(tmp_path / "tiles.png") == 1


def test_a_print_size_does_not_place_a_mask(labels, mask, tmp_path):
    tifffile.imwrite(tmp_path / "turned.tif", mask.T, resolution=(72, 72))
    with pytest.raises(wsitx.WsitxError, match="another slide"):
        labels.load(tmp_path / "turned.tif")


@pytest.mark.parametrize("name", ["bits.tif", "black-and-white.png"])
def test_a_mask_of_two_values_is_not_inverted(labels, mask, tmp_path, name):
    if name.endswith("tif"):
        tifffile.imwrite(tmp_path / name, mask == 1)
    else:
        Image.fromarray(mask == 1).convert("RGB").save(tmp_path / name)
    labels.load(tmp_path / name)
    assert [area.equals(AREAS[0]) for area in exported(labels, tmp_path).values()] == [True]
