"""A loop that ends when its condition fails, with a widened carry and a limit on its steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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
    limit = None if max_steps is None else _as_limit(max_steps)
    types, step = settle(lambda carry, count: (body(count, carry), None), init, 0)
    with explaining_body_errors():
        test = Recording(lambda carry: _truth(cond(carry)), types)
    place = user_location()

    def loop(init: Any, inputs: list[Any]) -> Any:
        def goes_on(state: tuple[Any, Array]) -> Any:
            is_unfinished = test.replay([], state[0])
            return is_unfinished if limit is None else is_unfinished & (state[1] < limit)

        def advance(state: tuple[Any, Array]) -> tuple[Any, Array]:
            return conform(step.replay(inputs, *state)[0], types), state[1] + 1

        last, count = reversible_while(goes_on, advance, (conform(init, types), 0))
        if limit is None:
            return last
        failed = (count >= limit) & test.replay([], last)
        checked = checks.check(failed, partial(_report_overrun, place), count)
        return jax.tree.map(partial(_within_limit, failed, checked), last)

    return eager.run(loop, init, [source() for source in step.sources])


def _truth(condition: Any) -> Array:
    check_condition(condition, "while_loop", "To go on while any element does, use jnp.any.")
    return jnp.asarray(condition, bool)


def _as_limit(max_steps: Any) -> Any:
    if isinstance(max_steps, Array) and max_steps.ndim == 0:
        return max_steps
    if not (isinstance(max_steps, int | float | np.integer) and max_steps >= 0):
        raise ModelError(
            f"{user_location()}: max_steps must be None or a number of steps, not {max_steps!r}."
        )
    return int(min(max_steps, np.iinfo(jax.dtypes.canonicalize_dtype(int)).max))


def _within_limit(failed: Array, checked: Array, x: Array) -> Array:
    """`x`, tied to the check. In a fit a float becomes NaN instead, which no other type can."""
    if jnp.issubdtype(x.dtype, np.inexact):
        return x * jnp.where(checked if checks.raising.value else failed, np.nan, 1.0)
    return lax.select(checked, jnp.zeros_like(x), x)


def _report_overrun(place: str, count: np.ndarray) -> NoReturn:
    raise StepLimitError(
        f"{place}: The condition of while_loop still holds after max_steps={count} steps. Raise "
        "max_steps, or look for values at which the loop does not converge."
    )
