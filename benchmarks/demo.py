"""`wsitx demo --headless` in a new project, and again."""

import subprocess
import sys

from benchmarks.measure import report, timed


def run(scratch):
    command = [sys.executable, "-m", "napari_wsitx", "demo", "--headless", "--out", scratch / "out"]
    for which in ("first", "second"):
        seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
        report(f"{which} run, s", f"{seconds:.1f}")
