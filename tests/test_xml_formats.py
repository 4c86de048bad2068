"""ASAP, ImageScope and NDPA, read back with the standard library's parser."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import LineString, MultiPoint, Point, box

import napari_wsitx as wsitx
from napari_wsitx.frame import Stage, Window
from napari_wsitx.labels.raster import render
from napari_wsitx.labels.tracing import outlines
from readers import exported, features

ASAP = """<ASAP_Annotations><Annotations>
<Annotation Name="première" Type="Polygon" PartOfGroup="_0" Color="#F4FA58"><Coordinates>
<Coordinate Order="2" X="50,5" Y="50"/><Coordinate Order="0" X="10" Y="10"/>
<Coordinate Order="1" X="50,5" Y="10"/><Coordinate Order="3" X="10" Y="50"/></Coordinates></Annotation>
<Annotation Name="b" Type="Rectangle" PartOfGroup="_2" Color="#000000"><Coordinates>
<Coordinate Order="0" X="40" Y="0"/><Coordinate Order="1" X="400" Y="0"/>
<Coordinate Order="2" X="400" Y="400"/><Coordinate Order="3" X="40" Y="400"/></Coordinates></Annotation>
<Annotation Name="c" Type="Dot" PartOfGroup="None"><Coordinates><Coordinate Order="0" X="5" Y="6"/></Coordinates>
</Annotation></Annotations><AnnotationGroups><Group Name="_0" Color="#ff0000"/></AnnotationGroups></ASAP_Annotations>"""


def region(points, kind=0, negative=0, text=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return (
        f'<Region Id="7" Type="{kind}" Text="{text}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'
    )


def asap_areas(path):
    found, root = {}, ElementTree.parse(path).getroot()
    declared = {group.get("Name") for group in root.iter("Group")} | {"None"}
    for each in root.iter("Annotation"):
        vertices = list(each.iter("Coordinate"))
        assert each.get("PartOfGroup") in declared
        assert [int(vertex.get("Order")) for vertex in vertices] == list(range(len(vertices)))
        if each.get("Type") in ("Polygon", "Rectangle"):
            polygon = shapely.Polygon([(float(vertex.get("X")), float(vertex.get("Y"))) for vertex in vertices])
            found[each.get("PartOfGroup")] = polygon | found.get(each.get("PartOfGroup"), polygon)
    return found


def imagescope_areas(path):
    found = {}
    for layer in ElementTree.parse(path).iter("Annotation"):
        sides = {"0": [], "1": []}
        for each in layer.iter("Region"):
            ring = [(float(vertex.get("X")), float(vertex.get("Y"))) for vertex in each.iter("Vertex")]
            sides[each.get("NegativeROA")].append(shapely.Polygon(ring))
        area = shapely.union_all(sides["0"]) - shapely.union_all(sides["1"])
        found[layer.get("Name")] = area | found.get(layer.get("Name"), area)
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_asap_is_read_in_its_order_with_exclusions_on_top(labels, tmp_path, encoding):
    (tmp_path / "a.XML").write_text(ASAP, encoding=encoding)
    assert labels.load(tmp_path / "a.XML") == 3
    found = exported(labels, tmp_path)
    assert found["_0"].equals(box(10, 10, 50.5, 50)) and found[None].equals(Point(5, 6))
    assert labels.classes.find("_0").color == (255, 0, 0)
    assert features(tmp_path / "exported.geojson")[0]["properties"]["name"] == "première"
    assert render(labels.annotations(), Window(39, 20, 2, 1)).tolist() == [[1, 2]]


def test_an_exclusion_does_not_hide_what_lies_wholly_inside_it(labels, tmp_path):
    (tmp_path / "a.xml").write_text(ASAP.replace('X="40"', 'X="0"'), encoding="utf-8")
    labels.load(tmp_path / "a.xml")
    assert render(labels.annotations(), Window(9, 20, 2, 1)).tolist() == [[2, 1]]


def test_imagescope_shapes_holes_and_colours(labels, tmp_path):
    regions = [
        region(box(0, 0, 100, 100).exterior.coords, text="outer"),
        region(box(20, 20, 80, 80).exterior.coords, negative=1),
        region(box(40, 40, 60, 60).exterior.coords),
        region([(200, 0), (400, 100)], kind=2),
        region([(0, 200), (50, 200)], kind=4),
    ]
    (tmp_path / "a.xml").write_text(
        f'<Annotations><Annotation Name="tumor" LineColor="255"><Regions>{"".join(regions)}</Regions>'
        "</Annotation></Annotations>"
    )
    labels.load(tmp_path / "a.xml")
    ring, island, ellipse, ruler = (each.geometry for each in labels.objects())
    assert ring.equals(box(0, 0, 100, 100) - box(20, 20, 80, 80)) and island.equals(box(40, 40, 60, 60))
    assert ellipse.area == pytest.approx(np.pi * 100 * 50, rel=1e-3) and ruler.length == 50
    assert labels.classes.find("tumor").color == (255, 0, 0)


def test_ndpa_is_placed_from_the_centre_of_the_glass(project, sample, tmp_path):
    (path := tmp_path / "a.ndpi.ndpa").write_text(
        '<annotations><ndpviewstate id="1"><title>Tumor</title><x>9</x><y>9</y>'
        '<annotation type="circle" color="#ff0000">'
        "<x>4050000</x><y>-1100000</y><radius>10000</radius></annotation></ndpviewstate>"
        '<ndpviewstate id="2"><title>3a</title><annotation type="pin"><x>4000000</x><y>-1000000</y></annotation>'
        "</ndpviewstate></annotations>"
    )
    with pytest.raises(wsitx.WsitxError, match="Hamamatsu slide"):
        wsitx.convert_labels(path, tmp_path / "out.geojson")
    store = project.labels(replace(sample, stage=Stage(4000, -1000, 0.5, 0.25)))
    store.load(path)
    found = exported(store, tmp_path)
    assert found["Tumor"].bounds == pytest.approx((1190, 1043.5, 1230, 1123.5))
    assert found[None].equals(Point(1110, 1483.5))


def test_ndpa_uses_its_slides_own_offsets(data, project, tmp_path):
    (path := tmp_path / "a.ndpa").write_text(
        '<annotations><ndpviewstate><annotation type="pin"><x>12538720</x><y>-96063</y>'
        "</annotation></ndpviewstate></annotations>"
    )
    project.add(data / "slides" / "test3-DAPI-2-(387).ndpi")
    store = project.labels(project.slides()[0])
    store.load(path)
    assert store.annotations()[0].geometry.equals_exact(Point(3968 / 2, 4864 / 2), 1e-6)
    for file in (data / "annotations" / "ndpa").iterdir():
        drawn = [each for each in ElementTree.parse(file).iter("annotation") if len(each)]
        assert store.load(file) == len(drawn)


@pytest.mark.parametrize(("format", "vertex"), [("asap", "Coordinate"), ("imagescope", "Vertex")])
def test_real_files_come_back_with_their_vertices(data, tmp_path, format, vertex, caplog):
    def vertices(path):
        return {(float(each.get("X")), float(each.get("Y"))) for each in ElementTree.parse(path).iter(vertex)}

    for file in (data / "annotations" / format).iterdir():
        caplog.clear()
        wsitx.convert_labels(file, tmp_path / "out.xml", format=format)
        kept = len(vertices(file) & vertices(tmp_path / "out.xml")) / len(vertices(file))
        assert kept == 1 or (kept > 0.98 and ("Repaired" in caplog.text or "Ellipse" in file.read_text())), file


@pytest.mark.parametrize(("format", "areas_in"), [("asap", asap_areas), ("imagescope", imagescope_areas)])
@given(seed=st.integers(0, 1000))
def test_holes_and_their_islands_keep_their_meaning(tmp_path_factory, sample, format, areas_in, seed):
    folder, mask = (
        tmp_path_factory.mktemp("holes"),
        np.random.default_rng(seed).choice(3, (14, 14), p=(0.15, 0.7, 0.15)),
    )
    mask[:7, :7], mask[1:6, 1:6], mask[2:5, 2:5], mask[3, 3] = 1, 0, 1, 0
    shapes = {f"class {n}": each for n, each in outlines(mask, Window(10.5, 20, 14, 14, 7.25)).items()}
    store = wsitx.Project(folder).labels(sample)
    store.paint_all(shapes)
    store.export(folder / "out.xml", format)
    for name, area in areas_in(folder / "out.xml").items():
        assert (area ^ shapes.pop(name)).area < 1e-6
    assert not shapes and store.load(folder / "out.xml") == 0


@pytest.mark.parametrize("format", ["asap", "imagescope"])
def test_objects_survive_a_trip_through_xml(tmp_path, format):
    shapes = [
        Point(30, 30).buffer(20) - Point(35, 30).buffer(5),
        box(100, 0, 110, 10) | box(120, 0, 130, 10),
        LineString([(0, 0), (5, 9), (12, 3)]),
        MultiPoint([(1, 2), (3, 4), (9, 9)]),
    ]
    properties = {
        "name": 'a "b" <c>',
        "measurements": {"Area": 3.5},
        "classification": {"name": "腫瘍 & co", "color": [1, 2, 3]},
    }
    originals = [
        {"type": "Feature", "id": f"id-{n}", "geometry": each.__geo_interface__, "properties": properties}
        for n, each in enumerate(shapes)
    ]
    (tmp_path / "in.geojson").write_text(json.dumps(originals))
    wsitx.convert_labels(tmp_path / "in.geojson", tmp_path / "between.xml", format=format)
    wsitx.convert_labels(tmp_path / "between.xml", tmp_path / "out.geojson")
    for shape, before, after in zip(shapes, originals, features(tmp_path / "out.geojson"), strict=True):
        assert after["id"] == before["id"] and after["properties"].items() >= properties.items()
        back = shapely.geometry.shape(after["geometry"])
        assert back.geom_type == shape.geom_type and back.hausdorff_distance(shape) < 1e-9


def test_xml_counts_from_the_slides_corner_and_qupath_does_not(sample, tmp_path):
    (tmp_path / "a.xml").write_text(ASAP, encoding="utf-8")
    wsitx.convert_labels(tmp_path / "a.xml", tmp_path / "a.geojson", replace(sample, origin=(4, 2)))
    assert features(tmp_path / "a.geojson")[2]["geometry"]["coordinates"] == [1, 4]


def test_annotations_off_the_slide_are_reported(labels, tmp_path, caplog):
    (tmp_path / "a.xml").write_text(ASAP.replace('"400"', '"9000"'), encoding="utf-8")
    assert labels.load(tmp_path / "a.xml") == 3
    assert "1 of 3" in caplog.text and "probable mismatch" in caplog.text


def test_a_hairline_hole_does_not_stop_an_asap_export(tmp_path):
    x = np.nextafter(50, 51)
    holed = shapely.Polygon(box(0, 0, 99, 99).exterior, [[(50, 20), (x, 10), (x, 30)]])
    (tmp_path / "a.json").write_text(json.dumps(holed.__geo_interface__))
    wsitx.convert_labels(tmp_path / "a.json", tmp_path / "a.xml")
    assert asap_areas(tmp_path / "a.xml")["None"].area == 99 * 99
