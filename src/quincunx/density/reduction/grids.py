"""Balanced designs in long form, where an index only repeats or cycles through a shorter one.

A lookup is then a short one and a broadcast, and its gradient a sum and no scatter over the rows.
"""

from typing import Any

import jax.numpy as jnp
from numpy.typing import NDArray

from quincunx.dataflow import Replay, Value
from quincunx.density.reduction.logarithms import Shortcut

# The broadcast is stored, which only pays while it stays in the cache.
_SIZES = range(256, 2**15)
_SHORTEST_SIDE = 6


def lookup_on_grid(x: Value) -> Shortcut | None:
    """If `x` is a lookup whose index is the same along one side of a grid of the rows."""
    if x.step is None or x.name != "gather" or x.size not in _SIZES or not x.args[1].is_data:
        return None
    step, (table, index), numbers = x.step, x.args, x.params["dimension_numbers"]
    if len(index.shape) != 2 or 0 in numbers.offset_dims or numbers.operand_batching_dims:
        return None
    if (found := _grid(index.array)) is None:
        return None
    sides, axis, short = found

    def look_up(replay: Replay) -> Any:
        (values,) = step.bind(replay(table), short)
        grid = jnp.broadcast_to(jnp.expand_dims(values, axis), sides + x.shape[1:])
        return grid.reshape(x.shape)

    return look_up


def _grid(index: NDArray[Any]) -> tuple[tuple[int, int], int, NDArray[Any]] | None:
    """The grid's sides, the axis along which nothing changes, and the index without that axis."""
    if len(index) < _SHORTEST_SIDE**2:
        return None
    is_first = (index == index[0]).all(axis=1)
    run, cycle = int(is_first.argmin()), int(is_first[1:].argmax()) + 1
    for axis, width in ((1, run), (0, cycle)):
        if width >= _SHORTEST_SIDE and len(index) % width == 0:
            grid = index.reshape(-1, width, index.shape[1])
            short = grid.take([0], axis)
            if len(grid) >= _SHORTEST_SIDE and (grid == short).all():
                return (len(grid), width), axis, short.squeeze(axis)
    return None
