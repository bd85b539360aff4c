"""The addresses of the BLAS and LAPACK routines that come with SciPy."""

import ctypes
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any


def routine_address(name: str) -> int:
    capsule = _capsules("cython_blas").get(name) or _capsules("cython_lapack")[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = signature(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


@cache
def _capsules(extension: str) -> Any:
    """Loads the extension alone, since the rest of `scipy.linalg` takes twenty times as long."""
    name = f"scipy.linalg.{extension}"
    if (module := sys.modules.get(name)) is None:
        package: Any = find_spec("scipy.linalg")
        spec: Any = PathFinder.find_spec(name, package.submodule_search_locations)
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules.pop(name, None)  # Or importing it later would not add it to its package.
    return module.__pyx_capi__
