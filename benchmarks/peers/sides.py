"""Running one side of a race, in our environment or in the peers'."""

import json
import os
import subprocess
import sys
import venv
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import report

_ROOT = Path(__file__).parents[2]
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_CALL = """
import importlib, json, sys
module, name, arguments = json.loads(sys.argv[1])
print("\\n" + json.dumps(getattr(importlib.import_module(module), name)(*arguments)), flush=True)
"""


def ours(function, *arguments, **environment):
    return _call(sys.executable, function, arguments, environment)


def theirs(function, *arguments, **environment):
    return _call(_peers_python(), function, arguments, environment)


def ratio(what, our_seconds, their_seconds, goal):
    times = their_seconds / our_seconds
    verdict = "" if times >= goal else ", SHORT"
    report(what, f"{our_seconds:.3g} s against {their_seconds:.3g} s: {times:.1f}x (goal {goal}x{verdict})")


def _call(python, function, arguments, environment):
    request = json.dumps([function.__module__, function.__name__, arguments], default=str)
    paths = {"PYTHONPATH": os.pathsep.join(map(str, (_ROOT, _ROOT / "src")))}
    done = subprocess.run(
        [python, "-c", _CALL, request], env=os.environ | paths | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


@cache
def _peers_python():
    folder = Path(os.environ.get("WSITX_PEERS", _ROOT / ".peers"))
    python, stamp = folder / ("Scripts" if os.name == "nt" else "bin") / "python", folder / "installed"
    shared = [f"{name}=={version(name)}" for name in ("torch", "timm")]
    if not stamp.exists() or stamp.read_text() != (_REQUIREMENTS.read_text() + " ".join(shared)):
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", _REQUIREMENTS, *shared], check=True)
        stamp.write_text(_REQUIREMENTS.read_text() + " ".join(shared))
    return python
