import os
import resource
import subprocess
import sys
import time


def timed(function):
    """The seconds that it took, and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def peak_gigabytes(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def report(what, figure):
    print(f"  {what:<70} {figure}", flush=True)


def command(*arguments, cwd=None, **environment):
    """Seconds and peak gigabytes of `wsitx`. A small process starts it, as a child's peak includes its parent's."""
    starter = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "done = subprocess.run(sys.argv[1:], capture_output=True, text=True); assert not done.returncode, done.stderr;"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"
    )
    line = [sys.executable, "-c", starter, sys.executable, "-m", "napari_wsitx", *map(str, arguments)]
    return tuple(map(float, subprocess.check_output(line, cwd=cwd, env=os.environ | environment).split()))
