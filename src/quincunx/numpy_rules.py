"""JAX's simplest primitives in NumPy, to follow data and indices without compiling anything."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.compiler.graph.nodes import Shape
from quincunx.compiler.graph.rewrites import EXACT

Positions = tuple[NDArray[Any], ...]


INDEX_OPERANDS = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}  # The first of them.


def in_numpy(equation: Any, args: Sequence[Any]) -> list[NDArray[Any]]:
    """For a primitive that is `IN_NUMPY`."""
    with np.errstate(all="ignore"):
        result = IN_NUMPY[equation.primitive.name](*map(np.asarray, args), **equation.params)
        return [np.asarray(result).astype(equation.outvars[0].aval.dtype, copy=False)]


def apply_in_numpy(equation: Any, args: list[Any]) -> list[Any]:
    """For one that is `IN_NUMPY` or in `MOVES`. A move keeps its operands' type, whatever it is."""
    if (move := MOVES.get(equation.primitive.name)) is None:
        return in_numpy(equation, args)
    moved = move(*map(np.asarray, args), **equation.params, result=equation.outvars[0].aval.shape)
    return list(moved) if equation.primitive.multiple_results else [moved]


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


def _broadcast(x: Any, *, shape: Sequence[int], broadcast_dimensions: Any, **_: Any) -> Any:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _convert(x: Any, *, new_dtype: Any, **_: Any) -> Any:
    """JAX turns NaN into the integer 0 and saturates, where NumPy's result is arbitrary."""
    if x.dtype.kind != "f" or np.dtype(new_dtype).kind not in "iu":
        return x
    limits = np.iinfo(new_dtype)
    whole = np.maximum(np.nan_to_num(x), limits.min).astype(new_dtype)
    return np.where(x >= limits.max, limits.max, whole)


def _ignoring_params(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


_UFUNCS: dict[str, np.ufunc] = {
    **EXACT,
    **{name: getattr(np, name) for name in ("abs", "square", "sqrt", "exp", "log", "log1p")},
    "div": np.divide,
    "floor": np.floor,
    "is_finite": np.isfinite,
}

# What JAX does to an index before using it, and common arithmetic. The rest needs compiling.
IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _ignoring_params(ufunc) for name, ufunc in _UFUNCS.items()},
    **dict.fromkeys(("stage", "stop_gradient"), lambda x, **_: x),
    "convert_element_type": _convert,
    "select_n": lambda which, *cases, **_: np.choose(which, cases),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "squeeze": lambda x, *, dimensions, **_: x.squeeze(dimensions),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
}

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


# Code that bounds an index, as `bincount` does, has its own plan for those out of range.
PLAIN_INDEXING = IN_NUMPY.keys() - {"max", "min"}
