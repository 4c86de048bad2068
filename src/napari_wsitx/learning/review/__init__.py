"""Leading a reviewer to what needs a look, and keeping their decisions. None of it needs a window."""
