"""Canvas input: the brush, eraser, fill and polygon tools."""
