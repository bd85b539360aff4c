"""Where the elements of a rearranged array come from."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quincunx.dataflow import Value
from quincunx.density.reduction.rows import Rows, position_type
from quincunx.memory import require_memory

# An element for each row: along each axis, one position for them all or a position for each.
Index = tuple[int | Rows, ...]
Source = tuple[Value, Index]


def every_element(shape: tuple[int, ...]) -> Index:
    count = math.prod(shape)
    require_memory(
        count * len(shape) * np.dtype(position_type(count)).itemsize,
        f"Reading an array of shape {shape} in the model",
        "Look for shapes that broadcast against each other by mistake.",
    )
    return _unflattened(np.arange(count, dtype=position_type(count)), shape)


def only(index: Index, kept: Any) -> Index:
    return tuple(at if isinstance(at, int) else at[kept] for at in index)


def source(value: Value, index: Index) -> Source | None:
    """The operand and positions that these elements are copies of, if they are known."""
    rule = _RULES.get(value.name or "")
    return None if rule is None else rule(value, index, **value.params)


def broadcast_index(operand: Value, index: Index, axes: Sequence[int] | None = None) -> Index:
    """Of an operand whose axes become these `axes` of the result, by default the last ones."""
    kept = index[len(index) - len(operand.shape) :] if axes is None else [index[a] for a in axes]
    return tuple(0 if size == 1 else at for at, size in zip(kept, operand.shape))


def interleaved(index: Sequence[Any], others: dict[int, Any]) -> tuple[Any, ...]:
    """With the `others` put in at their axes."""
    rest = iter(index)
    axes = range(len(index) + len(others))
    return tuple(others[axis] if axis in others else next(rest) for axis in axes)


def _broadcast(value: Value, index: Index, *, broadcast_dimensions: Any, **_: Any) -> Source:
    return value.args[0], broadcast_index(value.args[0], index, broadcast_dimensions)


def _squeeze(value: Value, index: Index, **_: Any) -> Source:
    (operand,) = value.args
    long = [(at, size) for at, size in zip(index, value.shape) if size != 1]
    if [size for _, size in long] == [size for size in operand.shape if size != 1]:
        units = {axis: 0 for axis, size in enumerate(operand.shape) if size == 1}
        return operand, interleaved([at for at, _ in long], units)
    flat = np.ravel_multi_index(np.broadcast_arrays(*index), value.shape)
    return operand, _unflattened(flat, operand.shape)


def _reshape(value: Value, index: Index, *, dimensions: Any, **_: Any) -> Source | None:
    return _squeeze(value, index) if dimensions is None else None


def _transpose(value: Value, index: Index, *, permutation: Any, **_: Any) -> Source:
    return value.args[0], tuple(index[axis] for axis in np.argsort(permutation))


def _slice(value: Value, index: Index, *, start_indices: Any, strides: Any, **_: Any) -> Source:
    steps = strides or [1] * len(index)
    return value.args[0], tuple(map(_moved, index, start_indices, steps))


def _concatenate(value: Value, index: Index, *, dimension: int, **_: Any) -> Source | None:
    at, start = index[dimension], 0
    for piece in value.args:
        stop = start + piece.shape[dimension]
        if start <= np.min(at) and np.max(at) < stop:
            return piece, (*index[:dimension], _moved(at, -start), *index[dimension + 1 :])
        start = stop
    return None


def _stack(value: Value, index: Index, *, axis: int, **_: Any) -> Source | None:
    at = index[axis]
    return (value.args[at], (*index[:axis], *index[axis + 1 :])) if isinstance(at, int) else None


def _gather(
    value: Value, index: Index, *, dimension_numbers: Any, slice_sizes: Any, **_: Any
) -> Source | None:
    (operand, starts), numbers = value.args, dimension_numbers
    if not starts.is_data:
        return None
    batch = tuple(at for axis, at in enumerate(index) if axis not in numbers.offset_dims)
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    fixed = dict.fromkeys(numbers.collapsed_slice_dims, 0) | {axis: batch[b] for axis, b in pairs}
    found = list(interleaved([index[axis] for axis in numbers.offset_dims], fixed))
    for component, axis in enumerate(numbers.start_index_map):
        start = starts.array[(*batch, component)]
        low, high = int(start.min()), int(start.max())
        if low < 0 or high > operand.shape[axis] - slice_sizes[axis]:
            return None  # What happens there depends on the mode, and differs in the gradient.
        start = start.astype(position_type(operand.size), copy=False)
        found[axis] = found[axis] + (low if low == high else start)
    return operand, tuple(found)


def _moved(at: Any, start: int, step: int = 1) -> Any:
    return at if (start, step) == (0, 1) else int(start) + int(step) * at


def _unflattened(flat: Any, shape: tuple[int, ...]) -> Index:
    index = (flat,) if len(shape) == 1 else np.unravel_index(flat, shape)
    return tuple(
        0 if size == 1 else at if np.ndim(at) else int(at) for at, size in zip(index, shape)
    )


_RULES: dict[str, Callable[..., Source | None]] = {
    "broadcast_in_dim": _broadcast,
    "squeeze": _squeeze,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "stack": _stack,
    "gather": _gather,
}
