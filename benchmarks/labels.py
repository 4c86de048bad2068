"""Importing, painting among and exporting very many labels, on a 100,000 x 80,000 slide."""

import json

import numpy as np
import shapely

import napari_wsitx as wsitx
import synthetic
from benchmarks.measure import command, report
from benchmarks.window import CENTRE, gaps, strokes
from driver import Driver


def write_features(path, shapes):
    features = []
    for number, text in enumerate(shapely.to_geojson(shapely.transform(shapes, lambda points: points.round(2)))):
        properties = {"classification": {"name": f"class {number % 4}"}, "measurements": {"a": number, "b": 0.5}}
        features.append(f'{{"type": "Feature", "geometry": {text}, "properties": {json.dumps(properties)}}}')
    path.write_text(f"[{','.join(features)}]")
    return path


def painting(slide, project, what, centre):
    ui = Driver()
    ui.workspace.set_project(wsitx.Project(project))
    ui.workspace.open(slide)
    ui.session.store.classes.add("another")
    ui.finish_work()
    ui.click(ui.dock.label.tools["paint"])
    for zoom, screen_pixel in (("at 10x", 2), ("with the whole slide in view", 110)):
        ui.look(*centre, screen_pixel, settle=0)
        gaps(f"after zooming {zoom}", 2)
        ui.finish_work()
        strokes(ui, f"{what}, {zoom}", centre=centre, reach=40 * screen_pixel)
    ui.close()


def run(scratch):
    slide, rng = synthetic.write_large_slide(scratch / "large.svs"), np.random.default_rng(0)

    def labels(what, verb, file, project, *options):
        figures = command("labels", verb, slide, scratch / file, "--project", scratch / project, *options)
        report(what, "{:.1f} s, {:.2f} GB".format(*figures))

    cells = shapely.buffer(
        shapely.points(rng.uniform(0, (100_000, 80_000), (100_000, 2))), rng.uniform(10, 60, 100_000), quad_segs=8
    )
    write_features(scratch / "many.geojson", cells)
    labels("import 100,000 polygons of 33 vertices: GeoJSON", "import", "many.geojson", "many")
    labels("the same again, which adds nothing", "import", "many.geojson", "many")
    for format in ("geojson", "csv", "asap", "imagescope"):
        labels(f"export them: {format}", "export", f"{format}.out", "many", "--format", format)
    for format in ("asap", "imagescope"):
        labels(f"import them: {format}", "import", f"{format}.out", format, "--format", format)
    write_features(scratch / "one.geojson", [synthetic.ragged_disc(500_000, CENTRE, 30_000)])
    labels("import one polygon of 500,000 vertices", "import", "one.geojson", "one")

    sparse = wsitx.Project(scratch / "sparse").labels(slide)
    for number, place in enumerate(rng.uniform(0, (100_000, 80_000), (30, 2))):
        sparse.paint(shapely.Point(place).buffer(500), f"class {number % 4}")
    regions = shapely.voronoi_polygons(shapely.multipoints(rng.uniform(0, (100_000, 80_000), (20_000, 2))))
    full = shapely.segmentize(shapely.intersection(shapely.get_parts(regions), shapely.box(0, 0, 100_000, 80_000)), 20)
    wsitx.Project(scratch / "full").labels(slide).load(write_features(scratch / "full.geojson", full))
    for project, what in (("sparse", "30 regions"), ("full", "a fully segmented slide")):
        for suffix in (".geojson", ".ome.zarr", ".ome.tif"):
            labels(f"export {what}: {suffix}", "export", f"{project}-out{suffix}", project)
    for suffix in (".ome.zarr", ".ome.tif"):
        labels(f"import the mask of 30 regions: {suffix}", "import", f"sparse-out{suffix}", f"back{suffix}")

    painting(slide, scratch / "many", "among 100,000", CENTRE)
    painting(slide, scratch / "one", "on 500,000 vertices", CENTRE + np.array([30_000, 0]))
