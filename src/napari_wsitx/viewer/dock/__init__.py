"""The Workbench dock: one panel for each step of the work."""
