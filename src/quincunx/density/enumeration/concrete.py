"""Primitives in NumPy: for the indices and masks that the data fix, and for following elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.density.enumeration.graph import Operation, Value, operations_behind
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
    kept = [(0 <= at) & (at < size) for at, size in zip(spots, result)]
    padded[np.ix_(*(at[inside] for at, inside in zip(spots, kept)))] = x[np.ix_(*kept)]
    return padded


def _iota(*, dtype: Any, dimension: int, result: Shape, **_: Any) -> Any:
    return np.broadcast_to(np.indices(result, dtype, sparse=True)[dimension], result)


def _running(combine: np.ufunc) -> Callable[..., Any]:
    def accumulate(x: Any, *, axis: int, reverse: bool, **_: Any) -> Any:
        flipped = (axis,) if reverse else ()
        return np.flip(combine.accumulate(np.flip(x, flipped), axis, x.dtype), flipped)

    return accumulate


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **_: function(*operands)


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
_MORE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "div": lambda x, y: (x - np.fmod(x, y)) // y,
    "floor": np.floor,
    "max": np.maximum,
    "min": np.minimum,
    "rem": np.fmod,
    "sign": np.sign,
    "xor": np.bitwise_xor,
}
_FUNCTIONS = {
    **IN_NUMPY,
    **MOVES,
    **{name: _plain(function) for name, function in _MORE_ARITHMETIC.items()},
    "cummax": _running(np.maximum),
    "cumsum": _running(np.add),
    "iota": _iota,
}
# On floats, NumPy may round any others differently from compiled code.
_EXACT = {*MOVES, "add", "convert_element_type", "floor", "select_n", "sub"}


def in_numpy(operation: Operation, arrays: Sequence[Any]) -> list[NDArray[Any]]:
    function = _FUNCTIONS[operation.name]
    results = function(*arrays, **operation.params, result=operation.outputs[0].shape)
    return list(map(np.asarray, results if operation.primitive.multiple_results else [results]))


def exactly(operation: Operation, arrays: Sequence[Any]) -> list[NDArray[Any]] | None:
    """An operation's results, if NumPy is sure to give the same ones as JAX."""
    name, result = operation.name, operation.outputs[0]
    if name not in _FUNCTIONS or operation.depth or not isinstance(result.dtype, np.dtype):
        return None
    if result.dtype.kind not in "biu" and name not in _EXACT:
        return None
    if name == "gather" and not is_within_bounds(operation, arrays[1], result):
        return None
    try:
        with np.errstate(all="raise"):
            return [x.astype(result.dtype, copy=False) for x in in_numpy(operation, arrays)]
    except FloatingPointError:  # As from a division by zero, which JAX defines otherwise.
        return None


class KnownValues:
    """Works out values from the constants behind them, when asked."""

    def __init__(self) -> None:
        self._arrays: dict[Value, NDArray[Any] | None] = {}

    def of(self, value: Value) -> NDArray[Any] | None:
        """None if the value depends on an input, or on an operation that is not known here."""
        if value.is_labelled:
            return None
        for operation in operations_behind([value], self._arrays.__contains__):
            arrays = list(map(self._read, operation.inputs))
            results = None if any(x is None for x in arrays) else exactly(operation, arrays)
            self._arrays.update(dict.fromkeys(operation.outputs))
            for output, array in zip(operation.outputs, results or ()):
                self._arrays[output] = np.broadcast_to(array, output.shape)
        return self._read(value)

    def _read(self, value: Value) -> NDArray[Any] | None:
        is_number = value.constant is not None and isinstance(value.dtype, np.dtype)
        return np.asarray(value.constant, value.dtype) if is_number else self._arrays.get(value)


def is_within_bounds(operation: Operation, starts: Any, visited: Value) -> bool:
    """Whether a gather or scatter stays in its array, so that its mode makes no difference."""
    shape = operation.inputs[0].shape
    positions = windows(shape, starts, visited.shape, operation.params["dimension_numbers"])
    return all(((0 <= at) & (at < size)).all() for at, size in zip(positions, shape))
