"""Python programs in processes that are forked from a server, which has imported torch once.

They run no `atexit` handlers. Tests of imports or of interpreter shutdown use `subprocess`.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
_PRELOADED_MODULES = ["napari_wsitx.analysis.analyze", "napari_wsitx.learning.classifier", "napari_wsitx.cli"]


def start_python(*arguments, cwd=None, environment=None, output_directory=None):
    """Start `python -m MODULE ...`, `python -c CODE` or `python SCRIPT ...`, and return its `Process`.

    `environment` adds variables. With `output_directory`, the files `stdout` and `stderr` in it get the output.
    """
    context = multiprocessing.get_context(_START_METHOD)
    context.set_forkserver_preload(_PRELOADED_MODULES)
    variables = os.environ | (environment or {})
    process = context.Process(target=_run_main, args=([*map(str, arguments)], cwd, variables, output_directory))
    process.start()
    return process


def run_python(*arguments, cwd=None, environment=None):
    """Run a program as `start_python` does, and return its `CompletedProcess`."""
    with tempfile.TemporaryDirectory() as directory_name:
        output_directory = Path(directory_name)
        process = start_python(*arguments, cwd=cwd, environment=environment, output_directory=output_directory)
        process.join()
        stdout, stderr = ((output_directory / name).read_text() for name in ("stdout", "stderr"))
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _run_main(arguments, cwd, variables, output_directory):
    os.environ.clear()
    os.environ.update(variables)
    if cwd:
        os.chdir(cwd)
    if output_directory:
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(output_directory / name, os.O_WRONLY | os.O_CREAT), descriptor)
    if arguments[0] == "-c":
        exec(arguments[1], {"__name__": "__main__"})
    elif arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
