"""Taking regions of a scanned slide to a microscope on which its glass lies."""
