"""Speed, memory and quality figures. Run `python -m benchmarks [NAME...]` from the checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the synthetic slides, and the window's driver
