"""Noticing NumPy comparisons with NaN, which turn a gap into False and leave no trace of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quincunx.errors import user_location

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_TESTS = (np.isnan, np.isfinite)
_BINNINGS = (np.digitize, np.searchsorted)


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
