"""wsitx beside its peers. Each side runs in a fresh process, with its imports done before the clock starts.

`python -m benchmarks peers` runs all races, and `python -m benchmarks peers.NAME` one.
"""

import importlib

RACES = ("whole_slide", "reading", "relevancy", "segmenter", "viewer", "audit")


def run(scratch):
    for name in RACES:
        importlib.import_module(f"benchmarks.peers.{name}").run(scratch)
