"""Finding the form in which a model needs its data, from how it fails on the usual one."""

import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from quincunx.density.codes import with_agreed_codes
from quincunx.density.data import Arguments
from quincunx.errors import QuincunxError, came_from_pandas
from quincunx.tables.columns import as_integers

_Result = TypeVar("_Result")
Attempt = Callable[[Arguments], _Result]

_WANTS_INTEGERS = re.compile(  # In the words of NumPy, JAX and `plate`.
    r"[Ii]nd(ex|ices).*integer|integer.*indices|as an integer|integer type|float64.*int64.*safe"
    r"|needs a whole number"
)


def adapting(arguments: Arguments, attempt: Attempt[_Result]) -> _Result:
    """The result of the `attempt`. The `arguments` are left in the form that gave it."""
    try:
        result = _with_whole_indices(arguments, attempt)
    except Exception as error:
        if arguments.has_stand_ins and (
            arguments.used_libraries or not isinstance(error, QuincunxError)
        ):
            try:
                return _adopting(arguments, arguments.as_given(), attempt)
            except Exception:
                if came_from_pandas(error):  # The first failure was only that of our stand-in.
                    raise
        raise
    if arguments.used_libraries:
        with suppress(Exception):
            return _adopting(arguments, arguments.as_given(), attempt)
    return result


def _with_whole_indices(arguments: Arguments, attempt: Attempt[_Result]) -> _Result:
    """Floats become integers only in the columns that the model indexes or counts by."""
    try:
        return with_agreed_codes(arguments, attempt)
    except Exception as error:
        if not _WANTS_INTEGERS.search(str(error)):
            raise
        failure = error
    whole = {
        origin.path: integers
        for origin, column in arguments.columns()
        if isinstance(column, np.ndarray) and (integers := as_integers(column)) is not None
    }
    # One expression may need several, as `a[i, j]` does.
    trials = [{path: x} for path, x in whole.items()] + [whole] * (len(whole) > 1)
    for trial in trials:
        try:
            return _adopting(arguments, other := arguments.replaced(trial), attempt)
        except Exception as error:
            if _place(error) != _place(failure):
                arguments.become(other)
                return _with_whole_indices(arguments, attempt)
    raise failure


def _adopting(arguments: Arguments, other: Arguments, attempt: Attempt[_Result]) -> _Result:
    result = with_agreed_codes(other, attempt)
    arguments.become(other)
    return result


def _place(error: BaseException) -> list[Any]:
    """The instructions that were running, within the model."""
    trace = (error.__cause__ or error).__traceback__
    frames = [(x.filename, x.lineno, x.colno, x.end_colno) for x in traceback.extract_tb(trace)]
    return [frame for frame in frames if frame[0] != __file__]
