"""Telling a record that holds arrays from a stack of records that hold their rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer

from quincunx.dataflow import Value, steps_behind
from quincunx.errors import ModelError, user_location
from quincunx.least_squares.groups import Group
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.programs import Compiler
from quincunx.least_squares.reads import Reading

MOST_STACKS = 100  # A class with more in the list has single records, unless annotations object.
_LONGEST_MEASUREMENT = 7  # As of a pose. A longer array is more likely a column of data.
_SCALARS = (int, float, bool, "int", "float", "bool")


class Setting(NamedTuple):
    """How the user gave the records of a class."""

    is_listed: bool
    records: int
    has_loss: bool


def stack_length(group: Group, parameters: Parameters, setting: Setting) -> int | None:
    """How many records each of the group's stands for, or None if they are single."""
    lengths = _overfull_fields(group)
    if len(set(lengths.values())) > 1:
        evidence = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ModelError(
            f"{user_location()}: {group.place(0)} stacks records of "
            f"{type(group.stacked).__name__}, but {evidence}. Give every field one row for each "
            "record."
        )
    if lengths:
        return next(iter(lengths.values()))
    leading = {column.shape[1] for column in group.columns if column.ndim > 1}
    if len(leading) != 1 or setting.records > MOST_STACKS:
        return None
    (length,) = leading
    return length if length == 0 or _are_stacks(group, length, parameters, setting) else None


def joined(stacks: Any, length: int) -> Any:
    """Stacks end to end. A field that has no row for each record is shared by its stack."""

    def rows(column: Any) -> Any:
        if column.shape[1:2] == (length,):
            return column.reshape(len(column) * length, *column.shape[2:])
        if len(column) == 1 and isinstance(column, np.ndarray):
            return np.broadcast_to(column, (length, *column.shape[1:]))
        return column.repeat(length, axis=0)

    return jax.tree.map(rows, stacks)


def traces(group: Group, parameters: Parameters) -> Reading | None:
    try:
        return Reading(group, parameters)
    except Exception:  # The other way to read the records is tried next, and raises what it must.
        return None


def _are_stacks(group: Group, length: int, parameters: Parameters, setting: Setting) -> bool:
    """With no annotation to go by, the residual of the first may show which is meant."""
    first = jax.tree.map(_first_row, group.stacked)
    single = replace(group, stacked=first, places=np.zeros(1, int))
    stack = replace(group, stacked=joined(first, length), places=np.zeros(length, int))
    if (as_many := traces(stack, parameters)) is None:
        return False
    if (as_one := traces(single, parameters)) is None:
        return True
    if _holds_vectors(single, length, as_one, as_many):
        return False

    arrays = [column for column in single.columns if column.ndim > 1]
    if as_one.result.size == length * as_many.result.size:
        has_indices = as_many.varies and any(column.dtype.kind in "iu" for column in arrays)
        if not setting.is_listed or (setting.records == 1 and has_indices):
            return True
        is_moot = _agree(stack, single, parameters)
        if is_moot and group.count > 1 and length <= _LONGEST_MEASUREMENT:
            return False
        if is_moot and not (group.count > 1 and setting.has_loss):
            return True
    elif setting.records > 1 and len(arrays) < len(single.columns):
        return False  # Each sums its arrays up, and has numbers of its own besides.
    raise ModelError(
        f"{user_location()}: {group.place(0)} may be one {type(group.stacked).__name__} or a "
        f"stack of {length}, and their costs differ. For a stack, annotate a field as float or "
        "int. For single records, put qx.pack([record, ...]) in their place."
    )


def _holds_vectors(single: Group, length: int, as_one: Reading, as_many: Reading) -> bool:
    """Whether every array pairs with a vector in the residual, as the mean of a prior does."""
    arrays = [(x, at) for x, at in zip(single.columns, as_many.fields) if x.ndim > 1]
    if not all(_meets_axis(field, length, as_many.result) for _, field in arrays):
        return False
    whole, row = as_one.result.size, as_many.result.size
    if whole == length * row and row > 1:
        return False  # A square table of vectors does too.
    return whole == row > 1 or any(column.ndim == 2 for column, _ in arrays)


def _meets_axis(field: Value, length: int, result: Value) -> bool:
    """A field that is not used at all raises no objection."""
    reached = {field}
    for step in steps_behind([result]):
        if not reached.isdisjoint(step.args):
            if any(length in value.shape for value in (*step.args, *step.results)):
                return True
            reached.update(step.results)
    return len(reached) == 1


def _first_row(column: Any) -> np.ndarray:
    """Or a stand-in for it, if a model computes the field."""
    if isinstance(column, Tracer):
        return _arbitrary((1, *column.shape[1:])).astype(column.dtype)
    return np.asarray(column)[:1]


def _arbitrary(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 0.9, shape)


def _agree(stack: Group, single: Group, parameters: Parameters) -> bool:
    def both(x: Any) -> list[Any]:
        return [group.residuals(parameters, x).ravel() for group in (stack, single)]

    x = _arbitrary((parameters.size,))
    first, second = Compiler("auto").compile(both, x)(x)
    return np.allclose(first, second, equal_nan=True)


def _overfull_fields(group: Group) -> dict[str, int]:
    """The lengths of the arrays that are where the class promises a number."""
    kind, lengths = type(group.stacked), {}
    for owner in (*kind.__mro__, kind.__init__):
        for name, annotation in getattr(owner, "__annotations__", {}).items():
            shape: Any = getattr(getattr(group.stacked, name, None), "shape", ())
            if annotation in _SCALARS and len(shape) > 1:
                lengths[name] = shape[1]
    return lengths
