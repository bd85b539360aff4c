"""A loop that ends when its condition fails."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from quincunx.loops.carries import conform, settle


def counted_while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Array, Any], Any],
    init: Any,
    max_steps: int | None = None,
) -> Any:
    """`body` gets the number of the step, from 0, and the carry.

    A `new_input` in it is what its source, a function, returns out here.
    """
    init, step = settle(lambda carry, count: (body(count, carry), None), init, 0)
    inputs = [source() for source in step.sources]
    types = jax.tree.map(jax.typeof, init)

    def advance(state: tuple[Any, Array]) -> tuple[Any, Array]:
        return conform(step.replay(inputs, *state)[0], types), state[1] + 1

    return lax.while_loop(lambda state: cond(state[0]), advance, (init, 0))[0]
