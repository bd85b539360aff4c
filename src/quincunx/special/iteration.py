"""A loop that runs on each element until it converges, with derivatives of every order.

JAX cannot run a `while_loop` backwards. But these loops have only a few parameters, so they carry
the derivative in each along with the value, and what is left to transpose is a product.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.special.elementwise import for_each, is_perturbed

MAX_STEPS = 100_000


class Progress(NamedTuple):
    """What decides when to stop. It is not differentiated."""

    # The size of the last term as if no factor had been near zero, which bounds its derivatives.
    bound: Array
    is_done: Array


class Recurrence(NamedTuple):
    """Functions of scalars: `start(*parameters)` gives the state, a pytree, and then
    `step(count, bound, state, *parameters)` gives the next one and its `Progress`."""

    start: Callable[..., Any]
    step: Callable[..., tuple[Any, Progress]]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def iterate(recurrence: Recurrence, is_active: Array, *parameters: Array) -> Any:
    """The last state of each element, or NaN if it did not converge. Idle ones take no step."""
    return for_each(partial(_iterate_scalars, recurrence), is_active, *parameters)


def _iterate_scalars(recurrence: Recurrence, is_active: Array, *parameters: Array) -> Any:
    _Carry = tuple[Array, Any, Progress]

    def continues(carry: _Carry) -> Array:
        count, _, progress = carry
        return ~progress.is_done & (count <= MAX_STEPS)

    def advance(carry: _Carry) -> _Carry:
        count, state, progress = carry
        return count + 1, *recurrence.step(count, progress.bound, state, *parameters)

    one = jnp.ones_like(parameters[0])
    first = (one, recurrence.start(*parameters), Progress(one, ~is_active))
    _, state, progress = lax.while_loop(continues, advance, first)
    return jax.tree.map(lambda x: jnp.where(progress.is_done, x, jnp.nan), state)


@partial(iterate.defjvp, symbolic_zeros=True)
def _iterate_jvp(
    recurrence: Recurrence, primals: Sequence[Array], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    moving = [i for i, tangent in enumerate(tangents[1:]) if is_perturbed(tangent)]
    state, partials = iterate(_with_partials(recurrence, moving), *primals)

    def total(value: Array, *slopes: Array) -> Array:
        changes = (slope * tangents[1 + i] for i, slope in zip(moving, slopes))
        return sum(changes, jnp.zeros_like(value))

    return state, jax.tree.map(total, state, *partials)


def _with_partials(recurrence: Recurrence, moving: list[int]) -> Recurrence:
    """The recurrence whose state also holds its derivative in each of the moving parameters."""

    def start(*parameters: Array) -> Any:
        def in_parameter(i: int) -> Any:
            def vary(x: Array) -> Any:
                return recurrence.start(*_replaced(parameters, i, x))

            return jax.jvp(vary, (parameters[i],), (jnp.ones_like(parameters[i]),))[1]

        return recurrence.start(*parameters), [in_parameter(i) for i in moving]

    def step(count: Array, bound: Array, both: Any, *parameters: Array) -> tuple[Any, Progress]:
        state, partials = both

        def in_parameter(i: int, carried: Any) -> Any:
            def vary(state: Any, x: Array) -> Any:
                return recurrence.step(count, bound, state, *_replaced(parameters, i, x))[0]

            return jax.jvp(vary, (state, parameters[i]), (carried, jnp.ones_like(count)))[1]

        # Both back ends merge the repeated work on the value.
        following, progress = recurrence.step(count, bound, state, *parameters)
        return (following, list(map(in_parameter, moving, partials))), progress

    return Recurrence(start, step)


def _replaced(values: Sequence[Array], position: int, value: Array) -> list[Array]:
    return [value if i == position else x for i, x in enumerate(values)]
