"""How large an input may be. Each limit lies above real use, and is checked before the memory is spent."""

from pathlib import Path

from napari_wsitx.errors import WsitxError

UNTILED_PIXELS = 500_000_000
CHANNELS = 256
IMAGE_SIDE = 4_000_000
ANNOTATION_BYTES = 1_000_000_000
TABLE_BYTES = 500_000_000
OBJECTS = 5_000_000
VERTICES = 50_000_000
OBJECT_VERTICES = 2_000_000
COORDINATE = 100_000_000
NESTING = 32
CLASSES = 1000
BAG_TILES = 2_000_000
FEATURES = 8192
NAME_LENGTH = 200


def check(amount: float, limit: int, path: Path, what: str, advice: str) -> None:
    if amount > limit:
        raise WsitxError(f"{path} is past the limit of {limit:,} {what}. {advice}")
