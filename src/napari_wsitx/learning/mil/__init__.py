"""Training and applying slide models, which learn from one label for each slide."""
