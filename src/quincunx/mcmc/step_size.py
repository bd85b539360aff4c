"""Dual averaging of the step size (Hoffman and Gelman, 2014)."""

import jax.numpy as jnp
from jax import Array

from quincunx.records import record

_SHRINKAGE = 0.05
_DELAY = 10.0


@record
class DualAveraging:
    log_centre: Array
    log_average: Array
    total_shortfall: Array
    count: Array


def update(state: DualAveraging, shortfall: Array) -> tuple[DualAveraging, Array]:
    """Learn how far acceptance fell short of its target. Return the next log step size too."""
    count, total = state.count + 1.0, state.total_shortfall + shortfall
    root = jnp.sqrt(count)
    log_step = state.log_centre - root * total / (_SHRINKAGE * (count + _DELAY))
    log_average = state.log_average + (log_step - state.log_average) * jnp.sqrt(root) / count
    return DualAveraging(state.log_centre, log_average, total, count), log_step
