"""The BLAS and LAPACK routines that come with SciPy: their addresses, and their threads."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_limits: list[Any] = []  # One for each user. The first is real, and whoever ends last undoes it.
_lock = Lock()


def routine_address(name: str) -> int:
    capsule = _capsules("cython_blas").get(name) or _capsules("cython_lapack")[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = signature(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


@contextmanager
def without_own_threads() -> Iterator[None]:
    """For while ours call the routines. Each call would else wait for a core that is busy."""
    if not _capsules.cache_info().currsize:  # No code calls any.
        yield
        return
    with _lock:
        _limits.append(None if _limits else _from_new_thread(lambda: _libraries().limit(limits=1)))
    try:
        yield
    finally:
        with _lock:
            if limit := _limits.pop():
                _from_new_thread(limit.restore_original_limits)


def _from_new_thread(change: Callable[[], Any]) -> Any:
    """threadpoolctl 3.8 ignores all other threads for as long as one that set a limit lives."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(change).result()


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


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
