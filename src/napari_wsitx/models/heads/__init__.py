"""Classifiers on the encoder's features. Each is a `Head`."""
