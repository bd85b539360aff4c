"""Which parameters each element of a result can depend on, for residuals of any form.

Every value in the program has a sparse table, with a row for each of its elements and a column for
each parameter. An operation that is not known here makes all its results depend on all it reads.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.dataflow import ELEMENTWISE, Step, Value, inline, steps_behind
from quincunx.numpy_rules import INDEX_OPERANDS, MOVES, apply_in_numpy, windows

Table = Any  # A sparse array of booleans, stored by rows.

_MOST_ENTRIES = 100_000_000
_REDUCTIONS = {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min"}


class _TooDenseError(Exception):
    pass


def row_dependence(function: Callable[[Any], Any], size: int, rows: int) -> Table | None:
    """A row for every `rows` elements of a function of one vector. None if most are dense."""
    closed = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((size,), float))
    x = Value(closed.in_avals[0], is_marked=True)
    (result,) = inline(closed.jaxpr, closed.consts, [x], _opened)
    steps = [step for step in steps_behind([result]) if any(x.is_marked for x in step.args)]
    last_uses = {value: step for step in steps for value in step.args}
    tables = {x: sparse.eye_array(size, dtype=bool, format="csr")}

    def table_of(value: Value) -> Table:
        return tables[value] if value in tables else _empty(value.size, size)

    try:
        for step in steps:
            if _has_slopes(step):
                tables.update(zip(step.results, _propagate(step, list(map(table_of, step.args)))))
            for value in step.args:
                if last_uses[value] is step:
                    tables.pop(value, None)
    except _TooDenseError:
        return None
    return _merged(table_of(result), np.arange(result.size) // rows, result.size // rows)


def _opened(step: Step) -> Sequence[Value] | None:
    """A function with its own derivative rule depends on no more than its body does."""
    if step.name != "custom_jvp_call":
        return None
    body = step.params["call_jaxpr"]
    return inline(body.jaxpr, body.consts, step.args, _opened)


def _has_slopes(step: Step) -> bool:
    return any(jnp.issubdtype(x.dtype, np.inexact) for x in step.results)


def _propagate(step: Step, tables: list[Table]) -> list[Table]:
    result = step.results[0]
    if step.name in ELEMENTWISE:
        parts = [_spread(t, x.shape, result.shape) for t, x in zip(tables, step.args) if t.nnz]
        return [sum(parts[1:], parts[0]) if parts else _empty(result.size, tables[0].shape[1])]
    if step.name in _REDUCTIONS:
        return [_reduced(tables[0], step.args[0].shape, step.params["axes"])]
    if step.name == "dot_general":
        return [_product(step, tables)]
    if step.name in MOVES:
        first = INDEX_OPERANDS.get(step.name, len(tables))
        if (indices := _known(step.args[first:])) is not None:
            return _moved(step, tables[:first], indices)
    if step.name.startswith("scatter") and (indices := _known(step.args[1:2])) is not None:
        return [tables[0] + _scattered(step, indices[0], tables[2])]
    together = sparse.vstack(tables, "csr")
    everything = _merged(together, np.zeros(together.shape[0], int), 1)
    return [_spread(everything, (), x.shape) for x in step.results]


def _known(values: Sequence[Value]) -> list[np.ndarray] | None:
    try:
        return [x.array for x in values] if all(x.is_data for x in values) else None
    except UnsupportedError:
        return None


def _moved(step: Step, tables: list[Table], indices: list[np.ndarray]) -> list[Table]:
    starts = np.cumsum([0, *(table.shape[0] for table in tables)])
    numbers = [at + _numbered(x.shape) for at, x in zip(starts, step.args[: len(tables)])]
    together = sparse.vstack(tables, "csr") if len(tables) > 1 else tables[0]
    return [_rows(together, x) for x in apply_in_numpy(step.equation, numbers + indices)]


def _scattered(step: Step, starts: np.ndarray, updates: Table) -> Table:
    base, _, values = step.args
    places = windows(base.shape, starts, values.shape, step.params["dimension_numbers"])
    targets = np.ravel_multi_index(np.broadcast_arrays(*places), base.shape, mode="clip")
    return _merged(updates, np.broadcast_to(targets, values.shape).ravel(), base.size)


def _product(step: Step, tables: list[Table]) -> Table:
    (contracted, batch), shape, parts = step.params["dimension_numbers"], step.results[0].shape, []
    first_free = len(batch[0])
    for table, x, summed, shared in zip(tables, step.args, contracted, batch):
        kept = [axis for axis in range(len(x.shape)) if axis not in summed]
        free = [axis for axis in kept if axis not in shared]
        numbers = _numbered([x.shape[axis] for axis in kept])
        numbers = numbers.transpose([kept.index(axis) for axis in (*shared, *free)])
        own = (*range(len(shared)), *range(first_free, first_free + len(free)))
        numbers = np.expand_dims(numbers, [axis for axis in range(len(shape)) if axis not in own])
        parts.append(_rows(_reduced(table, x.shape, summed), np.broadcast_to(numbers, shape)))
        first_free += len(free)
    return parts[0] + parts[1]


def _reduced(table: Table, shape: Sequence[int], axes: Sequence[int]) -> Table:
    targets = _numbered([1 if axis in axes else length for axis, length in enumerate(shape)])
    return _merged(table, np.broadcast_to(targets, shape).ravel(), targets.size)


def _spread(table: Table, shape: Sequence[int], wanted: Sequence[int]) -> Table:
    return table if shape == wanted else _rows(table, np.broadcast_to(_numbered(shape), wanted))


def _rows(table: Table, numbers: np.ndarray) -> Table:
    numbers = np.ravel(numbers)
    if np.diff(table.indptr)[numbers].sum() > _MOST_ENTRIES:
        raise _TooDenseError
    return table[numbers]


def _merged(table: Table, targets: np.ndarray, count: int) -> Table:
    """The union of the rows that go to each of `count` targets."""
    entries = (np.ones(len(targets), bool), (targets, np.arange(len(targets))))
    return sparse.csr_array(entries, shape=(count, len(targets))) @ table


def _empty(rows: int, columns: int) -> Table:
    return sparse.csr_array((rows, columns), dtype=bool)


def _numbered(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)
