"""The primitives that only move elements about, in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.dataflow import IN_NUMPY
from quincunx.probability.arrays import Shape

Positions = tuple[NDArray[Any], ...]


def windows(array: Shape, starts: NDArray[Any], visited: Shape, numbers: Any) -> Positions:
    """Where a gather or scatter reaches into each axis of an array, before any clamping."""
    window_axes, collapsed, indexed, array_batch, index_batch = numbers
    index_axes = [axis for axis in range(len(visited)) if axis not in window_axes]
    sliced = [axis for axis in range(len(array)) if axis not in (*collapsed, *array_batch)]
    runs_along = dict(zip(sliced, window_axes))
    runs_along |= {axis: index_axes[other] for axis, other in zip(array_batch, index_batch)}
    counts = np.indices(visited, sparse=True)
    zero = np.zeros((1,) * len(visited), int)
    found = [counts[runs_along[axis]] if axis in runs_along else zero for axis in range(len(array))]
    for axis, start in zip(indexed, np.moveaxis(starts, -1, 0)):
        found[axis] = found[axis] + np.expand_dims(start, tuple(window_axes)).astype(int)
    return tuple(found)


def _gather(
    x: Any, starts: Any, *, dimension_numbers: Any, slice_sizes: Shape, result: Shape, **_: Any
) -> Any:
    room = np.subtract(x.shape, slice_sizes)[list(dimension_numbers.start_index_map)]
    clamped = np.clip(starts.astype(int), 0, room)
    return np.broadcast_to(x[windows(x.shape, clamped, result, dimension_numbers)], result)


def _window(shape: Shape, starts: Sequence[Any], sizes: Shape) -> tuple[slice, ...]:
    corner = np.clip(np.array(starts, int), 0, np.subtract(shape, sizes))
    return tuple(map(slice, corner, corner + sizes))


def _update(x: Any, values: Any, *starts: Any, **_: Any) -> Any:
    updated = np.array(x)
    updated[_window(x.shape, starts, values.shape)] = values
    return updated


def _pad(x: Any, fill: Any, *, padding_config: Sequence[Shape], result: Shape, **_: Any) -> Any:
    padded = np.full(result, fill)
    spots = [
        before + (between + 1) * np.arange(size)
        for size, (before, _, between) in zip(x.shape, padding_config)
    ]
    kept = [(at >= 0) & (at < size) for at, size in zip(spots, result)]
    padded[np.ix_(*(at[inside] for at, inside in zip(spots, kept)))] = x[np.ix_(*kept)]
    return padded


# Each element of their results is a copy of an operand's. They also get the `result`'s shape.
MOVES: dict[str, Callable[..., Any]] = {
    **{name: IN_NUMPY[name] for name in ("broadcast_in_dim", "concatenate", "reshape")},
    **{name: IN_NUMPY[name] for name in ("slice", "squeeze", "transpose")},
    "dynamic_slice": lambda x, *starts, result, **_: x[_window(x.shape, starts, result)],
    "dynamic_update_slice": _update,
    "gather": _gather,
    "pad": _pad,
    "rev": lambda x, *, dimensions, **_: np.flip(x, dimensions),
    "split": lambda x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "tile": lambda x, *, reps, **_: np.tile(x, reps),
    "unstack": lambda x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
}
