"""Primitives written in terms of simpler ones. The importer traces these and reads the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from quincunx.compiler.jaxpr.random_bits import RANDOM_BITS
from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.compiler.jaxpr.sorting import sort, top_k
from quincunx.compiler.jaxpr.sparse import sparse_product
from quincunx.compiler.jaxpr.special import SPECIAL_FUNCTIONS

_LONG_SUM = 512  # Beyond so many terms, a running total in float32 could lose three digits.


def _cumulative(
    combine: Callable[[Array, Array], Array], x: Array, *, axis: int, reverse: bool
) -> Array:
    if x.shape[axis] == 0:
        return x
    rows = jnp.moveaxis(x, axis, 0)
    first = len(rows) - 1 if reverse else 0

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, totals = state
        position = first - done if reverse else done
        total = combine(total, row(totals, position).astype(total.dtype))
        return total, with_row(totals, position, total.astype(x.dtype))

    needs_width = combine is lax.add and x.dtype == "float32" and len(rows) > _LONG_SUM
    start = rows[first].astype("float64" if needs_width else x.dtype)
    return jnp.moveaxis(lax.fori_loop(1, len(rows), step, (start, rows))[1], 0, axis)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "cumsum": partial(_cumulative, lax.add),
    "cumprod": partial(_cumulative, lax.mul),
    "cummax": partial(_cumulative, lax.max),
    "cummin": partial(_cumulative, lax.min),
    "cumlogsumexp": partial(_cumulative, jnp.logaddexp),
    "sort": sort,
    "top_k": top_k,
    "bcoo_dot_general": sparse_product,
    **SPECIAL_FUNCTIONS,
    **RANDOM_BITS,
}
