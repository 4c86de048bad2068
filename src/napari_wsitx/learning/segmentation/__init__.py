"""Training and scoring segmenters."""
