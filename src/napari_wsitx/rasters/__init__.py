"""Image files, read piece by piece. Slides and masks both come from here, and each format is one module."""
