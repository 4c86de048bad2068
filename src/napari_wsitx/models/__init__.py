"""The networks and their explanations. They know torch, and nothing of slides or labels."""

from napari_wsitx.triton_guard import load_triton_safely

load_triton_safely()
