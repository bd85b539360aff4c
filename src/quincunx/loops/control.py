"""`scan` and `cond`, with carries and results that are widened to fit."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from quincunx.errors import ModelError, user_location
from quincunx.loops.carries import conform, settle, widest
from quincunx.loops.sequences import as_stacks
from quincunx.recording import Recording


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A `new_input` in `f` is this step's row of what its source, a function, returns out here."""
    xs, length = as_stacks(xs, length)
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x)[1:], jax.typeof(x).dtype), xs)
    init, body = settle(lambda carry, x: carry_and_output(f(carry, x)), init, row)
    types = jax.tree.map(jax.typeof, init)

    def step(carry: Any, rows: tuple[Any, Any]) -> tuple[Any, Any]:
        carry, y = body.replay(rows[0], carry, rows[1])
        return conform(carry, types), y

    stacks = [source() for source in body.sources]
    return lax.scan(step, init, (stacks, xs), length, reverse)


def carry_and_output(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ModelError(
            f"{user_location()}: The body of scan must return a pair, (carry, output), but it "
            f"returns {jax.tree.map(jax.typeof, result)}. For no output, return (carry, None)."
        )
    return result[0], result[1]


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    first, second = (lambda *x, f=f: (f(*x), None) for f in (true_fun, false_fun))
    return cond_with_extras(pred, first, second, *operands)[0]


def cond_with_extras(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """Each branch returns the user's result, and then extras that are known to have one shape."""
    branches = [Recording(branch, *operands) for branch in (true_fun, false_fun)]
    types = jax.tree.map(widest, *(branch.types for branch in branches))
    first, second = (lambda *x, b=b: conform(b.replay([], *x), types) for b in branches)
    return lax.cond(pred, first, second, *operands)
