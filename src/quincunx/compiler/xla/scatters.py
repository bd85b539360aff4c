"""Sums of many rows into a few groups, which are the gradient of `effects[group]`.

JAX makes them a scatter-add, and a GPU makes that one atomic addition for each row. Those queue up
when the groups are few. A masked sum for each group does more arithmetic, but all in parallel. On
a CPU the scatter is the faster, so the choice is left until the program is lowered.
"""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.rewriting import replaced, rewritten

_MOST_GROUPS = 64
_FEWEST_ROWS_PER_GROUP = 16


def without_crowded_scatters(jaxpr: Any) -> Any:
    return rewritten(jaxpr, _by_platform)


def _by_platform(equation: Any) -> Any:
    if equation.primitive.name != "scatter-add" or not _is_crowded(equation):
        return equation
    scatter = partial(equation.primitive.bind, **equation.params)
    sums = partial(_masked_sums, equation)
    return replaced(equation, lambda *xs: [lax.platform_dependent(*xs, cpu=scatter, default=sums)])


def _is_crowded(equation: Any) -> bool:
    """Whether many rows each pick one of a few places along some axes, and span the other axes."""
    operand, indices, _ = (x.aval for x in equation.invars)
    numbers = equation.params["dimension_numbers"]
    if numbers.operand_batching_dims or not jnp.issubdtype(operand.dtype, jnp.floating):
        return False
    picked = {
        axis: length
        for axis, length in enumerate(_window(equation))
        if length != operand.shape[axis]
    }
    groups, rows = math.prod(operand.shape[x] for x in picked), math.prod(indices.shape[:-1])
    return (
        operand.size > 0
        and indices.size > 0
        and all(n == 1 and x in numbers.scatter_dims_to_operand_dims for x, n in picked.items())
        and groups <= min(_MOST_GROUPS, rows // _FEWEST_ROWS_PER_GROUP)
    )


def _window(equation: Any) -> list[int]:
    """The shape of the part of the operand that one row is added to."""
    operand, _, updates = (x.aval for x in equation.invars)
    numbers = equation.params["dimension_numbers"]
    lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
    return [1 if x in numbers.inserted_window_dims else next(lengths) for x in range(operand.ndim)]


def _masked_sums(equation: Any, operand: Array, indices: Array, updates: Array) -> Array:
    """What a crowded scatter-add gives. A product by zeros and ones would spread any NaN."""
    numbers, window = equation.params["dimension_numbers"], _window(equation)
    places = {x: operand.shape[x] // window[x] for x in numbers.scatter_dims_to_operand_dims}
    counts = list(places.values())

    columns = indices.reshape(-1, len(places)).T
    if equation.params["mode"] == lax.GatherScatterMode.CLIP:
        columns = jnp.clip(columns, 0, np.array(counts, indices.dtype)[:, None] - 1)
    groups = np.indices(counts, indices.dtype).reshape(len(places), -1)
    is_member = (groups[:, :, None] == columns[:, None, :]).all(axis=0)

    spanning = numbers.update_window_dims
    rows = jnp.moveaxis(updates, spanning, range(len(spanning))).reshape(-1, 1, columns.shape[1])
    sums = jnp.where(is_member, rows, 0.0).sum(axis=-1)
    picked = [axis for axis, count in places.items() if count > 1]
    axes = [axis for axis in range(operand.ndim) if axis not in picked] + picked
    sums = sums.reshape([operand.shape[axis] for axis in axes])
    return operand + sums.transpose(np.argsort(axes).tolist())
