"""A tile as it might have come from another lab: turned, mirrored and stained differently."""

import zlib

import numpy as np

# Haematoxylin, eosin and DAB in optical density (Ruifrok and Johnston 2001).
STAINS = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)])


def varied(tile: np.ndarray) -> np.ndarray:
    """The same tile always varies the same way, so the result can be cached."""
    rng = np.random.default_rng(zlib.crc32(tile.tobytes()))
    amounts = np.diag(np.exp(rng.normal(0, 0.25, 3)))
    restain = np.linalg.inv(STAINS) @ amounts @ (STAINS + rng.normal(0, 0.05, (3, 3)))
    light = 256 * np.exp(np.log((tile + np.float32(1)) / 256) @ restain.astype(np.float32)) - 1
    return np.rot90(light.clip(0, 255).astype(np.uint8), int(rng.choice((1, 3))))[:: rng.choice((1, -1))]
