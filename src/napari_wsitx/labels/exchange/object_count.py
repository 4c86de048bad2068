"""Lower bounds of the number of objects in a file, so that one past the limit is refused before it is parsed.

Each is exact for the files that annotation tools write. `Arrivals` enforces the limit on all others as they are read.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from napari_wsitx.frame import Window
from napari_wsitx.progress import Progress

_CHUNK_BYTES = 2**20
_MASK_BLOCK_SIZE = 2048

_GEOMETRY_IN_ARRAY = re.compile(rb'\{(?<=[\[,]\{)[^{}]*"type":"(?i:(?:multi)?(?:point|linestring|polygon))"')
_XML_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)


def count_geojson_objects(stream: BinaryIO) -> int:
    """Return the number of features and bare geometries. A geometry collection counts as its members."""
    type_count = geometry_count = collection_count = member_count = 0
    for chunk in _read_chunks(stream, delimiter=b"}"):
        text = chunk.translate(None, delete=b" \t\r\n")
        type_count += text.count(b'"type":"Feature"')
        geometry_count += text.count(b'"geometry":')
        collection_count += text.count(b'"geometries":')
        member_count += len(_GEOMETRY_IN_ARRAY.findall(text))
    # A feature's properties may repeat either key, so the smaller count is the safe one.
    feature_count = min(type_count, geometry_count) if type_count else geometry_count
    return max(feature_count - collection_count, 0) + member_count


def count_xml_objects(stream: BinaryIO, tag: str) -> int:
    """Return the number of `tag` elements, except holes. Consecutive parts with one `Object` id count once."""
    start_tag = re.compile(
        rb"<%s(?=[\s/>])(?![^<]*NegativeROA\s*=\s*.1)(?:[^<]*Object\s*=\s*.([^\"']*))?" % tag.encode()
    )
    object_count, previous_id, is_in_comment = 0, b"", False
    for chunk in _read_chunks(stream, delimiter=b"<"):
        text = _XML_COMMENT.sub(b"", b"<!--" + chunk if is_in_comment else chunk)
        text, comment_start, _ = text.partition(b"<!--")
        is_in_comment = bool(comment_start)
        object_ids = [previous_id, *start_tag.findall(text)]
        object_count += sum(not current or current != previous for previous, current in itertools.pairwise(object_ids))
        previous_id = object_ids[-1]
    return object_count


def count_top_left_corners(values: np.ndarray) -> int:
    """Return the number of non-zero pixels that differ from those above and to the left. Each region has one."""
    is_corner = values != 0
    is_corner[1:] &= values[1:] != values[:-1]
    is_corner[:, 1:] &= values[:, 1:] != values[:, :-1]
    return int(np.count_nonzero(is_corner))


def count_mask_regions(window: Window, read: Callable[[slice, slice], np.ndarray | None], progress: Progress) -> int:
    """Return the number of 4-connected regions of equal non-zero values. `read` may return None for an empty block."""
    from scipy.sparse import coo_array, csgraph  # slow to import
    from skimage.measure import label

    # For each block, by its (bottom, left) or (top, right) corner: the values and region ids along that edge.
    bottom_edges: dict[tuple[int, int], np.ndarray] = {}
    right_edges: dict[tuple[int, int], np.ndarray] = {}
    region_count, links = 0, [np.empty((2, 0), np.int64)]
    blocks = list(window.blocks(_MASK_BLOCK_SIZE))
    for block_index, (rows, columns) in enumerate(blocks):
        progress("Counting objects", block_index, len(blocks))
        if (values := read(rows, columns)) is None:
            continue
        region_ids, block_region_count = label(values, connectivity=1, return_num=True)
        top, bottom, left, right = (
            np.stack([values[index].astype(np.int64), region_ids[index].astype(np.int64) + region_count])
            for index in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1])
        )
        for edge, neighbor_edges in ((top, bottom_edges), (left, right_edges)):
            if (neighbor := neighbor_edges.pop((rows.start, columns.start), None)) is not None:
                is_connected = (edge[0] == neighbor[0]) & (edge[0] != 0)
                links.append(np.unique(np.stack([edge[1], neighbor[1]])[:, is_connected], axis=1))
        bottom_edges[rows.stop, columns.start] = bottom
        right_edges[rows.start, columns.stop] = right
        region_count += block_region_count
    linked_ids, node_indices = np.unique(np.concatenate(links, axis=1), return_inverse=True)
    sources, targets = node_indices.reshape(2, -1)
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(len(linked_ids),) * 2)
    return region_count - len(linked_ids) + csgraph.connected_components(graph, directed=False)[0]


def _read_chunks(stream: BinaryIO, delimiter: bytes) -> Iterator[bytes]:
    """Yield the content in chunks that begin at a `delimiter`, so that no match spans two. UTF-16 becomes ASCII."""
    remainder = b""
    while data := stream.read(_CHUNK_BYTES):
        chunk = remainder + data.replace(b"\0", b"")
        split_index = chunk.rfind(delimiter, len(remainder))
        split_index = len(chunk) if split_index < 0 else split_index
        yield chunk[:split_index]
        remainder = chunk[split_index:]
    yield remainder
