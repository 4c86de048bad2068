"""What the modules of `formats` share."""
