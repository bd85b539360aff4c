"""Taking the chains' gradients in shifts, when all at once might not fit in a device's memory."""

from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from quincunx.compiler.linking import Pure
from quincunx.dataflow import Graph, steps_behind
from quincunx.mcmc.integrator import ValueAndGrad

_NUMBERS_AT_ONCE = 2**26  # In the largest array, for all the chains of a shift.


def chains_per_shift(density: Pure, dim: int) -> int:
    """Arrays that depend only on the data do not count, since the chains share them."""
    with jax.enable_x64(True):
        point = jax.ShapeDtypeStruct((dim,), np.float64)
        traced = jax.make_jaxpr(lambda x: density.pure(density.data, x))(point)
    steps = steps_behind(Graph(traced.jaxpr, traced.consts).results)
    largest = max((x.size for step in steps for x in step.results if not x.is_data), default=1)
    return max(_NUMBERS_AT_ONCE // max(largest, 1), 1)


def in_shifts(density: ValueAndGrad, most: int) -> ValueAndGrad:
    """The same function, which under `vmap` takes at most so many positions at a time."""

    def batched(count: int, _: Any, positions: Array) -> Any:
        shifts = -(-count // most)
        size = -(-count // shifts)
        padded = positions[np.arange(shifts * size).reshape(shifts, size) % count]
        results = lax.map(jax.vmap(density), padded)
        return tuple(x.reshape(-1, *x.shape[2:])[:count] for x in results), (True, True)

    single = custom_vmap(lambda position: tuple(density(position)))
    single.def_vmap(batched)
    return single
