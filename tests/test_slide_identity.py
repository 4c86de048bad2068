"""Labels follow a slide through new versions of its file, and cached results do not."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from shapely import box

import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.analysis.tissue import tissue_of
from napari_wsitx.rasters import fingerprint
from readers import exported, rows

TUMOR_BOX = box(100, 100, 300, 300)


def create_texture(seed, size=512):
    brightness = np.random.default_rng(seed).uniform(0.6, 1, (size // 8, size // 8, 1))
    return (brightness.repeat(8, axis=0).repeat(8, axis=1) * (205, 115, 175)).astype(np.uint8)


def write_aperio(path, pixels, mpp=0.5, case_name="S24-01234"):
    description = f"Aperio Image Library v12\nJPEG/RGB Q=90|MPP = {mpp}|Filename = {case_name}"
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", description=description, metadata=None)
    return path


def read_tumor(project, path, tmp_path):
    return exported(wsitx.Project(project.folder).labels(path), tmp_path).get("tumor")


@pytest.fixture
def labeled_path(project, tmp_path):
    path = write_aperio(tmp_path / "slide.svs", create_texture(0))
    project.labels(path).paint(TUMOR_BOX, "tumor")
    return path


@pytest.mark.parametrize("new_name", ["slide.svs", "anonymous-0001.svs"])
def test_labels_follow_an_anonymized_copy(project, labeled_path, tmp_path, new_name):
    project.slide_labels.set(wsitx.open_slide(labeled_path), "tumor")
    [original_record] = project.slides()

    new_path = write_aperio(tmp_path / new_name, create_texture(0), case_name="X")

    assert read_tumor(project, new_path, tmp_path).equals(TUMOR_BOX)
    assert [(record.code, record.path) for record in project.slides()] == [(original_record.code, new_path)]
    assert project.slide_labels.all()[wsitx.open_slide(new_path).key].label == "tumor"


def test_labels_follow_a_photo_without_its_metadata(project, tmp_path):
    exif = Image.Exif()
    exif[270] = "S24-01234"
    Image.fromarray(create_texture(0)).save(tmp_path / "photo.jpg", exif=exif)
    project.labels(tmp_path / "photo.jpg").paint(TUMOR_BOX, "tumor")

    Image.fromarray(create_texture(0)).save(tmp_path / "stripped.jpg")

    assert read_tumor(project, tmp_path / "stripped.jpg", tmp_path).equals(TUMOR_BOX)


@pytest.mark.parametrize("tile_index", range(4))
def test_labels_follow_a_repaired_copy(project, tmp_path, tile_index):
    path = synthetic.damage_tile(write_aperio(tmp_path / "slide.svs", create_texture(0)), tile_index)
    project.labels(path).paint(TUMOR_BOX, "tumor")

    write_aperio(path, create_texture(0))

    assert read_tumor(project, path, tmp_path).equals(TUMOR_BOX)


@pytest.mark.parametrize(
    "other_pixels",
    [create_texture(1), np.roll(create_texture(0), 5, axis=1), np.full((512, 512, 3), 240, np.uint8)],
    ids=["other tissue", "shifted scan", "blank"],
)
def test_other_slide_of_equal_size_at_the_same_path_gets_no_labels(
    project, labeled_path, tmp_path, other_pixels, caplog
):
    write_aperio(labeled_path, other_pixels)

    assert read_tumor(project, labeled_path, tmp_path) is None
    assert "relink" in caplog.text
    assert exported(project.labels(project.slides()[0]), tmp_path)["tumor"].equals(TUMOR_BOX)


def test_slides_that_differ_in_a_small_area_stay_separate(project, labeled_path, tmp_path):
    pixels = create_texture(0)
    pixels[5:12, 5:12] = 0

    assert read_tumor(project, write_aperio(tmp_path / "other.svs", pixels), tmp_path) is None


def test_real_slides_match_only_themselves(data, project, tmp_path):
    for path in sorted((data / "real").glob("*.svs")):
        project.labels(shutil.copyfile(path, tmp_path / "slide.svs")).paint(TUMOR_BOX, path.stem)
        with tifffile.TiffFile(tmp_path / "slide.svs", mode="r+b") as tiff:
            description = tiff.pages[0].tags["ImageDescription"]
            description.overwrite(description.value + "|Filename = anonymous")
        assert project.labels(tmp_path / "slide.svs").class_names() == [path.stem]
    assert len(project.slides()) == 4


def test_relink_attaches_labels_to_a_file_that_was_not_recognized(project, labeled_path, tmp_path, cli):
    restained_path = write_aperio(tmp_path / "restained.svs", create_texture(0)[..., ::-1] // 2)
    assert read_tumor(project, restained_path, tmp_path) is None

    cli("slides", "relink", "slide.svs", restained_path, "--project", project.folder)

    assert read_tumor(project, restained_path, tmp_path).equals(TUMOR_BOX)
    [line] = cli("slides", "list", "--project", project.folder).splitlines()
    assert line.endswith(f"found\t{restained_path}")


def test_relink_can_be_reversed(project, labeled_path, tmp_path):
    wrong_path = write_aperio(tmp_path / "wrong.svs", create_texture(1))
    project.relink_slide(labeled_path, wrong_path)

    project.relink_slide(wrong_path, labeled_path)

    assert read_tumor(project, labeled_path, tmp_path).equals(TUMOR_BOX)
    assert read_tumor(project, wrong_path, tmp_path) is None


def test_relink_refuses_another_size(project, labeled_path):
    with pytest.raises(wsitx.WsitxError, match="displaced"):
        project.relink_slide(labeled_path, sample_data.SLIDE)


def test_relink_refuses_a_file_with_its_own_labels(project, labeled_path, tmp_path):
    other_path = write_aperio(tmp_path / "other.svs", create_texture(1))
    project.labels(other_path).paint(box(0, 0, 9, 9), "tumor")

    with pytest.raises(wsitx.WsitxError, match="labels of its own"):
        project.relink_slide(labeled_path, other_path)

    assert read_tumor(project, other_path, tmp_path).area == 81


def test_removed_slide_is_left_out_until_it_is_added_again(project, labeled_path, tmp_path, cli):
    project.slide_labels.set(wsitx.open_slide(labeled_path), "tumor")
    project.labels(sample_data.SLIDE).paint(TUMOR_BOX, "dermis")

    cli("slides", "remove", labeled_path, "--project", project.folder)

    assert [path.stem for path in project.export_labels(tmp_path / "labels")] == [sample_data.SLIDE.stem]
    assert dict(project.slide_labels.all()) == {}
    slide = project.add(labeled_path)
    assert project.slide_labels.all()[slide.key].label == "tumor"
    assert read_tumor(project, labeled_path, tmp_path).equals(TUMOR_BOX)


def test_exports_use_the_resolution_that_the_file_now_declares(project, labeled_path, tmp_path):
    project.labels(write_aperio(labeled_path, create_texture(0), mpp=0.25))

    [path] = project.export_labels(tmp_path / "areas", "csv")

    assert float(rows(path)[0]["area_mm2"]) == pytest.approx(TUMOR_BOX.area * 0.25**2 / 1e6)


def write_ome_zarr(directory, pixels):
    group = zarr.open_group(directory / "slide.ome.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=np.moveaxis(pixels, -1, 0).copy(), chunks=(3, 1024, 1024), compressors=None)
    group.attrs["multiscales"] = [{"version": "0.4", "axes": ["c", "y", "x"], "datasets": [{"path": "0"}]}]
    return directory / "slide.ome.zarr"


def write_uncompressed_tiff(directory, pixels):
    tifffile.imwrite(directory / "slide.tif", pixels)
    return directory / "slide.tif"


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(("write_image", "size"), [(write_ome_zarr, 2240), (write_uncompressed_tiff, 3360)])
def test_edited_slide_keeps_labels_and_not_results(project, tmp_path, monkeypatch, write_image, size, is_large):
    if is_large:
        monkeypatch.setattr(fingerprint, "_MAX_HASHED_BYTES", 0)
    pixels = np.random.default_rng(0).integers(239, 242, (size, size, 3), np.uint8)
    pixels[240:432, 240:432] = create_texture(0, 192)
    path = write_image(tmp_path, pixels)
    for file in [path, *path.rglob("*")]:
        os.utime(file, (1e9, 1e9))
    project.labels(path).paint(TUMOR_BOX, "tumor")
    original_area = tissue_of(project, project.add(path, 0.5)).cells.sum() * 64

    pixels[688:728, 688:880] = create_texture(1, 192)[:40]
    write_image(tmp_path, pixels)

    assert tissue_of(project, project.add(path)).cells.sum() * 64 - original_area == pytest.approx(40 * 192, rel=0.2)
    assert read_tumor(project, path, tmp_path).equals(TUMOR_BOX)


def test_copy_of_a_slide_keeps_its_fingerprint(tmp_path):
    copy_path = shutil.copy(sample_data.SLIDE, tmp_path / "copy.svs")

    assert wsitx.open_slide(copy_path).get_fingerprint() == wsitx.open_slide(sample_data.SLIDE).get_fingerprint()


def test_relink_refuses_a_later_version_of_another_labeled_slide(project, labeled_path, tmp_path):
    other_path = write_aperio(tmp_path / "other.svs", create_texture(1))
    project.labels(other_path).paint(box(0, 0, 9, 9), "tumor")
    project.add(write_aperio(other_path, create_texture(1), case_name="X"))

    with pytest.raises(wsitx.WsitxError, match="labels of its own"):
        project.relink_slide(labeled_path, other_path)


def test_upgrade_lets_a_project_recognize_an_anonymized_slide(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("projects") / "format-2", tmp_path / "old")
    slide_path = Path(shutil.copyfile(sample_data.SLIDE, tmp_path / "slide.svs"))
    with closing(sqlite3.connect(directory / "project.sqlite", isolation_level=None)) as connection:
        connection.execute("UPDATE slides SET path = ?", (str(slide_path),))
    wsitx.Project(directory)

    slide_path.write_bytes(slide_path.read_bytes().replace(b"Filename = CMU-1", b"Filename = XXXXX"))

    assert wsitx.Project(directory).labels(slide_path).class_names() != []


@pytest.mark.parametrize("change", ["removed", "copy opened"])
def test_export_never_replaces_a_former_path_of_a_slide(project, tmp_path, change):
    slide_path = tmp_path / "slide.ome.tif"
    tifffile.imwrite(slide_path, create_texture(0), tile=(256, 256))
    project.add(slide_path)
    if change == "removed":
        project.remove_slide(slide_path)
    else:
        project.add(shutil.copy(slide_path, tmp_path / "copy.ome.tif"))

    with pytest.raises(wsitx.WsitxError, match="Choose another name"):
        project.labels(sample_data.SLIDE).export(slide_path, overwrite=True)
