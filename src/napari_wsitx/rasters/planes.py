"""Choosing the one plane to show of an image that has depth or time."""

import logging
from collections.abc import Sequence
from pathlib import Path

_log = logging.getLogger(__name__)
_WORDS = {"z": "focal planes. The middle one", "t": "time points. The first"}


def chosen_planes(axes: Sequence[str], shape: Sequence[int], path: Path) -> tuple[int | slice, ...]:
    """An index that keeps rows, columns and channels, the middle focal plane, and the first of anything else."""
    index: list[int | slice] = []
    for axis, length in zip(axes, shape, strict=True):
        if axis in ("c", "s", "y", "x"):
            index.append(slice(None))
            continue
        index.append(length // 2 if axis == "z" else 0)
        if length > 1:
            _log.warning(f"{path.name} has {length} {_WORDS.get(axis, 'pages. The first')} is used.")
    return tuple(index)
