"""From files to pixels: readers, the pyramid, the tissue mask and the tile grid."""
