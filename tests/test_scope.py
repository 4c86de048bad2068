"""Where models run, at what scale, and what their results give away."""

import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from shapely import box

import napari_wsitx as wsitx
import synthetic
from napari_wsitx.labels.decisions import Decision
from readers import areas, class_values, exported, rows, value_at


def corners(folder):
    return {(int(row["x"]), int(row["y"])) for row in rows(folder / "tiles.csv")}


def test_analysis_follows_the_corrected_mask_and_the_region(project, two_tissues, tmp_path):
    scope = project.scope(two_tissues)
    scope.region = box(0, 0, 672, 672)
    scope.correct_tissue(add=box(0, 0, 100, 100), remove=box(448, 448, 672, 672))
    [folder] = wsitx.analyze(two_tissues, tmp_path, project=project)
    assert corners(folder) == {(0, 0), (224, 224), (448, 224), (224, 448)}
    scope.undo()
    (tmp_path / "region.json").write_text(json.dumps(box(448, 448, 896, 672).__geo_interface__))
    wsitx.analyze(two_tissues, tmp_path, project=project, region=tmp_path / "region.json")
    assert corners(folder) == {(448, 448), (672, 448)}


def test_a_damaged_tile_is_marked_unread_and_the_work_goes_on(project, two_tissues, tmp_path):
    slide = synthetic.damage_tile(shutil.copy(two_tissues, tmp_path / "damaged.svs"), 14)  # x from 512, y from 256
    project.labels(slide).paint_all({"dermis": box(300, 300, 1100, 660), "epidermis": box(1800, 300, 2300, 660)})
    model = wsitx.train_classifier(project)
    [folder] = wsitx.analyze(slide, tmp_path / "out", project=project, models=[model], region=box(224, 224, 1120, 896))
    unread = [row for row in rows(folder / "tiles.csv") if row["unread"] == "1"]
    assert {(int(row["x"]), int(row["y"])) for row in unread} == {(x, y) for x in (448, 672) for y in (224, 448)}
    assert {row["prediction"] for row in unread} == {""} and len(corners(folder)) == 12
    assert json.loads((folder / "run.json").read_text())["tiles"]["unread"] == 4


def test_a_photo_can_be_worked_on_in_pixels(project, two_tissues, trained, tmp_path):
    Image.fromarray(wsitx.open_slide(two_tissues).levels[0][256:704, 1088:1984].compute()).save(
        photo := tmp_path / "a.png"
    )
    project.labels(photo).paint_all({"dermis": box(0, 0, 440, 448), "epidermis": box(456, 0, 896, 448)})
    with pytest.raises(wsitx.WsitxError, match="work in pixels"):
        wsitx.train_classifier(project)
    project.work_in_pixels(photo)
    model = wsitx.train_classifier(project, tile_size=112)
    [folder] = wsitx.analyze(photo, tmp_path / "out", project=project, models=[model], tiff=True)
    assert model.card.mpp is None
    assert all((row["prediction"] == "dermis") == (int(row["x"]) < 448) for row in rows(folder / "tiles.csv"))
    for slide, other in ((two_tissues, model), (photo, trained / "classifier")):
        with pytest.raises(wsitx.WsitxError, match="resolution"):
            wsitx.analyze(slide, tmp_path / "out", project=project, models=[other])


def test_maps_leave_as_polygons_and_tiffs_in_the_same_place(trained, two_tissues, tmp_path):
    options = {"project": trained / "project", "region": box(1200, 400, 1900, 800)}
    models = [trained / "classifier", trained / "segmenter"]
    [folder] = wsitx.analyze(two_tissues, tmp_path, models=models, tiff=True, polygons=True, **options)
    for name in ("class", "mask"):
        polygons, image = areas(folder / f"{name}.geojson"), folder / "maps.ome.zarr" / name
        for label, area in polygons.items():
            inside = max(shapely.get_parts(area), key=shapely.area).representative_point()
            assert value_at(image, inside.x - 0.5, inside.y - 0.5, 0.5) == class_values(image)[label]
        for source in (image, folder / f"{name}.ome.tif"):
            store = wsitx.Project(tmp_path / f"from-{source.name}").labels(two_tissues)
            store.load(source)
            assert all((area ^ polygons[label]).area < 1 for label, area in exported(store, tmp_path).items())
    attention = tifffile.imread(folder / "attention.ome.tif")
    assert attention[30, 90] == value_at(folder / "maps.ome.zarr" / "attention", 90.5 * 16, 30.5 * 16, 0.5) > 0
    assert np.isnan(attention[0, 0])
    wsitx.analyze(two_tissues, tmp_path, **options)
    assert not list(folder.glob("*.tif"))  # they would pass for this run's


def test_with_codes_no_output_holds_the_slides_name_or_label(trained, two_tissues, tmp_path):
    slide = shutil.copy(two_tissues, tmp_path / "Jane Doe 1970.svs")
    with tifffile.TiffWriter(slide, append="force", bigtiff=True) as tiff:
        tiff.write(
            np.full((300, 300, 3), (0, 255, 0), np.uint8),
            description="Aperio\nlabel 300x300|Patient = Jane Doe",
            metadata=None,
        )
    project, out = wsitx.Project(shutil.copytree(trained / "project", tmp_path / "project")), tmp_path / "out"
    project.uses_codes = True
    store = project.labels(slide)
    store.decide(box(300, 300, 400, 400), Decision("keep", "dermis", "dermis", source="Jane Doe 1970.xml (0123abcd)"))
    [folder] = wsitx.analyze(slide, out, project=project, region=box(300, 300, 600, 600))
    for name in ("a.geojson", "a.xml", "a.csv", "a.ome.tif"):
        store.export(out / name)
    store.export(out / "a.ome.zarr", pixels=wsitx.open_slide(slide).read)
    project.export_decisions(out / "log.csv")
    wsitx.export_training_set(project, out / "set")
    wsitx.audit(project, out / "audit.csv")
    wsitx.evaluate(trained / "classifier", project, out / "report")
    assert folder.name == rows(out / "a.csv")[0]["slide"] == project.slides()[0].code
    for path in out.rglob("*"):
        assert "Doe" not in path.name and (path.is_dir() or b"Jane Doe" not in path.read_bytes()), path
        if path.suffix == ".png":
            assert not (np.asarray(Image.open(path).convert("RGB")) == (0, 255, 0)).all(axis=2).any()
