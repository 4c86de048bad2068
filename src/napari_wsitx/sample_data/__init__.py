"""The sample slide and its annotations. See the README beside them for credits."""

from pathlib import Path

SLIDE = Path(__file__).with_name("CMU-1-Small-Region.svs")
ANNOTATIONS = Path(__file__).with_name("CMU-1-Small-Region.geojson")
TILE_SIZE = 64
"""The section has only about fifty tissue tiles of the usual size."""
TILES = SLIDE.with_name("tiles.jpg")
"""Pieces of the slide, some recoloured, on which encoders' faster arithmetic is set up and checked."""
