"""Visiting a loop's states from the last to the first, with a fixed number of them in memory.

Saved states form a stack. To reach the last step that has not been undone, the loop runs on from
the top of the stack and saves states at shrinking intervals, as in binomial checkpointing.

Under `vmap` all members share one schedule, that of the longest, so no member's stack is ever
copied or indexed on its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.loops.reversible.primitive import reversible_while

SLOTS = 60
# The binomial schedule leaps r / (r + free slots) of the way if a step may be run r times. With
# this one value, steps are run again twice in a loop of 1,000 and five times in one of 10^6.
_REPETITIONS = 4

State = list[Array]
_while = partial(reversible_while, stops_together=True)


class _Stack(NamedTuple):
    states: State  # Each has an axis of slots.
    steps: Array  # The number of the step that each saved state precedes.
    top: Array


def backwards(
    goes_on: Callable[[Any, State], Array],
    advance: Callable[[Array, State], State],
    undo: Callable[[Array, State, State], State],
    init: State,
    result: State,
) -> State:
    """Run `result = undo(active, state, result)` on the state before each step, the last first.

    The first argument of each function is false for a member of a batch that has no such step.
    """
    count, longest, stack = _first_pass(goes_on, advance, init)

    def save_next(end: Array, stack: _Stack) -> _Stack:
        start, free = _read(stack.steps, stack.top), SLOTS - 1 - stack.top
        remaining = end - start
        leap = lax.div(remaining, free + _REPETITIONS) * _REPETITIONS
        leap = jnp.where(remaining <= free + 1, 1, jnp.maximum(leap, 1))
        stop = jnp.where(free == 1, end - 1, start + leap)

        def step(carry: tuple[Array, State]) -> tuple[Array, State]:
            at, state = carry
            return at + 1, _where(at + 1 < count, advance(at < count, state), state)

        _, state = _while(lambda x: x[0] < stop, step, (start, _read(stack.states, stack.top)))
        top = stack.top + 1
        return _Stack(_write(stack.states, top, state), _write(stack.steps, top, stop), top)

    def undo_last(carry: tuple[Array, _Stack, State]) -> tuple[Array, _Stack, State]:
        end, stack, result = carry
        stack = _while(lambda x: _read(x.steps, x.top) < end - 1, partial(save_next, end), stack)
        active, state = end <= count, _read(stack.states, stack.top)
        result = _where(active, undo(active, state, result), result)
        return end - 1, stack._replace(top=stack.top - 1), result

    last: State = _while(lambda x: x[0] > 0, undo_last, (longest, stack, result))[2]
    return last


def _first_pass(
    goes_on: Callable[[Any, State], Array], advance: Callable[[Array, State], State], init: State
) -> tuple[Array, Array, _Stack]:
    """The number of steps, the most in the batch, and a stack that holds all states if they fit."""

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        active, count, longest, state, states = carry
        states = _write(states, jnp.minimum(longest, SLOTS - 1), state)
        following = advance(active, state)
        # A member that has finished repeats its last step, where the body is known to be finite.
        continues = active & goes_on(active, following)
        return continues, count + active, longest + 1, _where(continues, following, state), states

    zero = jnp.zeros((), int)
    empty = [jnp.zeros((SLOTS, *x.shape), x.dtype) for x in map(jax.typeof, init)]
    start = (goes_on(True, init), zero, zero, init, empty)
    _, count, longest, _, states = _while(lambda x: x[0], step, start)
    top = jnp.where(longest <= SLOTS, longest - 1, 0)
    return count, longest, _Stack(states, jnp.arange(SLOTS), top)


def _read(arrays: Any, slot: Array) -> Any:
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, slot, 0, False, allow_negative_indices=False), arrays
    )


def _write(arrays: Any, slot: Array, rows: Any) -> Any:
    write = partial(lax.dynamic_update_index_in_dim, index=slot, axis=0)
    return jax.tree.map(partial(write, allow_negative_indices=False), arrays, rows)


def _where(condition: Array, new: State, old: State) -> State:
    return [lax.select(condition, x, y) for x, y in zip(new, old)]
