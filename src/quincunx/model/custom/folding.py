"""The primitives that only move elements, in NumPy, to find where they go without compiling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from quincunx.dataflow import IN_NUMPY
from quincunx.probability.arrays import Shape


class OutOfRange(Exception):
    """An index is out of range, where what happens depends on the indexing mode."""


def _pad(x: Any, filling: Any, *, padding_config: Any, **_: Any) -> Any:
    for axis, (before, after, between) in enumerate(padding_config):
        size = x.shape[axis]
        sources = np.full(before + after + size + between * max(size - 1, 0), size)
        places = before + (between + 1) * np.arange(size)
        is_kept = (places >= 0) & (places < len(sources))
        sources[places[is_kept]] = np.flatnonzero(is_kept)
        margin = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), filling)
        x = np.concatenate([x, margin], axis).take(sources, axis)
    return x


def window(shape: Shape, sizes: Shape, starts: Sequence[Any]) -> Any:
    """The flat positions of a block, which is shifted to fit."""
    axes = [np.clip(x, 0, n - size) + np.arange(size) for x, n, size in zip(starts, shape, sizes)]
    return np.ravel_multi_index(np.ix_(*axes), shape) if shape else np.asarray(0)


def _gathered(shape: Shape, indices: Any, numbers: Any, sizes: Shape) -> Any:
    """The flat position of each element that a gather reads."""
    starts = np.zeros((*indices.shape[:-1], len(shape)), np.intp)
    starts[..., list(numbers.start_index_map)] = indices
    for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        starts[..., axis] = np.indices(indices.shape[:-1])[source]
    if np.any(starts < 0) or np.any(starts + sizes > shape):
        raise OutOfRange
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offsets = window(shape, sizes, [0] * len(shape)).squeeze(dropped)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.intp)
    positions = np.add.outer(starts @ strides, offsets)
    return np.moveaxis(positions, range(indices.ndim - 1, positions.ndim), numbers.offset_dims)


def written_positions(
    name: str, shape: Shape, update: Shape, indices: Sequence[Any], params: Any
) -> Any:
    """The flat position in an array of `shape` to which each element of an update goes."""
    if name == "dynamic_update_slice":
        return window(shape, update, indices)
    numbers = params["dimension_numbers"]
    windows = (update[axis] for axis in numbers.update_window_dims)
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = tuple(1 if axis in dropped else next(windows) for axis in range(len(shape)))
    return _gathered(shape, indices[0], lax.GatherDimensionNumbers(*numbers), sizes)


def _overwritten(name: str, x: Any, update: Any, indices: Sequence[Any], params: Any) -> Any:
    positions = written_positions(name, x.shape, update.shape, indices, params)
    if np.unique(positions).size < positions.size:
        raise OutOfRange  # Which write lasts is not defined.
    result = x.flatten()
    result[positions] = update
    return result.reshape(x.shape)


MOVES: dict[str, Callable[..., Any]] = {
    **{name: IN_NUMPY[name] for name in ("broadcast_in_dim", "concatenate", "reshape", "slice")},
    **{name: IN_NUMPY[name] for name in ("select_n", "squeeze", "transpose")},
    "dynamic_slice": lambda x, *starts, slice_sizes: x.take(window(x.shape, slice_sizes, starts)),
    "dynamic_update_slice": lambda x, new, *at: _overwritten(
        "dynamic_update_slice", x, new, at, {}
    ),
    "gather": lambda x, at, *, dimension_numbers, slice_sizes, **_: x.take(
        _gathered(x.shape, at, dimension_numbers, slice_sizes)
    ),
    "pad": _pad,
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "scatter": lambda x, at, new, **params: _overwritten("scatter", x, new, [at], params),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, *, reps: np.tile(x, reps),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
}

# The operands that say where elements go. They must be constants for the primitive to be a move.
DIRECTIONS = {
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    "gather": slice(1, 2),
    "scatter": slice(1, 2),
    "select_n": slice(0, 1),
}

FOLDS = {**IN_NUMPY, **MOVES}  # Their results have yet to be given their types.
