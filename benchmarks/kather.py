"""The Kather colorectal tiles in WSITX_TEST_DATA, and label noise for them."""

import csv
import os
import sys
from pathlib import Path

import numpy as np

from readers import rows

TEST_SLIDES = ("03", "07")
MPP = 0.495
LOOKALIKES = {
    "adipose": ["empty"],
    "empty": ["adipose"],
    "debris": ["stroma"],
    "lympho": ["complex"],
    "mucosa": ["tumor"],
    "stroma": ["complex", "debris"],
    "tumor": ["mucosa", "complex"],
    "complex": ["stroma", "tumor", "lympho"],
}

if "WSITX_TEST_DATA" not in os.environ:
    print("  skipped: WSITX_TEST_DATA does not name the folder of real data")
    sys.exit()
DATA = Path(os.environ["WSITX_TEST_DATA"])


def table(name="tiles.csv"):
    return [row | {"path": str(DATA / "kather" / row["path"])} for row in rows(DATA / "kather" / name)]


def split(tiles):
    """Training tiles, and test tiles."""
    return ([row for row in tiles if (row["slide"] in TEST_SLIDES) == held_out] for held_out in (False, True))


def write(path, tiles):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, tiles[0])
        writer.writeheader()
        writer.writerows(tiles)
    return path


def with_wrong_regions(seed, share=0.15):
    """Random whole regions take a lookalike class, until `share` of the tiles are wrong."""
    tiles, rng = table(), np.random.default_rng(seed)
    budget = share * len(tiles)
    for region in rng.permutation(sorted({row["region"] for row in tiles})):
        members = [row for row in tiles if row["region"] == region]
        if len(members) <= budget:
            budget -= len(members)
            wrong = str(rng.choice(LOOKALIKES[members[0]["label"]]))
            for row in members:
                row["label"] = wrong
    return tiles
