"""Finding where a primitive moves elements, unless an indexing mode would decide that."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quincunx import numpy_rules
from quincunx.numpy_rules import IN_NUMPY, windows
from quincunx.probability.arrays import Shape


class OutOfRange(Exception):
    """An index is out of range, where what happens depends on the indexing mode."""


def window(shape: Shape, sizes: Shape, starts: Sequence[Any]) -> Any:
    """The flat positions of a block, which is shifted to fit."""
    axes = [np.clip(x, 0, n - size) + np.arange(size) for x, n, size in zip(starts, shape, sizes)]
    return np.ravel_multi_index(np.ix_(*axes), shape) if shape else np.asarray(0)


def written_positions(
    name: str, shape: Shape, update: Shape, indices: Sequence[Any], params: Any
) -> Any:
    """The flat position in an array of `shape` to which each element of an update goes."""
    if name == "dynamic_update_slice":
        return window(shape, update, indices)
    return _reached(shape, indices[0], update, params["dimension_numbers"])


def _reached(shape: Shape, starts: Any, visited: Shape, numbers: Any) -> Any:
    """The flat position of each element that a gather reads or a scatter writes."""
    places = windows(shape, starts, visited, numbers)
    try:
        return np.broadcast_to(np.ravel_multi_index(places, shape), visited)
    except ValueError:
        raise OutOfRange from None


def _gather(x: Any, starts: Any, *, dimension_numbers: Any, result: Shape, **_: Any) -> Any:
    return x.take(_reached(x.shape, starts, result, dimension_numbers))


def _scatter(x: Any, starts: Any, update: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    positions = _reached(x.shape, starts, update.shape, dimension_numbers)
    if np.unique(positions).size < positions.size:
        raise OutOfRange  # Which write lasts is not defined.
    result = x.flatten()
    result[positions] = update
    return result.reshape(x.shape)


MOVES: dict[str, Callable[..., Any]] = {
    **numpy_rules.MOVES,
    "gather": _gather,
    "scatter": _scatter,
    "select_n": IN_NUMPY["select_n"],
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
