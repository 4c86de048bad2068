"""Data sets, training, prediction and label review."""
