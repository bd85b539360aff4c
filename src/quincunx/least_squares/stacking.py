"""Telling a record that holds arrays from a stack of records that hold their rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from quincunx.dataflow import steps_behind
from quincunx.errors import ModelError, user_location
from quincunx.least_squares.groups import Group
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.programs import Compiler
from quincunx.least_squares.reads import Reading

_SCALARS = (int, float, bool, "int", "float", "bool")


def may_be_stacked(group: Group) -> bool:
    """A quick test, which a list of many records fails unless their annotations say otherwise."""
    has_arrays = any(column.ndim > 1 for column in group.columns)
    return has_arrays and (group.count == 1 or bool(_overfull_fields(group)))


def as_stacked(group: Group, row: int, parameters: Parameters, is_alone: bool) -> Any:
    """One of the group's records with a row in every field for each that it stacks, or None."""
    record = jax.tree.map(lambda column: column[row], group.stacked)
    lengths = _overfull_fields(group)
    if len(set(lengths.values())) > 1:
        evidence = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ModelError(
            f"{user_location()}: {group.place(row)} stacks records of {type(record).__name__}, but "
            f"{evidence}. Give every field one row for each record."
        )
    if lengths:
        return _broadcast(record, *set(lengths.values()))
    shapes = {leaf.shape[:1] for leaf in jax.tree.leaves(record)} - {()}
    if len(shapes) > 1:
        return None
    ((count,),) = shapes
    stack = replace(group, stacked=_broadcast(record, count), places=np.zeros(count, int))
    return stack.stacked if count == 0 or _is_meant(stack, group, parameters, is_alone) else None


def traces(group: Group, parameters: Parameters) -> Reading | None:
    try:
        return Reading(group, parameters)
    except Exception:  # The other way to read the records is tried next, and raises what it must.
        return None


def _is_meant(stack: Group, single: Group, parameters: Parameters, is_alone: bool) -> bool:
    """With no annotation to go by, the residual itself may show which is meant."""
    if (reading := traces(stack, parameters)) is None:
        return False
    if (as_one := traces(single, parameters)) is None:
        return True
    if reading.varies and any(x.dtype.kind in "iu" and x.ndim > 1 for x in single.columns):
        return True  # It has arrays of indices.
    if is_alone:
        return as_one.result.size == stack.count * reading.result.size
    values = [x for step in steps_behind([reading.result], reading.reads) for x in step.results]
    if any(stack.count in x.shape for x in (*reading.reads, *values)):
        return False  # Its arrays pair with a vector, as the mean of a prior does.
    if _agree(stack, single, parameters):
        return True
    raise ModelError(
        f"{user_location()}: {single.place(0)} may be one {type(single.stacked).__name__} or a "
        f"stack of {stack.count}, and their residuals differ. For a stack, annotate a field as "
        "float or int. For one record, put its method `record.residual` in the list."
    )


def _agree(stack: Group, single: Group, parameters: Parameters) -> bool:
    def both(x: Any) -> list[Any]:
        return [group.residuals(parameters, x).ravel() for group in (stack, single)]

    x = np.random.default_rng(0).uniform(0.1, 0.9, parameters.size)
    first, second = Compiler("auto").compile(both, x)(x)
    return first.shape == second.shape and np.allclose(first, second, equal_nan=True)


def _overfull_fields(group: Group) -> dict[str, int]:
    """The lengths of the arrays that are where the class promises a number."""
    kind, lengths = type(group.stacked), {}
    for owner in (*kind.__mro__, kind.__init__):
        for name, annotation in getattr(owner, "__annotations__", {}).items():
            shape: Any = getattr(getattr(group.stacked, name, None), "shape", ())
            if annotation in _SCALARS and len(shape) > 1:
                lengths[name] = shape[1]
    return lengths


def _broadcast(record: Any, count: int) -> Any:
    """A field that has no row for each record is shared by all."""
    return jax.tree.map(
        lambda x: x if x.shape[:1] == (count,) else np.broadcast_to(x, (count, *x.shape)), record
    )
