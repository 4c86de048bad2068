"""Reading our outputs back with general libraries alone."""

import csv
import json
from pathlib import Path

import shapely
import zarr


def features(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))["features"]


def areas(path):
    """Each class's area in a GeoJSON file."""
    found = {}
    for feature in features(path):
        name = feature["properties"].get("classification", {}).get("name")
        found.setdefault(name, []).append(shapely.geometry.shape(feature["geometry"]))
    return {name: shapely.union_all(shapes) for name, shapes in found.items()}


def exported(store, folder):
    store.export(folder / "exported.geojson")
    return areas(folder / "exported.geojson")


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def value_at(image, x, y, mpp, level=0):
    """An OME-Zarr image's value at the slide's pixel (x, y), found from its own metadata."""
    group = zarr.open_group(image, mode="r")
    dataset = group.attrs["multiscales"][0]["datasets"][level]
    scale, translation = dataset["coordinateTransformations"]
    position = zip((y, x), translation["translation"], scale["scale"], strict=True)
    return group[dataset["path"]][tuple(round((pixel * mpp - start) / step) for pixel, start, step in position)]


def class_values(image):
    properties = zarr.open_group(image, mode="r").attrs["image-label"]["properties"]
    return {each["name"]: each["label-value"] for each in properties}
