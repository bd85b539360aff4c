"""Everything raised for a user's mistake."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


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


def user_location() -> str:
    """The file and line of the innermost call from outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        # By module and not by path, because a dataclass's generated __init__ has no file.
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("quincunx", "contextlib", "jax", "numpyro"):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "unknown line"


def raising_location(error: BaseException) -> str:
    """The innermost file and line of the user's that the error has passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("quincunx", "contextlib", "jax", "numpy", "numpyro", "pandas"):
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return user_location()
