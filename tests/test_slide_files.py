"""Every kind of image file, against the pixels that went into it."""

import json
import shutil
import struct
import sys
import zlib

import numpy as np
import openslide
import pillow_heif
import pytest
import tifffile
import zarr
from PIL import Image, ImageCms, ImageDraw, ImageFilter
from pylibCZIrw import czi

import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.frame import Window
from napari_wsitx.slides.color_profile import to_srgb
from napari_wsitx.slides.tissue import find_tissue


@pytest.fixture(scope="module")
def skin():
    return np.asarray(openslide.OpenSlide(sample_data.SLIDE).read_region((0, 0), 0, (2220, 2967)).convert("RGB"))


@pytest.fixture
def piece(skin):
    return skin[1500:2101, 600:1403]


def difference(slide, pixels):
    return np.abs(slide.levels[0].compute().astype(float) - pixels).mean()


def tiff(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels, **{"photometric": "rgb"} | options)


def ome_planes(path, pixels):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}
    planes = np.moveaxis(pixels, 2, 0)
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(np.zeros((900, 900), np.uint8), metadata={"Name": "label"})
        options = {"photometric": "minisblack", "tile": (128, 128), "compression": "zstd"}
        writer.write(planes, subifds=1, metadata={"axes": "CYX", **sizes}, **options)
        writer.write(planes[:, ::2, ::2], subfiletype=1, **options)


def ome_zarr_05(path, pixels):
    axes = [{"name": "c", "type": "channel"}, *({"name": a, "type": "space", "unit": "micrometer"} for a in "yx")]
    dataset = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 0.25, 0.25]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]}
    zarr.create_group(path, attributes={"ome": ome}).create_array("s0", data=np.moveaxis(pixels, 2, 0))


def zeiss(path, pixels):
    with czi.create_czi(str(path)) as writer:
        writer.write(np.ascontiguousarray(pixels[..., ::-1]), location=(-5000, 300))
        writer.write_metadata(scale_x=0.25e-6, scale_y=0.25e-6)


def picture(**options):
    return lambda path, pixels: Image.fromarray(pixels).save(path, **options)


FILES = {
    "strips.tif": (tiff(compression="lzw", resolution=(96, 96)), None, 0),
    "plain.tif": (tiff(resolution=(40_000, 40_000), resolutionunit="CENTIMETER"), 0.25, 0),
    "inches.TIFF": (tiff(tile=(256, 256), compression="zlib", resolution=(50_800, 50_800)), 0.5, 0),
    "oblong.tif": (tiff(resolution=(50_800, 25_400)), None, 0),
    "jpeg.tif": (tiff(tile=(256, 256), compression="jpeg"), None, 6),
    "jpeg-strips.tif": (picture(compression="jpeg", quality=95), None, 6),
    "padded.tif": (lambda path, p: tiff(extrasamples=[0])(path, np.dstack([p, 0 * p[..., 0]])), None, 0),
    "jpeg2000.tif": (tiff(tile=(256, 256), compression="jpeg2000"), None, 0),
    "planar.tif": (lambda path, p: tiff(planarconfig="separate")(path, np.moveaxis(p, 2, 0)), None, 0),
    "48-bit.tif": (lambda path, p: tiff(byteorder=">")(path, p.astype(np.uint16) * 257), None, 0),
    "planes.ome.tif": (ome_planes, 0.25, 0),
    "new.ome.zarr": (ome_zarr_05, 0.25, 0),
    "zeiss.czi": (zeiss, 0.25, 0),
    "Schnitt ü 腫瘍.png": (picture(dpi=(600, 600)), None, 0),
    "photo.jpg": (picture(quality=95, dpi=(72, 72)), None, 6),
    "wavelets.jp2": (picture(), None, 0),
    "phone.heic": (lambda path, p: pillow_heif.from_pillow(Image.fromarray(p)).save(path, quality=90), None, 6),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_pixels_and_resolution(tmp_path, piece, name):
    write, mpp, tolerance = FILES[name]
    write(tmp_path / name, piece)
    slide = wsitx.open_slide(tmp_path / name)
    assert (slide.kind, slide.mpp) == ("brightfield", pytest.approx(mpp))
    assert difference(slide, piece) <= tolerance
    assert np.abs(slide.levels[1][:300, :400].compute().mean((0, 1)) - piece[:600, :800].mean((0, 1))).max() < 2
    (tmp_path / name).rename(moved := tmp_path / f"moved-{name}")
    assert wsitx.open_slide(moved).key == slide.key


REAL = {
    "CMU-1-Small-Region.ome.zarr": (0.499, 0),
    "CMU-1-Small-Region.svs": (0.499, 0),
    "dicom_CMU-1-Small-Region": (0.499, 3),
    "dicom_j2k_CMU-1-Small-Region": (0.499, 8),
    "wsic_CMU-1-Small-Region.jpeg.tiff": (None, 8),
    "wsic_CMU-1-Small-Region.webp.tiff": (None, 8),
}


@pytest.mark.parametrize("name", REAL)
def test_six_encodings_of_one_slide_agree(data, skin, name):
    slide, (mpp, tolerance) = wsitx.open_slide(data / "slides" / name), REAL[name]
    assert slide.mpp == pytest.approx(mpp)
    assert difference(slide, skin) <= tolerance
    assert not find_tissue(slide).cells[5:40, -1].any()  # edge tiles are padded with black
    if name.startswith("dicom"):
        assert {wsitx.open_slide(file).key for file in slide.path.iterdir()} == {slide.key}


def test_every_real_slide_opens_as_what_it_is(data):
    known = {"qupath": (0.2271, "brightfield"), "test3": (0.2282, "fluorescence"), "pathml": (None, "grey")}
    for path in (data / "slides").iterdir():
        if path.name not in REAL:
            slide = wsitx.open_slide(path)
            mpp, kind = known.get(path.name.replace("-", "_").split("_")[0], (None, "brightfield"))
            assert (slide.mpp, slide.kind) == (pytest.approx(mpp, abs=1e-4), kind), path
            if path.suffix in (".tif", ".tiff"):
                assert difference(slide, tifffile.imread(path)) < 1, path


@pytest.mark.parametrize("suffix", [".jpg", ".heic"])
def test_a_photo_is_turned_as_its_exif_says(tmp_path, piece, suffix):
    exif, image = Image.Exif(), Image.fromarray(piece)
    exif[0x0112] = 6
    (image if suffix == ".jpg" else pillow_heif.from_pillow(image)).save(
        tmp_path / f"a{suffix}", quality=95, exif=exif.tobytes()
    )
    assert difference(wsitx.open_slide(tmp_path / f"a{suffix}"), np.rot90(piece, -1)) < 6


def test_a_photos_surround_and_vignette_are_not_tissue(tmp_path, skin, sample):
    photo, radius = synthetic.through_an_eyepiece(skin)
    Image.fromarray(photo).save(tmp_path / "photo.jpg", quality=90)
    found, truth = find_tissue(wsitx.open_slide(tmp_path / "photo.jpg")), find_tissue(sample)
    radius = radius[::8, ::8]
    assert not found.cells[radius > 1].any()
    assert (found.cells == truth.cells)[radius < 0.9].mean() > 0.9


def test_pen_on_the_glass_is_not_tissue_and_a_blue_stain_is(tmp_path, skin, sample):
    image, ink = Image.fromarray(skin[..., [1, 1, 0]]), Image.new("L", (2220, 2967))
    ImageDraw.Draw(ink).line([(200, 1400), (300, 2800)], fill=240, width=200)
    image.paste((20, 110, 60), mask=ink.filter(ImageFilter.GaussianBlur(15)))
    image.save(tmp_path / "marked.jpg", quality=90)
    found, truth = find_tissue(wsitx.open_slide(tmp_path / "marked.jpg", mpp=0.5)).cells, find_tissue(sample).cells
    assert found[170:, :55].mean() < 0.03 and found[truth].mean() > 0.95


def test_fluorescence_keeps_its_channels_and_refuses_models(tmp_path, project):
    planes = np.random.default_rng(0).poisson(30, (5, 4, 300, 200)).astype(np.uint16) * 40
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "CD3", "CD8", "PanCK"]}}
    tifffile.imwrite(tmp_path / "if.ome.tif", planes, photometric="minisblack", metadata=metadata)
    slide = wsitx.open_slide(tmp_path / "if.ome.tif", mpp=0.5)
    assert [each.name for each in slide.channels] == ["DAPI", "CD3", "CD8", "PanCK"]
    assert np.array_equal(slide.levels[0], np.moveaxis(planes[2], 0, 2))
    with pytest.raises(wsitx.WsitxError, match=r"fluorescence image.*brightfield"):
        wsitx.analyze(slide, tmp_path / "out", project=project)


def test_transparent_and_unscanned_places_are_background(tmp_path, piece):
    clear = np.dstack([piece, np.full(piece.shape[:2], 255, np.uint8)])
    clear[:100] = 0
    Image.fromarray(clear).save(tmp_path / "clear.png")
    tiles = iter([piece[:256, :256], None])
    tifffile.imwrite(
        tmp_path / "sparse.tif", tiles, shape=(256, 512, 3), dtype="uint8", tile=(256, 256), photometric="rgb"
    )
    for name in ("clear.png", "sparse.tif"):
        assert (wsitx.open_slide(tmp_path / name).levels[0][:100, 256:].compute() == 255).all()


def test_a_long_single_level_gets_its_missing_levels(tmp_path):
    values = np.arange(276, dtype=np.uint16) % 200 + 40
    tiles = (np.full((256, 256, 3), (value, 90, 200), np.uint8) for value in values.repeat(4))
    options = {"tile": (256, 256), "compression": "zstd", "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "long.tif", tiles, shape=(70656, 1024, 3), dtype="uint8", **options)
    coarsest = wsitx.open_slide(tmp_path / "long.tif").levels[-1].compute()
    assert np.array_equal(coarsest[:, 0, 0], values)


def test_a_colour_profile_is_for_the_screen_alone(tmp_path, piece):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    assert to_srgb(bytes(profile)) is None
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red : red + 4], profile[blue : blue + 4] = b"bXYZ", b"rXYZ"
    tifffile.imwrite(tmp_path / "swapped.tif", piece, iccprofile=bytes(profile))
    slide = wsitx.open_slide(tmp_path / "swapped.tif")
    assert difference(slide, piece) == 0
    from napari_wsitx.viewer.slide_layer import slide_layer_data

    for level in slide_layer_data(slide)[0]:
        assert np.abs(level.compute().mean((0, 1)) - piece.mean((0, 1))[::-1]).max() < 1.5


def test_a_damaged_tile_is_striped_and_is_never_glass(tmp_path):
    pixels = np.full((512, 768, 3), 240, np.uint8)
    tifffile.imwrite(path := tmp_path / "damaged.tif", pixels, tile=(256, 256), compression="zlib")
    synthetic.damage_tile(path, 4)
    slide = wsitx.open_slide(path, mpp=0.5)
    is_striped = slide.picture(Window(0, 0, 768, 512))[..., 0] < 200
    assert is_striped[256:, 256:512].all() and is_striped.mean() < 0.3
    assert find_tissue(slide).cells[48, 48]


@pytest.mark.parametrize("name", ["strips.tif", "jpeg.tif", "planes.ome.tif", "zeiss.czi", "photo.jpg"])
def test_a_truncated_file_is_called_truncated(tmp_path, piece, name):
    FILES[name][0](path := tmp_path / name, piece)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(wsitx.WsitxError, match=rf"{name} is .*truncated"):
        wsitx.open_slide(path).levels[0].compute()


def test_missing_companions_are_named_as_the_cause(tmp_path, piece):
    Image.fromarray(piece).save(tmp_path / "alone.mrxs", format="JPEG")
    with pytest.raises(wsitx.WsitxError, match="lacks its companion folder alone"):
        wsitx.open_slide(tmp_path / "alone.mrxs")
    ome_zarr_05(tmp_path / "a.zarr", piece)
    shutil.rmtree(tmp_path / "a.zarr" / "s0")
    with pytest.raises(wsitx.WsitxError, match="incomplete: 's0' is missing"):
        wsitx.open_slide(tmp_path / "a.zarr")


def test_a_missing_extra_is_named(tmp_path, piece, monkeypatch):
    zeiss(tmp_path / "a.czi", piece)
    monkeypatch.delitem(sys.modules, "napari_wsitx.rasters.czi_file", raising=False)
    monkeypatch.setitem(sys.modules, "pylibCZIrw.czi", None)
    with pytest.raises(wsitx.WsitxError, match=r"napari-wsitx\[czi\]"):
        wsitx.open_slide(tmp_path / "a.czi")


def test_a_folder_of_two_dicom_slides_is_not_guessed_at(data, tmp_path):
    for file in (data / "slides").glob("dicom*/*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(wsitx.WsitxError, match="several DICOM slides"):
        wsitx.open_slide(tmp_path)


@pytest.mark.parametrize("side", [25_000, 200_000])
def test_too_many_pixels_in_one_piece_are_refused_unread(tmp_path, side):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "bomb.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(wsitx.WsitxError, match=r"bomb\.png is past the limit of 500,000,000 pixels"):
        wsitx.open_slide(path)


def test_an_ome_zarr_cannot_point_outside_itself(tmp_path, piece):
    ome_zarr_05(tmp_path / "a.zarr", piece)
    described = json.loads((file := tmp_path / "a.zarr" / "zarr.json").read_text())
    described["attributes"]["ome"]["multiscales"][0]["datasets"][0]["path"] = "../other"
    file.write_text(json.dumps(described))
    with pytest.raises(wsitx.WsitxError, match="lies outside"):
        wsitx.open_slide(tmp_path / "a.zarr")


def test_a_tiff_that_claims_too_many_channels_is_refused(tmp_path, piece):
    tifffile.imwrite(path := tmp_path / "a.tif", piece[..., 0], tile=(256, 256), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["SamplesPerPixel"].overwrite(60_000)
    with pytest.raises(wsitx.WsitxError, match="limit of 256 channels"):
        wsitx.open_slide(path)


def test_slides_that_share_a_channel_are_told_apart(tmp_path, piece):
    for name, second in (("a.ome.tif", 1), ("b.ome.tif", 2)):
        planes = np.stack([piece[..., 0], piece[..., second]])
        tifffile.imwrite(tmp_path / name, planes, tile=(256, 256), compression="zlib", metadata={"axes": "CYX"})
    assert wsitx.open_slide(tmp_path / "a.ome.tif").key != wsitx.open_slide(tmp_path / "b.ome.tif").key


def test_nearly_blank_ome_zarr_slides_are_told_apart(tmp_path, piece):
    for name, top in (("a.zarr", 0), ("b.zarr", 50)):
        pixels = np.full((2400, 2400, 3), 255, np.uint8)
        pixels[top : top + 100, :100] = piece[:100, :100]
        ome_zarr_05(tmp_path / name, pixels)
    assert wsitx.open_slide(tmp_path / "a.zarr").key != wsitx.open_slide(tmp_path / "b.zarr").key


def test_levels_that_are_far_apart_are_used(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for by, value in ((1, 200), (16, 100)):
            file.write(
                np.full((2048 // by, 8192 // by, 3), value, np.uint8),
                tile=(128, 128),
                compression="zstd",
                subfiletype=int(by > 1),
                metadata=None,
            )
    assert [int(level[0, 0, 0]) for level in wsitx.open_slide(tmp_path / "a.tif").levels] == [200, 200, 200, 200, 100]
