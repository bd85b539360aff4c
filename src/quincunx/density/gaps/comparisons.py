"""Noticing NumPy comparisons with NaN, which turn a gap into False and leave no trace of it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.density.blame import DataGaps
from quincunx.density.data import Arguments
from quincunx.density.gaps.probes import constants_with_gaps
from quincunx.errors import ModelError, user_location
from quincunx.probability.arrays import append_axes
from quincunx.probability.validation import first_index
from quincunx.recording import Recording
from quincunx.tables.columns import as_stored, gaps_in

Mask = NDArray[np.bool_]

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_TESTS = (np.isnan, np.isfinite)
_BINNINGS = (np.digitize, np.searchsorted)


def check_comparisons(
    arguments: Arguments,
    recording: Recording,
    skipped: Iterable[Mask],
    run: Callable[[Arguments], object],
) -> None:
    """A gap must not vanish in `x > 0`, unless its row is `skipped` or the model knows of it."""
    data = DataGaps(arguments)
    counted = dict(data.masks)
    for rows in skipped:
        counted = {path: gaps & ~in_rows(gaps, rows) for path, gaps in counted.items()}
    for path, place in compared_gaps(data, counted, recording, run).items():
        cell = data.origins[path].cell(first_index(counted[path]))
        raise ModelError(
            f"Column {path!r} has a missing value{cell}, which the comparison at {place} would "
            "pass off as a known one. Drop the row, fill the value in, or deal with np.isnan of "
            "the column in the model."
        )


def compared_gaps(
    data: DataGaps,
    gaps: Mapping[str, Mask],
    recording: Recording,
    run: Callable[[Arguments], object],
) -> dict[str, str]:
    """The line that compares each column with such `gaps`, if the model never tests it for NaN.

    NaN that JAX has seen is judged by its effect instead, since the test may be JAX's.
    """
    paths = [x for x in gaps if gaps[x].any() and as_stored(data.columns[x]).dtype.kind == "f"]
    if not paths:
        return {}
    seen = list(map(gaps_in, constants_with_gaps(recording, recording.jaxpr.outvars).values()))
    watches = {
        path: Watch()
        for path in paths
        if not any(np.array_equal(x, data.masks[path]) for x in seen if x is not None)
    }
    if watches:
        columns = {path: x.over(data.columns[path].astype(float)) for path, x in watches.items()}
        with suppress(AttributeError):  # A watched column lacks its library's methods.
            run(data.arguments.replaced(columns))
    return {path: x.compared_at for path, x in watches.items() if x.compared_at and not x.is_tested}


def in_rows(gaps: Mask, rows: Mask) -> Mask:
    """Those of a column's gaps that are in these rows of a site, if it has the same rows."""
    if not rows.ndim or rows.shape != gaps.shape[: rows.ndim]:
        return np.zeros_like(gaps)
    return np.asarray(gaps & append_axes(rows, gaps.ndim - rows.ndim))


@dataclass
class Watch:
    """What a model did with one column, and with the arrays that it computed from it."""

    compared_at: str | None = None
    is_tested: bool = False  # For NaN, so that the model knows of the gaps.

    def over(self, array: np.ndarray) -> "_Watched":
        watched = array.view(_Watched)
        watched.watch = self
        return watched


class _Watched(np.ndarray[Any, Any]):
    watch: Watch
    values = property(lambda self: self)

    def __array_finalize__(self, parent: Any) -> None:
        self.watch = getattr(parent, "watch", Watch())

    def to_numpy(self) -> "_Watched":
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        is_test = ufunc in _TESTS or (ufunc in _COMPARISONS and args[0] is args[-1])
        for watched in (x for x in args if isinstance(x, _Watched)):
            watched.watch.is_tested |= is_test
            if ufunc in _COMPARISONS:
                watched._note_comparison()
        if "out" in options:
            options["out"] = _plain(options["out"])
        result = getattr(ufunc, method)(*_plain(args), **options)
        is_floats = isinstance(result, np.ndarray) and result.dtype.kind == "f"
        return self.watch.over(result) if is_floats else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _BINNINGS:
            self._note_comparison()
        return super().__array_function__(function, types, args, options)

    def _note_comparison(self) -> None:
        if self.watch.compared_at is None and np.isnan(np.asarray(self)).any():
            self.watch.compared_at = user_location()


def _plain(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.asarray(x) if isinstance(x, _Watched) else x for x in values)
