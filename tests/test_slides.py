import shutil

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.frame import Window
from napari_wsitx.lazy_array import LazyArray
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.tissue import find_tissue


def by_openslide(path, x, y, width, height, level=0):
    return np.asarray(openslide.OpenSlide(path).read_region((x, y), level, (width, height)).convert("RGB"))


@given(x=st.integers(0, 2000), y=st.integers(0, 2700), width=st.integers(1, 220), height=st.integers(1, 260))
def test_full_resolution_is_openslides(sample, x, y, width, height):
    pixels = sample.levels[0][y : y + height, x : x + width].compute()
    assert np.array_equal(pixels, by_openslide(sample_data.SLIDE, x, y, width, height))


@pytest.mark.parametrize(
    "name",
    [
        "tcga-cr-7395-01a-01-ts1.svs",
        "CropBreastSlide.tiff",
        "wsic_CMU-1-Small-Region.jpeg.tiff",
        "test3-DAPI-2-(387).ndpi",
    ],
)
def test_other_encodings_have_openslides_colours(data, name):
    slide = wsitx.open_slide(data / "slides" / name)
    x, y = slide.width // 2, slide.height // 2
    difference = slide.levels[0][y : y + 300, x : x + 300].compute().astype(int) - by_openslide(
        slide.path, x, y, 300, 300
    )
    assert np.abs(difference).mean() < 1


def test_levels_halve_and_show_the_same_place(sample):
    full = by_openslide(sample_data.SLIDE, 1024, 1536, 512, 512)
    for number, level in enumerate(sample.levels):
        by = 2**number
        assert level.shape == (-(-2967 // by), -(-2220 // by), 3)
        expected = full.reshape(512 // by, by, 512 // by, by, 3).mean((1, 3))
        assert np.abs(level[1536 // by : 2048 // by, 1024 // by : 1536 // by].compute() - expected).mean() < 2


def test_a_level_of_rounded_size_does_not_drift(tmp_path):
    path = synthetic.write_slide(tmp_path / "odd.svs", synthetic.halves(12, 24), size=(6143, 3071))
    coarse = wsitx.open_slide(path).levels[4].compute()
    assert coarse[96, 367].min() < 200 < coarse[96, 368].min()  # the tissue ends at x = 5888


def test_reading_past_the_edge_gives_background(sample):
    pixels = sample.read(Window(2200, -10, 40, 40))
    assert (pixels[:10] == 255).all() and (pixels[:, 20:] == 255).all()
    assert np.array_equal(pixels[10:, :20], by_openslide(sample_data.SLIDE, 2200, 0, 20, 30))


@given(st.slices(7) | st.integers(-7, 6), st.slices(9) | st.integers(-9, 8))
def test_lazy_arrays_index_as_numpy_does(rows, columns):
    whole, window = np.arange(63).reshape(7, 9), Window(0, 0, 9, 7)
    lazy = LazyArray(window, lambda part: whole[window.slices(part.bounds)], whole.dtype)
    assert np.array_equal(lazy[rows, columns], whole[rows, columns])


@pytest.mark.parametrize(("stated", "believed"), [(0.25, 0.25), (None, None), (0.00499, None), (352.8, None)])
def test_only_a_plausible_resolution_is_believed(tmp_path, stated, believed):
    path = synthetic.write_slide(tmp_path / "slide.svs", synthetic.halves(3, 4), mpp=stated)
    assert wsitx.open_slide(path).mpp == believed
    assert wsitx.open_slide(path, mpp=0.3).mpp == 0.3


def test_a_slide_is_known_by_its_content(tmp_path, sample):
    assert wsitx.open_slide(shutil.copy(sample_data.SLIDE, tmp_path / "renamed.svs")).key == sample.key
    assert sample.key == "56490ea410bddb22685e3ea994e36116"  # stored labels hang on this
    kinds = synthetic.halves(3, 4)
    first, second = (
        synthetic.write_slide(tmp_path / f"{n}.svs", each) for n, each in enumerate((kinds, kinds[:, ::-1]))
    )
    assert wsitx.open_slide(first).key != wsitx.open_slide(second).key


@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.99])
def test_a_truncated_slide_is_called_truncated(tmp_path, two_tissues, share):
    content = two_tissues.read_bytes()
    (path := tmp_path / "cut.svs").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(wsitx.WsitxError, match=r"cut\.svs is .*truncated"):
        wsitx.open_slide(path)


def test_missing_and_foreign_files_are_named(tmp_path):
    (tmp_path / "notes.svs").write_text("not a slide")
    for name, cause in (("absent.svs", "does not exist"), ("notes.svs", "not a slide"), ("", "is a folder")):
        with pytest.raises(wsitx.WsitxError, match=f"{name} .*{cause}"):
            wsitx.open_slide(tmp_path / name)


def test_one_damaged_tile_spoils_only_itself(tmp_path, two_tissues):
    content = bytearray(two_tissues.read_bytes())
    with tifffile.TiffFile(two_tissues) as tiff:
        offset = tiff.pages[0].dataoffsets[14]
    content[offset : offset + 700] = bytes(700)
    (path := tmp_path / "damaged.svs").write_bytes(content)
    slide = wsitx.open_slide(path)
    with pytest.raises(wsitx.WsitxError, match="damaged near x=512, y=256"):
        slide.read(Window(512, 256, 100, 100))
    assert slide.read(Window(1024, 1024, 100, 100)).mean() < 220


def test_tissue_is_found_and_glass_is_not(two_tissues, tmp_path):
    slide = wsitx.open_slide(two_tissues)
    share = find_tissue(slide).share(TileGrid.over(slide.frame, 256, 256))
    assert np.array_equal(share > 0.5, synthetic.halves() != synthetic.GLASS)
    full = wsitx.open_slide(synthetic.write_slide(tmp_path / "full.svs", np.full((4, 4), synthetic.DERMIS)))
    assert find_tissue(full).cells.mean() > 0.99
