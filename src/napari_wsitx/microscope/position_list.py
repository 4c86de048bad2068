"""Micro-Manager 2's stage position lists."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_wsitx.outputs import GENERATOR


def write_position_list(path: Path, positions: Mapping[str, Sequence[float]], stage: str) -> None:
    """Named (x, y) in microns, for the XY stage device `stage`. No focus position is given, so none is moved to."""
    entries = [
        {
            "DefaultXYStage": _scalar("STRING", stage),
            "DefaultZStage": _scalar("STRING", ""),
            "DevicePositions": _array(
                "PROPERTY_MAP",
                [{"Device": _scalar("STRING", stage), "Position_um": _array("DOUBLE", [float(x), float(y)])}],
            ),
            "GridCol": _scalar("INTEGER", 0),
            "GridRow": _scalar("INTEGER", 0),
            "Label": _scalar("STRING", name),
            "Properties": _scalar("PROPERTY_MAP", {}),
        }
        for name, (x, y) in positions.items()
    ]
    content = {
        "encoding": "UTF-8",
        "format": "Micro-Manager Property Map",
        "major_version": 2,
        "minor_version": 0,
        "map": {"Source": _scalar("STRING", GENERATOR), "StagePositions": _array("PROPERTY_MAP", entries)},
    }
    path.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _scalar(kind: str, value: object) -> dict[str, Any]:
    return {"type": kind, "scalar": value}


def _array(kind: str, values: list[Any]) -> dict[str, Any]:
    return {"type": kind, "array": values}
