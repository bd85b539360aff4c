"""Everything raised for a user's mistake."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import jax

# What runs between the user's call and the user's model, or beneath both.
_LIBRARIES = (
    *("quincunx", "jax", "numpy", "numpyro", "pandas"),
    *("concurrent", "contextlib", "functools", "threading"),
)
_TRACING_FOLDERS = tuple(os.path.dirname(path) + os.sep for path in (jax.__file__, __file__))


class QuincunxError(Exception):
    """The base of every error that Quincunx raises on purpose."""


class ModelError(QuincunxError):
    """A model, or the data given to it, cannot be used as written."""


class ValidationError(QuincunxError, ValueError):
    """A parameter or an observation is outside the values that its distribution allows."""


class ProcessLostError(QuincunxError):
    """Another process of a sharded fit has died, or cannot be reached."""


class ConvergenceWarning(RuntimeWarning):
    """A fit or a solve ended with a result that should not be trusted."""


_collected: ContextVar[list[Warning] | None] = ContextVar("warnings", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[Warning]]:
    """List this thread's warnings, and show none. `catch_warnings` would act on all threads."""
    collected: list[Warning] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def warn_user(warning: Warning) -> None:
    """Warn at the user's line, however deep in this package the call is."""
    if (collected := _collected.get()) is not None:
        collected.append(warning)
        return
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").startswith("quincunx."):
        level += 1
    warnings.warn(warning, stacklevel=level + 1)


def is_library_frame(frame: FrameType) -> bool:
    # By module and not by path, because a dataclass's generated __init__ has no file.
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def user_location() -> str:
    """The file and line of the innermost call from outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_library_frame(frame):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "unknown line"


def raising_location(error: BaseException) -> str:
    """The innermost file and line of the user's that the error has passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library_frame(frame):
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return user_location()


def passed_through(error: BaseException) -> set[str]:
    """The names of the modules in its traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    return {frame.f_globals.get("__name__", "") for frame, _ in frames}


def came_from_pandas(error: BaseException) -> bool:
    return any(name.startswith("pandas.") for name in passed_through(error))


def traced_location(origin: Any) -> str | None:
    """The innermost file and line of the user's, in the traceback that JAX keeps of an equation."""
    for frame in getattr(origin, "frames", ()):
        if not frame.file_name.startswith(_TRACING_FOLDERS):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return None
