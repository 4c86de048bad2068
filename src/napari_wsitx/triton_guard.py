"""Keeps triton's LLVM apart from Mesa's.

timm, torchvision and torch's optimisers all load triton. Once Mesa has a GL context, triton's calls
bind to Mesa's copy of LLVM and the process dies, unless triton is told to prefer its own symbols.
"""

import ctypes
import importlib.util
import os
from pathlib import Path


def load_triton_safely() -> None:
    triton = importlib.util.find_spec("triton")
    if triton and triton.origin and hasattr(os, "RTLD_DEEPBIND"):
        for library in Path(triton.origin).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), mode=os.RTLD_NOW | os.RTLD_DEEPBIND)
