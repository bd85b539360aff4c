"""Following a column through NumPy and JAX, to see whether its NaN is compared or tested for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.core import Var
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.operands import nested
from quincunx.dataflow import Graph, Step, Value, steps_behind
from quincunx.errors import traced_location, user_location
from quincunx.recording import Recording
from quincunx.tables.columns import gaps_in

Call = tuple[Any, list[Step]]  # An equation that the model made, and the steps inside it.

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_TRUTHS = (np.logical_not, np.logical_and, np.logical_or, np.logical_xor)
_TESTS = (np.isnan, np.isfinite)
_LOOKUPS = (np.digitize, np.searchsorted, np.isin)
_LOOKUPS_OF_JAX = ("digitize", "searchsorted")  # They test for NaN, but only to put it last.
_SELECTIONS = (np.where, np.nonzero, np.flatnonzero)  # By the truth of their first argument.


@dataclass
class Watch:
    """What a model did with one column, and with the arrays that it computed from it.

    Taking NaN for a truth value or an integer counts as comparing it.
    """

    compared_at: str | None = None
    is_tested: bool = False  # For NaN, so that the model knows of the gaps.

    def over(self, array: np.ndarray) -> "_Watched":
        """The array to give the model, for what it does in NumPy."""
        watched = array.view(_Watched)
        watched.watch = self
        return watched

    def follow(self, gaps: NDArray[np.bool_], calls: Sequence[Call]) -> None:
        """Through what it did in JAX, from the constants that have the column's `gaps`."""
        constants = {x for _, steps in calls for step in steps for x in step.args if not x.step}
        descended = {x for x in constants if _has_nan(x) and _are_the_gaps(x, gaps)}
        is_given_the_gaps = any(_is_their_mask(x, gaps) for x in constants)
        for equation, steps in calls:
            name = str(equation.params.get("name"))
            for step in (x for x in steps if not descended.isdisjoint(x.args)):
                descended.update(filter(_has_nan, step.results))
                if _skips_nan(name):
                    continue
                if _is_comparison(step) or name in _LOOKUPS_OF_JAX:
                    place = traced_location(equation.source_info.traceback) or user_location()
                    self.compared_at = None if is_given_the_gaps else self.compared_at or place
                else:
                    # NaN that meets a parameter is judged by its effect instead.
                    self.is_tested |= not all(x.is_data for x in step.args)
                    self.is_tested |= any(map(is_test_for_nan, nested([step.equation])))


def calls_in(recording: Recording) -> list[Call]:
    jaxpr = recording.jaxpr
    equations = recording.equations_behind(jaxpr.outvars)
    variables = [x for own in equations for x in (*own.invars, *own.outvars) if isinstance(x, Var)]
    graph = Graph(jaxpr.replace(outvars=variables), recording.constants)
    value_of = dict(zip(variables, graph.results))

    def values(atoms: Sequence[Any]) -> set[Value]:
        return {value_of[x] for x in atoms if isinstance(x, Var)}

    return [(x, steps_behind(values(x.outvars), given=values(x.invars))) for x in equations]


def is_test_for_nan(equation: Any) -> bool:
    name, operands = equation.primitive.name, equation.invars
    return name == "is_finite" or (name in ("eq", "ne") and operands[0] is operands[1])


def _is_comparison(step: Step) -> bool:
    is_on_data = all(x.is_data for x in step.args)
    gives_floats = any(x.dtype.kind == "f" for x in step.results if x.is_data)
    return is_on_data and not (gives_floats or is_test_for_nan(step.equation))


def _has_nan(x: Value) -> bool:
    return x.is_data and x.dtype.kind == "f" and gaps_in(x.array) is not None


def _are_the_gaps(x: Value, gaps: NDArray[np.bool_]) -> bool:
    """Of all the column's rows, or of a stretch of most of them, as in a lag."""
    rows, own = (np.atleast_1d(y).any(tuple(range(1, y.ndim))) for y in (gaps, np.isnan(x.array)))
    return 2 * own.size > rows.size and own.tobytes() in rows.tobytes()


def _is_their_mask(x: Value, gaps: NDArray[np.bool_]) -> bool:
    """Which the model has made out of sight, as from a copy of the column."""
    is_alike = x.is_data and x.dtype == bool and x.shape == gaps.shape
    return is_alike and bool((x.array == gaps).all() or (x.array != gaps).all())


def _skips_nan(function: str) -> bool:
    """Its own test for NaN, as in `x > nanmedian(x)`, does nothing for the other uses of `x`."""
    return function in ("fmax", "fmin") or (function.startswith("nan") and function != "nan_to_num")


class _Watched(np.ndarray[Any, Any]):
    watch: Watch
    values = property(lambda self: self)

    def __array_finalize__(self, parent: Any) -> None:
        self.watch = getattr(parent, "watch", Watch())

    def to_numpy(self) -> "_Watched":
        return self

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind in "biu":
            self._note_comparison()
        return super().astype(dtype, *args, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        is_test = ufunc in _TESTS or (ufunc in _COMPARISONS and args[0] is args[-1])
        for watched in (x for x in args if isinstance(x, _Watched)):
            watched.watch.is_tested |= is_test
            if ufunc in _COMPARISONS or ufunc in _TRUTHS:
                watched._note_comparison()
        if "out" in options:
            options["out"] = _plain(options["out"])
        result = getattr(ufunc, method)(*_plain(args), **options)
        is_floats = isinstance(result, np.ndarray) and result.dtype.kind == "f"
        return self.watch.over(result) if is_floats else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if _skips_nan(function.__name__):
            return function(*_plain(args), **dict(zip(options, _plain(tuple(options.values())))))
        if function in _LOOKUPS or (function in _SELECTIONS and args[0] is self):
            self._note_comparison()
        return super().__array_function__(function, types, args, options)

    def _note_comparison(self) -> None:
        if self.watch.compared_at is None and np.isnan(np.asarray(self)).any():
            self.watch.compared_at = user_location()


def _plain(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.asarray(x) if isinstance(x, _Watched) else x for x in values)
