"""An order of tiles in which any first few cover the tissue evenly."""

import numpy as np


def spread_sample(tiles: np.ndarray, count: int) -> np.ndarray:
    """`count` of the tiles of a mask, as a mask. A larger sample holds every smaller one, so it reuses their work."""
    rows, columns = np.nonzero(tiles)
    rank = np.zeros(len(rows), np.int64)
    for bit in range(max(tiles.shape).bit_length()):  # Bayer's matrix, as in ordered dithering
        row_bit, column_bit = rows >> bit & 1, columns >> bit & 1
        rank = rank << 2 | (row_bit ^ column_bit) << 1 | row_bit
    chosen, first = np.zeros_like(tiles), np.argsort(rank)[:count]
    chosen[rows[first], columns[first]] = True
    return chosen
