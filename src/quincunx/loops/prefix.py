"""The first `n` rows of an array, where `n` may be traced.

Compiled code cannot have an array whose length varies, so the whole array is kept with a mask.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from numpy.lib.array_utils import normalize_axis_tuple

from quincunx.checks import check
from quincunx.errors import ModelError, ValidationError, user_location
from quincunx.records import record

Axes = int | tuple[int, ...] | None


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


def prefix(x: Any, n: Any) -> "Prefix":
    """Stands for `x[:n]` where `n` is traced. Nothing beyond `n` reaches a result or a gradient."""
    whole = x if isinstance(x, Array | np.ndarray) else jnp.asarray(x)
    if whole.ndim == 0:
        raise ModelError(f"{user_location()}: prefix needs an array, but x is a scalar.")
    n = jnp.asarray(n)
    if n.ndim or not jnp.issubdtype(n.dtype, np.integer):
        raise ModelError(
            f"{user_location()}: The n of prefix must be one integer, but it has type {n.dtype} "
            f"and shape {n.shape}. For several lengths, use jax.vmap or qx.map."
        )
    n = n.astype(int)
    return Prefix(whole, jnp.clip(jnp.where(n < 0, n + len(whole), n), 0, len(whole)))


@record
class Prefix:
    """The first `length` rows of `whole`. Every method's result has a fixed shape."""

    whole: Array | np.ndarray
    length: Array

    @property
    def mask(self) -> Array:
        """Which rows belong, with as many axes as the array."""
        rows = jnp.arange(len(self.whole)) < self.length
        return jnp.expand_dims(rows, range(1, self.whole.ndim))

    def sum(self, axis: Axes = None) -> Array:
        return self._reduced(jnp.sum, axis)

    def mean(self, axis: Axes = None) -> Array:
        """NaN if there are no rows."""
        return self._reduced(jnp.mean, axis)

    def max(self, axis: Axes = None, *, initial: Any = None) -> Array:
        """With no rows it is `initial`, by default -inf or the least integer."""
        initial = _extremes(self.whole)[0] if initial is None else initial
        return self._reduced(partial(jnp.max, initial=initial), axis)

    def min(self, axis: Axes = None, *, initial: Any = None) -> Array:
        """With no rows it is `initial`, by default inf or the greatest integer."""
        initial = _extremes(self.whole)[1] if initial is None else initial
        return self._reduced(partial(jnp.min, initial=initial), axis)

    def bincount(
        self, length: int | None = None, *, weights: Any = None, minlength: int | None = None
    ) -> Array:
        """How often each of 0, 1, 2, ... occurs, or the total of their `weights`.

        There are `length` bins, and larger values are left out. Without it there are `minlength`
        bins, or else one for each element of the whole array, and a larger value is an error.
        """
        if self.whole.ndim != 1 or self.whole.dtype.kind not in "biu":
            raise ModelError(
                f"{user_location()}: bincount needs a vector of integers, but the array has type "
                f"{self.whole.dtype} and shape {self.whole.shape}."
            )
        if weights is not None and np.shape(weights) != self.whole.shape:
            raise ModelError(
                f"{user_location()}: The weights of bincount must have the shape of the whole "
                f"array, {self.whole.shape}, but they have {np.shape(weights)}."
            )
        bins = _size("length", (minlength or self._default_bins()) if length is None else length)
        values = jnp.where(self.mask, self.whole, 0).astype(int)
        lowest, highest = values.min(initial=0), values.max(initial=-1)
        is_lost = (lowest < 0) | (highest >= bins) if length is None else lowest < 0
        failed = check(is_lost, partial(_report_lost, user_location(), bins), lowest, highest)
        amounts = 1 if weights is None else jnp.where(self.mask, jnp.asarray(weights), 0)
        empty = jnp.full(bins, failed, jnp.result_type(amounts))  # Zeros that need the check.
        # Rows that are out of range are skipped, which is quicker than adding zero for each.
        places = jnp.where(self.mask, values, -1)
        return empty.at[places].add(amounts, mode="drop", wrap_negative_indices=False)

    def unique_counts(self, size: int | None = None, *, fill_value: Any = None) -> UniqueCounts:
        """The distinct values in order, and how often each occurs.

        Both have `size` entries, by default as many as the whole array. Spare ones have a count of
        zero, and the value `fill_value`, by default the smallest value.
        """
        size = _size("size", self.whole.size if size is None else size)
        # Rows beyond the prefix are sorted last, so the elements that belong still come first.
        belongs = jnp.broadcast_to(self.mask, self.whole.shape).ravel()
        masked = jnp.where(belongs, self.whole.ravel(), False)
        _, ordered = lax.sort((~belongs, masked), num_keys=2)
        is_new = belongs & (ordered != jnp.roll(ordered, 1)).at[:1].set(True)
        ranks = jnp.cumsum(is_new) - 1
        counts = jnp.zeros(size, int).at[jnp.where(belongs, ranks, size)].add(1, mode="drop")
        smallest = ordered[0] if ordered.size else 0
        padding = jnp.full(size, smallest if fill_value is None else fill_value, ordered.dtype)
        values = padding.at[jnp.where(is_new, ranks, size)].set(ordered, mode="drop")
        return UniqueCounts(values, counts)

    def _reduced(self, reduce: Callable[..., Array], axis: Axes) -> Array:
        if axis is not None and 0 not in normalize_axis_tuple(axis, self.whole.ndim):
            raise ModelError(
                f"{user_location()}: A prefix must be reduced along its first axis, whose length "
                f"varies, but axis is {axis}. Reduce the other axes before taking the prefix."
            )
        return reduce(self.whole, axis, where=self.mask)

    def _default_bins(self) -> int:
        highest = 0 if isinstance(self.whole, Tracer) else np.asarray(self.whole).max(initial=0)
        return max(len(self.whole), int(highest) + 1)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            f"{user_location()}: A prefix is not an array, since its length varies. Use its "
            "methods sum, mean, max, min, bincount and unique_counts, and do other work on the "
            "whole array first, as in qx.prefix(x**2, n).sum()."
        )

    __array__ = __jax_array__ = __array_function__ = __array_ufunc__ = _refuse
    __len__ = __iter__ = __getitem__ = __neg__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


def _extremes(array: Array | np.ndarray) -> tuple[Any, Any]:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _size(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise ModelError(
            f"{user_location()}: {name} is the result's shape, so it must be a Python integer of "
            f"zero or more, but it is {value!r}."
        )
    return int(value)


def _report_lost(place: str, bins: int, lowest: np.ndarray, highest: np.ndarray) -> NoReturn:
    if lowest < 0:
        raise ValidationError(f"{place}: bincount cannot count the negative value {lowest}.")
    raise ValidationError(
        f"{place}: bincount has {bins} bins, but the prefix holds the value {highest}. Pass a "
        "length that is greater than every value."
    )
