"""Attention from many tiles as one picture."""

import numpy as np

_FLOOR = 0.05  # of the mean, so that logarithms of empty glass do not decide


def evened(attention: np.ndarray) -> np.ndarray:
    """(tiles, heads, p, p), rid of what would draw the tile grid, and scaled so that 1 is even attention.

    Tiles differ in how much the class token keeps for itself, and each head favours some rows and columns of any tile.
    """
    maps = attention.astype(np.float32)
    maps /= maps.mean((2, 3), keepdims=True).clip(1e-9)
    logs = np.log(maps + _FLOOR)
    logs -= logs.mean((2, 3), keepdims=True)
    trust = len(maps) / (len(maps) + 1)  # in a few tiles, a bright row may be real
    maps *= np.exp(-trust * (logs.mean((0, 3), keepdims=True) + logs.mean((0, 2), keepdims=True)))
    return maps / maps.mean((2, 3), keepdims=True).clip(1e-9)


def strongest(maps: np.ndarray, share: float) -> np.ndarray:
    """Of each tile's map, the fewest patches that hold `share` of its attention. The rest are 0."""
    flat = maps.reshape(len(maps), -1)
    falling = -np.sort(-flat, axis=1)
    count = (falling.cumsum(1) < share * falling.sum(1, keepdims=True)).sum(1, keepdims=True)
    least = np.take_along_axis(falling, count.clip(max=flat.shape[1] - 1), 1)
    return np.where(flat >= least, flat, 0).reshape(maps.shape)
