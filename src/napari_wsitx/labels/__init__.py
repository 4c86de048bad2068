"""Annotations: their store, edits and undo, rendering, and exchange formats."""
