"""Tracebacks that show the user's lines, without the frames of this package in between."""

import sys
from collections.abc import Callable
from functools import wraps
from itertools import takewhile
from types import TracebackType
from typing import ParamSpec, TypeVar

import jax

from quincunx.errors import QuincunxError, is_library_frame

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def entry_point(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks a public function, whose errors are to show the user's frames."""

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            # Within this package, some handlers still need to see where an error came from.
            caller = sys._getframe().f_back
            is_outermost = caller is None or not is_library_frame(caller)
            if is_outermost and jax.config.values["jax_traceback_filtering"] != "off":
                _shorten(error, set())
            raise

    return call


def _shorten(error: BaseException | None, seen: set[int], is_explained: bool = False) -> None:
    """An error that may be a bug in a library keeps its frames from the user's last one on."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    is_explained |= isinstance(error, QuincunxError | KeyboardInterrupt)
    inside_out: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        inside_out.append(entry)
        entry = entry.tb_next
    inside_out.reverse()
    suspects = [] if is_explained else [*takewhile(_is_of_a_library, inside_out)]
    shortened = None
    for x in (*suspects, *(x for x in inside_out if not _is_of_a_library(x))):
        shortened = TracebackType(shortened, x.tb_frame, x.tb_lasti, x.tb_lineno)
    error.__traceback__ = shortened
    _shorten(error.__cause__, seen, is_explained)
    _shorten(error.__context__, seen, is_explained)


def _is_of_a_library(entry: TracebackType) -> bool:
    return is_library_frame(entry.tb_frame)
