"""An annotation's details, which are kept in QuPath's words whatever its format was."""

from collections.abc import Mapping
from typing import Any

from napari_wsitx.classes import GREY, Color
from napari_wsitx.labels.annotation import Annotation


def class_name(classification: Any) -> str:
    match classification:
        case {"name": name} | (str() | int() as name) if name is not None:
            return str(name).strip()
        case {"names": [*names]} | [*names]:
            return ": ".join(names).strip()
    return ""


def color_in(owner: Any) -> Color | None:
    """Of a classification, or of an object's properties."""
    match owner:
        case {"color": [int(red), int(green), int(blue), *_]}:
            return red & 255, green & 255, blue & 255
        case {"colorRGB": int(packed)} | {"color": int(packed)}:
            return packed >> 16 & 255, packed >> 8 & 255, packed & 255
    return None


def properties_of(annotation: Annotation) -> Mapping[str, Any]:
    return annotation.details.get("properties", {})


def class_color(annotation: Annotation, as_imported: Any) -> Color:
    """The one that its file's classification gave, while it has the same class."""
    if annotation.tissue_class is None:
        return GREY
    return (class_name(as_imported) == annotation.name and color_in(as_imported)) or annotation.tissue_class.color


def metadata_in(properties: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = properties.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def details_with(
    name: str | None, color: Color | None, properties: Mapping[str, Any], earlier: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Details for an object of the class `name`. Empty properties are left out."""
    classification = {"name": name, "color": list(color)} if name and color else None
    stated = {key: value for key, value in {**properties, "classification": classification}.items() if value}
    return {**(earlier or {}), "properties": {**(earlier or {}).get("properties", {}), **stated}}
