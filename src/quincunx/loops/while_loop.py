"""A loop that ends when its condition fails, with a widened carry and a limit on its steps."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.errors import ModelError, ValidationError, user_location
from quincunx.loops import eager
from quincunx.loops.advice import explaining_body_errors
from quincunx.loops.carries import conform, settle
from quincunx.loops.control import check_condition
from quincunx.loops.reversible import reversible_while
from quincunx.recording import Recording


class StepLimitError(ModelError, ValidationError):
    """A `while_loop` needs more than its `max_steps`. The model or a value may be at fault."""


def counted_while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Array, Any], Any],
    init: Any,
    max_steps: int | None = None,
) -> Any:
    """`body` gets the number of the step, from 0, and the carry.

    A `new_input` in it is what its source, a function, returns out here.
    """
    _check_limit(max_steps)
    types, step = settle(lambda carry, count: (body(count, carry), None), init, 0)
    with explaining_body_errors():
        test = Recording(lambda carry: _truth(cond(carry)), types)
    place = user_location()

    def loop(init: Any, inputs: list[Any]) -> Any:
        def goes_on(state: tuple[Any, Array]) -> Any:
            is_unfinished = test.replay([], state[0])
            return is_unfinished if max_steps is None else is_unfinished & (state[1] < max_steps)

        def advance(state: tuple[Any, Array]) -> tuple[Any, Array]:
            return conform(step.replay(inputs, *state)[0], types), state[1] + 1

        last, count = reversible_while(goes_on, advance, (conform(init, types), 0))
        if max_steps is None:
            return last
        failed = (count >= max_steps) & test.replay([], last)
        if checks.raising.value:
            failed = checks.check(failed, partial(_report_overrun, place), count)
        return jax.tree.map(partial(_spoilt, failed), last)

    return eager.run(loop, init, [source() for source in step.sources])


def _truth(condition: Any) -> Array:
    check_condition(condition, "while_loop", "To go on while any element does, use jnp.any.")
    return jnp.asarray(condition, bool)


def _check_limit(max_steps: Any) -> None:
    is_traced = isinstance(max_steps, Array) and max_steps.ndim == 0
    if not (max_steps is None or is_traced or (isinstance(max_steps, Real) and max_steps >= 0)):
        raise ModelError(
            f"{user_location()}: max_steps must be None or a number of steps, not {max_steps!r}."
        )


def _spoilt(failed: Array, x: Array) -> Array:
    """NaN if the loop failed, and so is the gradient. Other types get their least value."""
    if jnp.issubdtype(x.dtype, np.inexact):
        return x * jnp.where(failed, np.nan, 1.0)
    if jnp.issubdtype(x.dtype, np.integer):
        return jnp.where(failed, np.iinfo(x.dtype).min, x)
    return jnp.where(failed, jnp.zeros_like(x), x)


def _report_overrun(place: str, count: np.ndarray) -> NoReturn:
    raise StepLimitError(
        f"{place}: The condition of while_loop still holds after max_steps={count} steps. Raise "
        "max_steps, or look for values at which the loop does not converge."
    )
