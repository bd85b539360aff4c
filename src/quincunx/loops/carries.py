"""Finding the shape and type that a loop's carry keeps from step to step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from quincunx.errors import ModelError, user_location
from quincunx.recording import Recording


def settle(step: Callable[..., tuple[Any, Any]], init: Any, *others: Any) -> tuple[Any, Recording]:
    """The widened `init`, and a recording of `step(carry, *others)`, whose carry comes first."""
    for _ in range(len(jax.tree.leaves(init)) + 3):
        recording = Recording(step, init, *others)
        before = jax.tree.map(jax.typeof, init)
        wider = jax.tree.map(widest, before, recording.types[0])
        if jax.tree.leaves(wider) == jax.tree.leaves(before):
            return init, recording
        init = conform(init, wider)
    raise ModelError(f"{user_location()}: The carry does not settle.")


def widest(first: Any, second: Any) -> Any:
    if first == second:
        return first
    return jax.make_jaxpr(lambda x, y: jnp.where(True, x, y))(first, second).out_avals[0]


def conform(values: Any, types: Any) -> Any:
    def one(value: Any, wanted: Any) -> Any:
        if jax.typeof(value) == wanted:
            return value
        return jnp.broadcast_to(jnp.asarray(value, wanted.dtype), wanted.shape)

    return jax.tree.map(one, values, types)
