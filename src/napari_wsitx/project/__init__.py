"""The project folder: its slides and labels, its cache and its saved models."""
