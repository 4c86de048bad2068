"""Review in the window: on slides, and in a gallery of tiles."""
