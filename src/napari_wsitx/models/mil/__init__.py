"""Learning from one label for each bag of tiles (multiple-instance learning)."""
