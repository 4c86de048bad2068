"""No output replaces or enters an input, gives away a slide's name, or trips over other software's files."""

import json
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx.analysis.stored import StoredResults, result_folders
from napari_wsitx.labels.decisions import Decision
from napari_wsitx.labels.formats import WRITABLE
from napari_wsitx.outputs import check_replaceable
from napari_wsitx.project.cards import saved_models
from readers import rows

ACCESSION_NUMBER = "S24-01234"
SYSTEM_FILE_NAMES = ["._0.0.0", "._x.npz", ".DS_Store", "Thumbs.db"]
CONFLICT_NAMES = ["0.0 (conflicted copy).0", "0.0.sync-conflict-20250101-ABC.0", "99.99.0", "x.lock"]


def read_tree(directory):
    """Return the content of each file below `directory`, and None for each subdirectory."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


@pytest.fixture
def slide_path(cohort, tmp_path):
    (tmp_path / "slides").mkdir()
    return shutil.copyfile(cohort / "case1.svs", tmp_path / "slides" / f"{ACCESSION_NUMBER}.tif")


@pytest.fixture
def annotation_path(tmp_path):
    feature = {"geometry": box(9, 9, 500, 500).__geo_interface__, "properties": {"classification": {"name": "tumor"}}}
    (tmp_path / "a.geojson").write_text(json.dumps(feature))
    return tmp_path / "a.geojson"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("is_opened", [False, True])
def test_convert_never_replaces_its_slide(slide_path, annotation_path, tmp_path, link, is_opened):
    expected, target = slide_path.read_bytes(), slide_path
    if link:
        link(slide_path, target := tmp_path / "link.tif")
    slide = wsitx.open_slide(slide_path) if is_opened else slide_path
    with pytest.raises(wsitx.WsitxError, match=f"is the input .*{ACCESSION_NUMBER}"):
        wsitx.convert_labels(annotation_path, target, slide, overwrite=True)
    assert slide_path.read_bytes() == target.read_bytes() == expected


def test_overwrite_spares_the_database_and_a_masks_class_table(project, slide_path, tmp_path):
    labels = project.labels(slide_path)
    labels.paint(box(0, 0, 9, 9), "tumor")
    with pytest.raises(wsitx.WsitxError, match=r"project\.sqlite is"):
        labels.export(project.folder / "project.sqlite", "geojson", overwrite=True)
    with pytest.raises(wsitx.WsitxError, match="is the input"):
        project.export_decisions(slide_path, overwrite=True)
    Image.fromarray(np.eye(672, dtype=np.uint8)).save(tmp_path / "mask.png")
    (tmp_path / "mask.csv").write_text("class,value\ntumor,1\n")
    with pytest.raises(wsitx.WsitxError, match="is the input"):
        wsitx.convert_labels(tmp_path / "mask.png", tmp_path / "mask.csv", slide_path, overwrite=True)
    labels.export(project.folder / "labels.geojson")
    assert wsitx.Project(project.folder).labels(slide_path).class_names() == ["tumor"]


def test_nothing_is_written_into_a_zarr_slide(project, slide_path, annotation_path, tmp_path):
    store = tmp_path / "store.ome.zarr"
    project.labels(slide_path).load(annotation_path)
    project.labels(slide_path).export(store, pixels=wsitx.open_slide(slide_path).read)
    (link := tmp_path / "link").symlink_to(store)
    slide, project = wsitx.open_slide(store), wsitx.Project(tmp_path / "other")
    project.labels(slide).load(annotation_path)
    expected = read_tree(store)
    for write in (
        lambda: wsitx.convert_labels(annotation_path, store, slide, overwrite=True),
        lambda: wsitx.convert_labels(annotation_path, link / "labels" / "annotations", slide, format="ome-zarr"),
        lambda: project.labels(slide).export(link / "new" / "a.geojson"),
        lambda: project.export_labels(store / "all"),
        lambda: project.export_decisions(store / "log.csv"),
        lambda: wsitx.export_training_set(project, store / "tiles"),
        lambda: wsitx.analyze(slide, link, project=project),
        lambda: wsitx.find_regions(slide, store / "regions", project=project),
        lambda: wsitx.audit(project, store / "audit.csv"),
        lambda: wsitx.clean(project.folder, store / "cleaned"),
        lambda: wsitx.train_classifier(project, store / "model"),
        lambda: wsitx.train_segmenter(project, store / "model"),
        lambda: wsitx.train_mil(project, store / "model"),
        lambda: wsitx.train_dino(project, store / "model"),
    ):
        with pytest.raises(wsitx.WsitxError, match=r"the input .*store\.ome\.zarr"):
            write()
    assert read_tree(store) == expected


def test_outputs_never_replace_a_model_or_a_data_set(trained, tile_folder, tmp_path):
    model = shutil.copytree(trained / "segmenter", tmp_path / "model")
    expected = read_tree(model), read_tree(tile_folder)
    for write in (
        lambda: wsitx.evaluate(model, trained / "project", model),
        lambda: wsitx.predict(model, tile_folder, tile_folder),
        lambda: wsitx.train_classifier(tile_folder, tile_folder),
    ):
        with pytest.raises(wsitx.WsitxError, match="the input"):
            write()
    assert (read_tree(model), read_tree(tile_folder)) == expected


def test_a_slides_companion_files_are_inputs(tmp_path):
    ome_xml = '<OME><Image><Pixels><TiffData><UUID FileName="z&amp;1.ome.tif"/></TiffData></Pixels></Image></OME>'
    tifffile.imwrite(tmp_path / "z0.ome.tif", np.zeros((4, 4), np.uint8), description=ome_xml, metadata=None)
    (tmp_path / "b.vms").write_text("[Virtual Microscope Specimen]\r\nImageFile(1,0)=tile.jpg\r\n")
    (tmp_path / "a").mkdir()
    for name in ("a.mrxs", "a/Data0000.dat", "tile.jpg", "z&1.ome.tif", "level0.dcm", "level1.dcm", "other.tif"):
        (tmp_path / name).write_bytes(bytes(128) + (b"DICM" if name.endswith(".dcm") else b""))
    companions = {
        "a.mrxs": "a/Data0000.dat",
        "b.vms": "tile.jpg",
        "z0.ome.tif": "z&1.ome.tif",
        "level0.dcm": "level1.dcm",
    }
    for slide_name, companion_name in companions.items():
        check_replaceable(tmp_path / "other.tif", os.path.isfile, [tmp_path / slide_name])
        with pytest.raises(wsitx.WsitxError, match=f"the input .*{slide_name}"):
            check_replaceable(tmp_path / companion_name, os.path.isfile, [tmp_path / slide_name])


def test_no_export_holds_the_slides_name_when_codes_are_on(
    project, slide_path, annotation_path, tiny_encoder, tmp_path, cli
):
    project.uses_codes = True
    labels, out = project.labels(slide_path), tmp_path / "out"
    labels.paint_all({"dermis": box(0, 0, 672, 440), "epidermis": box(448, 448, 672, 672)})
    labels.decide(box(0, 0, 9, 9), Decision("keep", "dermis", "dermis", source=f"{ACCESSION_NUMBER}.xml 0a1b"))
    cli("labels", "convert", annotation_path, out / "cli.csv", "--slide", slide_path, "--project", project.folder)
    for format in WRITABLE:
        project.export_labels(out / format.name, format.name)
        wsitx.convert_labels(
            annotation_path, out / f"{format.name}-converted", slide_path, format=format.name, project=project
        )
    project.export_decisions(out / "log.csv")
    wsitx.export_training_set(project, out / "tiles")
    wsitx.train_classifier(project, out / "model", encoder=tiny_encoder, tile_size=112)
    wsitx.analyze(slide_path, out / "results", models=[out / "model"], tiff=True, polygons=True, project=project)
    wsitx.find_regions(slide_path, out / "regions", model=out / "model", find="epidermis", project=project)
    wsitx.evaluate(out / "model", project, out / "report")
    wsitx.audit(project, out / "audit.csv", encoder=tiny_encoder, tile_size=112)
    wsitx.clean(project, out / "cleaned", percents=[0], encoder=tiny_encoder, tile_size=112)
    assert rows(out / "cli.csv")[0]["slide"] == project.slides()[0].code
    for path, content in read_tree(out).items():
        assert ACCESSION_NUMBER not in str(path) and ACCESSION_NUMBER.encode() not in (content or b""), path


def test_foreign_files_are_ignored_and_kept(project, slide_path, trained, tile_folder, tmp_path):
    model = shutil.copytree(trained / "classifier", project.models_folder / "classifier")
    project.labels(slide_path).paint(box(0, 0, 672, 440), "dermis")

    def write_outputs(name):
        [results] = wsitx.analyze(slide_path, tmp_path / name, models=[model], project=project)
        wsitx.predict(model, tile_folder, tmp_path / name / "predictions.csv", project=project)
        wsitx.export_training_set(project, tmp_path / "training-set")
        return rows(results / "tiles.csv"), rows(tmp_path / name / "predictions.csv")

    expected = write_outputs("first")
    results, entry_names = tmp_path / "first" / ACCESSION_NUMBER, {entry.name for entry in project.cache.entries()}
    encoding = next(project.cache_folder.glob("*/encoding-*.zarr"))
    copies = [
        shutil.copytree(path, path.with_stem(f"{path.stem} (conflicted copy)")) for path in (encoding, model, results)
    ]
    shutil.copytree(encoding, project.cache_folder / "@eaDir" / encoding.name)
    (tmp_path / "second" / ACCESSION_NUMBER).mkdir(parents=True)
    foreign_files = []
    for root, names in [
        *(
            (root, SYSTEM_FILE_NAMES + CONFLICT_NAMES)
            for root in (project.cache_folder, project.models_folder, results)
        ),
        *((tmp_path / name, SYSTEM_FILE_NAMES) for name in ("second", "training-set")),
    ]:
        for directory in [root, *root.rglob("*/")]:
            for name in names:
                (directory / name).write_bytes(b"\x00\x05\x16\x07")
                foreign_files.append(directory / name)

    assert write_outputs("second") == write_outputs("first") == expected
    assert all(file.exists() for file in foreign_files if "training-set" not in file.parts)
    assert [folder for folder, _ in saved_models(project.models_folder, "classifier")] == [model]
    assert result_folders(tmp_path / "first") == [results]
    assert "class" in [stored_map.spec.name for stored_map in StoredResults(results).read()[0]]
    assert {entry.name for entry in project.cache.entries()} == entry_names
    assert project.cache.clear() > 0 == project.cache.size() and copies[0].exists()
