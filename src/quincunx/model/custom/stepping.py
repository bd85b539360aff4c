"""Running a recorded step over a series, with as little of it in a loop as its carry allows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.model.custom.graph import read_jaxpr
from quincunx.model.custom.values import Knowledge
from quincunx.recording import Recording

_LONGEST_LAG = 16
_LARGEST_STACKED_CARRY = 64  # In elements.


def run_steps(
    step: Recording, start: Any, rows: Any, length: int, reverse: bool
) -> tuple[Any, Any]:
    """What `lax.scan` would return for `carry, output = step(carry, row)`."""

    def advance(carry: Any, row: Any) -> Any:
        return step.replay([], carry, row, only=step.results[0])

    def shifted(first: Any, after: Any) -> Any:
        parts = [after[1:], first[None]] if reverse else [first[None], after[:-1]]
        return jnp.concatenate(parts)

    start = jax.tree.map(jnp.asarray, start)
    if (lag := _lag(step)) is not None:
        # Each round puts right the states that reach one step further back.
        before = jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *x.shape)), start)
        for _ in range(lag):
            before = jax.tree.map(shifted, start, jax.vmap(advance)(before, rows))
    elif sum(x.size for x in jax.tree.leaves(start)) <= _LARGEST_STACKED_CARRY:
        before = lax.scan(lambda c, row: (advance(c, row), c), start, rows, length, reverse)[1]
    else:
        return lax.scan(lambda c, row: step.replay([], c, row), start, rows, length, reverse)
    after, outputs = jax.vmap(lambda c, row: step.replay([], c, row))(before, rows)
    return jax.tree.map(lambda x: x[0 if reverse else -1], after), outputs


def _lag(step: Recording) -> int | None:
    """How many rows back the carry depends on, if it then forgets."""
    graph = read_jaxpr(step.jaxpr, step.constants, {})
    count = len(jax.tree.leaves(step.results[0]))
    carries = graph.inputs[len(graph.inputs) - len(step.jaxpr.invars) :][:count]
    masks: list[Any] = [x.size == 0 for x in carries]
    for lag in range(_LONGEST_LAG + 1):
        if all(mask is True for mask in masks):
            return lag
        known = Knowledge(graph, {**dict.fromkeys(graph.inputs, True), **dict(zip(carries, masks))})
        earlier, masks = masks, [known.masks[x] for x in graph.outputs[:count]]
        if all(map(np.array_equal, earlier, masks)):
            break
    return None
