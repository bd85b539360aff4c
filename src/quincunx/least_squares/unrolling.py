"""A residual on short vectors, rewritten on their elements.

Across records, each element is then a long vector, so the whole residual fuses into one pass.
Left as they are, the short vectors would be stacked in memory and taken apart again.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.dataflow import ELEMENTWISE, Step, Value, steps_behind
from quincunx.numpy_rules import INDEX_OPERANDS, MOVES, apply_in_numpy

_LONGEST = 100
_MOST_OPERATIONS = 600  # Compiling takes about a millisecond for each.


def can_unroll(result: Value, reads: Sequence[Value]) -> bool:
    steps = steps_behind([result], reads)
    sizes = [max(x.size for x in (*step.args, *step.results)) for step in steps]
    operations = sum(size for size, step in zip(sizes, steps) if not _is_move(step))
    are_numbers = all(isinstance(x.dtype, np.dtype) and x.size for s in steps for x in s.results)
    return are_numbers and max(sizes, default=0) <= _LONGEST and operations <= _MOST_OPERATIONS


def unrolled(
    result: Value, given: Mapping[Value, Any], reads: Sequence[Value], scalars: Sequence[Array]
) -> list[Array]:
    """The elements of `result`, from `given` arrays and from the elements of `reads` in turn."""
    elements, each = _Elements(), iter(scalars)
    numbers = {x: elements.added(list(islice(each, x.size)), x.shape) for x in reads}
    for step in steps_behind([result], reads):
        for x in (x for x in step.args if x not in numbers):
            numbers[x] = elements.split(given[x] if x in given else np.asarray(x.constant, x.dtype))
        numbers.update(zip(step.results, elements.apply(step, [numbers[x] for x in step.args])))
    return [elements.joined(at) for at in numbers[result]]


class _Elements:
    """Traced scalars. An array is a NumPy array of their numbers."""

    def __init__(self) -> None:
        self._scalars: list[Any] = []

    def split(self, array: Any) -> np.ndarray:
        if np.ndim(array) == 0:
            return self.added([array], ())
        return np.array([self.split(row) for row in array], int).reshape(array.shape)

    def joined(self, numbers: np.ndarray) -> Array:
        if numbers.ndim == 0:
            return jnp.asarray(self._scalars[numbers])
        return jnp.stack([self._scalars[at] for at in numbers.flat]).reshape(numbers.shape)

    def apply(self, step: Step, args: list[np.ndarray]) -> list[np.ndarray]:
        if _is_move(step):
            first = INDEX_OPERANDS.get(step.name, len(args))
            return apply_in_numpy(
                step.equation, args[:first] + [x.array for x in step.args[first:]]
            )
        shape = step.results[0].shape
        if step.name in ELEMENTWISE:
            operands = ([self._scalars[at] for at in row] for row in np.broadcast(*args))
            return [self.added([step.bind(*row)[0] for row in operands], shape)]
        if step.name == "reduce_sum":
            return [self._sums(args[0], step.params["axes"], shape)]
        if step.name == "dot_general" and not step.params["dimension_numbers"][1][0]:
            (left, right), _ = step.params["dimension_numbers"]
            rows, columns = _rows(args[0], left), _rows(args[1], right)
            return [self.added([self._inner(a, b) for a in rows for b in columns], shape)]
        return list(map(self.split, step.bind(*map(self.joined, args))))

    def _sums(self, numbers: np.ndarray, axes: Sequence[int], shape: Any) -> np.ndarray:
        terms = ([self._scalars[at] for at in row] for row in _rows(numbers, axes))
        return self.added([reduce(lax.add, row) for row in terms], shape)

    def _inner(self, left: np.ndarray, right: np.ndarray) -> Any:
        return reduce(
            lax.add, (lax.mul(self._scalars[a], self._scalars[b]) for a, b in zip(left, right))
        )

    def added(self, scalars: list[Any], shape: tuple[int, ...]) -> np.ndarray:
        self._scalars += scalars
        return np.arange(len(self._scalars) - len(scalars), len(self._scalars)).reshape(shape)


def _is_move(step: Step) -> bool:
    indices = step.args[INDEX_OPERANDS.get(step.name, len(step.args)) :]
    return step.name in MOVES and all(index.is_data for index in indices)


def _rows(numbers: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """With these axes along each row."""
    length = int(np.prod([numbers.shape[axis] for axis in axes]))
    return np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(-1, length)
