"""What the XML formats share."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import shapely
from lxml import etree
from shapely import Geometry

from napari_wsitx import limits
from napari_wsitx.classes import Color
from napari_wsitx.errors import WsitxError
from napari_wsitx.labels.annotation import PRECISION, Annotation
from napari_wsitx.labels.exchange.arrivals import Arrivals, Outline
from napari_wsitx.labels.exchange.object_count import count_xml_objects
from napari_wsitx.outputs import GENERATOR
from napari_wsitx.xml_text import escaped

Element = Any
PROLOGUE = f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- {GENERATOR} -->\n'
_CUT_TOLERANCE = PRECISION  # what we wrote may have been rounded, and cut up
_INERT = {
    "resolve_entities": False,
    "load_dtd": False,
    "no_network": True,
    "remove_comments": True,
    "remove_blank_text": True,
}


def root_name(path: Path) -> str:
    with _explained(path), path.open("rb") as stream:
        _, root = next(etree.iterparse(stream, ("start",), **_INERT))
        if root.getroottree().docinfo.internalDTD is not None and root.getroottree().docinfo.internalDTD.entities():
            raise WsitxError(f"{path} defines XML entities, which are not expanded. Export it again from its program.")
        return root.tag


def read_elements(
    path: Path,
    root: str,
    object_tag: str,
    arrivals: Arrivals,
    readers: dict[str, Callable[[Element], None]],
    tags_a_vertex: int = 1,
) -> None:
    """Hand each element of these names to its reader, as soon as it is complete, and then free it.

    Each `object_tag` element is an object or a part of one.
    """
    if (found := root_name(path)) != root:
        raise WsitxError(f"{path} is XML of another kind: it begins with <{found}>, not <{root}>.")
    with _explained(path), path.open("rb") as stream:
        count_objects = partial(count_xml_objects, tag=object_tag)
        arrivals.check_size(stream, f"<({'|'.join(readers)})[ >]".encode(), b"<", tags_a_vertex, count_objects)
        for _, element in etree.iterparse(stream, tag=tuple(readers), **_INERT):
            limits.check(
                len(list(element.iterancestors())), limits.NESTING, path, "levels of nesting", "Export it again."
            )
            try:
                readers[element.tag](element)
            except (LookupError, TypeError, ValueError, RecursionError, shapely.errors.ShapelyError) as error:
                raise WsitxError(
                    f"The {element.tag} at line {element.sourceline} of {path} is malformed ({error}). "
                    "Export it again from its program."
                ) from error
            element.clear()


def numbers(*columns: Sequence[str]) -> np.ndarray:
    """Side by side. Programs in some languages write decimal commas."""
    if len(set(map(len, columns))) > 1:
        raise ValueError("a coordinate is missing")
    texts = [*itertools.chain(*columns)]
    try:  # five times as fast as float()
        return np.array(orjson.loads(f"[{','.join(texts)}]"), float).reshape(len(columns), len(columns[0])).T
    except (ValueError, TypeError):
        return np.array([[float(text.replace(",", ".")) for text in column] for column in columns]).T


def finder(path: str) -> Callable[[Element], list[str]]:
    """For the attributes of an element's vertices."""
    return etree.XPath(path, smart_strings=False, regexp=False)


def carried(annotation: Annotation, is_first_part: bool) -> str:
    """Attributes that other programs ignore, and that bring an object back whole: its id, measurements and so on."""
    has_details = is_first_part and annotation.details_json != "{}"
    identity = f' Object="{escaped(annotation.uid)}"' + ' Unclassified="1"' * (annotation.name is None)
    return identity + (f' Details="{escaped(annotation.details_json)}"' if has_details else "")


def may_have_class(element: Element) -> bool:
    """The word that a format has for no class may also be a class's name."""
    return element.get("Unclassified") != "1"


def carried_details(element: Element) -> dict[str, Any]:
    details = orjson.loads(element.get("Details", "{}"))
    if not isinstance(details, dict) or not isinstance(details.setdefault("properties", {}), dict):
        raise ValueError("its Details are not ours")
    details["properties"].pop("classification", None)
    return details


class Part(NamedTuple):
    """One element of a file. Those that we wrote for one object follow each other, and share its `uid`."""

    shape: Geometry | Outline
    name: str | None
    color: Color | None
    details: dict[str, Any]
    uid: str | None


def add_objects(parts: Iterable[Part], arrivals: Arrivals) -> None:
    for _, run in itertools.groupby(parts, lambda part: (part.uid or object(), part.name)):
        first, *_ = own = list(run)
        for shape in _rejoined([part.shape for part in own], arrivals):
            arrivals.add(shape, first.name, first.color, first.details, first.uid, _CUT_TOLERANCE * bool(first.uid))


def _rejoined(shapes: Sequence[Geometry | Outline], arrivals: Arrivals) -> Sequence[Geometry | Outline]:
    """The object that was written as these parts."""
    if len(shapes) == 1:
        return shapes
    parts = [part for part in map(arrivals.built, shapes) if not part.is_empty]
    if len(dimensions := list(set(shapely.get_dimensions(parts).tolist()))) != 1:
        return parts
    if dimensions[0] == 2:
        return [shapely.union_all(parts)]
    members = shapely.get_parts(parts)
    return [
        shapely.line_merge(shapely.multilinestrings(members), directed=True)
        if dimensions[0]
        else shapely.multipoints(members)
    ]


def is_upright_box(points: np.ndarray) -> bool:
    """Of a ring's vertices, without the closing one."""
    return len(points) == 4 and bool((points == points[[1, 2, 3, 0]]).any(axis=1).all())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (etree.XMLSyntaxError, StopIteration) as error:
        raise WsitxError(f"{path} is not well-formed XML, or is cut short: {error}. Export it again.") from error
