"""Which parameters each record reads.

A residual starts by slicing and indexing the parameters. Doing that part to their positions, for
all records at once, shows where the Jacobian can have entries.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.extend.core import jaxprs_in_params

from quincunx.dataflow import Replay, Step, Value, inline, steps_behind
from quincunx.errors import ModelError, user_location
from quincunx.least_squares.groups import Group
from quincunx.least_squares.indices import (
    by_axis,
    first_fault,
    has_known_index,
    has_own_fill,
    indexes_within,
    indices_of,
)
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.programs import computed
from quincunx.least_squares.unrolling import can_unroll, unrolled

_SELECTIONS = {"slice", "dynamic_slice", "gather", "squeeze", "reshape", "transpose", "rev"}
_SELECTIONS |= {"split", "unstack", "stage", "convert_element_type"}
_LARGEST_BLOCK = 16  # A record that picks so few numbers is taken to read them all.
_WORTH_UNROLLING = 1000  # Records.


class Reading:
    """A group's residual, as a function of a record's fields and of what it `reads`."""

    def __init__(self, group: Group, parameters: Parameters) -> None:
        self._group = group
        x = jax.ShapeDtypeStruct((parameters.size,), float)
        fields = [jax.ShapeDtypeStruct(c.shape[1:], c.dtype) for c in group.columns]
        closed = jax.make_jaxpr(lambda x, row: group.residual(parameters, x, row))(x, fields)
        self._x, *self.fields = (
            Value(aval, is_marked=at == 0) for at, aval in enumerate(closed.in_avals)
        )
        # Copied, since a covariance may be asked for after the user has changed the data.
        constants = [np.array(c) if _is_on_host(c) else c for c in closed.consts]
        (self.result,) = inline(closed.jaxpr, constants, [self._x, *self.fields], lambda _: None)
        self._steps = steps_behind([self.result])

        self._by_record, selected = set(self.fields), {self._x}
        used: list[Value] = []
        for step in self._steps:
            if not self._by_record.isdisjoint(step.args):
                self._by_record.update(step.results)
            if step.args and step.args[0] in selected and self._selects(step):
                selected.update(step.results)
            else:
                used += step.args
        self.reads = [x for x in dict.fromkeys([*used, self.result]) if x in selected and x.size]
        self.varies = not self._by_record.isdisjoint(self.reads)
        self.needs_reverse_mode = _has_reverse_rules(closed.jaxpr)
        self._is_unrolled = group.count >= _WORTH_UNROLLING and can_unroll(self.result, self.reads)

    def positions(self) -> list[tuple[int, np.ndarray]]:
        """The parts that `residual` takes: which read each is of, and where its elements are.

        Positions have a row for each record, or one row if all share it.
        """
        tables = [x.reshape(len(x), -1).astype(int) for x in self._for_all(self.reads)]
        return [
            (read, part)
            for read, table in enumerate(tables)
            for part in (table.T if self._is_unrolled else [table])
        ]

    def residual(self, fields: Sequence[Any], parts: Sequence[Array]) -> list[Array]:
        """Of one record, in one piece or else in single elements."""
        given = dict(zip(self.fields, fields))
        if self._is_unrolled:
            return [x[None] for x in unrolled(self.result, given, self.reads, parts)]
        given |= {read: part.reshape(read.shape) for read, part in zip(self.reads, parts)}
        return [Replay(given)(self.result)]

    def check_indices(self) -> None:
        """JAX clamps an index that is out of range, and would fit a wrong model without a word."""
        steps = [step for step in self._steps if has_known_index(step)]
        indices = iter(self._for_all([index for step in steps for index in indices_of(step)]))
        for step in steps:
            own = [next(indices) for _ in indices_of(step)]
            for index, length, is_outside in by_axis(step, own):
                if is_outside.any():
                    where = tuple(np.argwhere(is_outside)[0])
                    raise self._out_of_range(where[0], index[where], length)
        if nested := [step for step in self._steps if indexes_within(step)]:

            def of_record(fields: Sequence[Any]) -> Array:
                return first_fault(nested, Replay(dict(zip(self.fields, fields))))

            (faults,) = computed(lambda: self._group.each(of_record))
            if (rows := np.flatnonzero(faults[:, 1])).size:
                raise self._out_of_range(rows[0], *faults[rows[0]])

    def _out_of_range(self, row: int, index: int, length: int) -> ModelError:
        written = index - length * (index < 0)  # JAX has added it.
        return ModelError(
            f"{user_location()}: {self._group.describe(row)} takes index {written} along an axis "
            f"of length {length}. Indices start at 0, so subtract 1 from any that start at 1."
        )

    def _selects(self, step: Step) -> bool:
        source, result = step.args[0], step.results[0]
        if step.name not in _SELECTIONS or result.dtype != source.dtype:
            return False
        if step.name in ("gather", "dynamic_slice") and (
            any(index.is_marked for index in step.args[1:]) or has_own_fill(step)
        ):
            return False
        is_a_block = source in self._by_record and source.size <= _LARGEST_BLOCK
        return result.size == source.size or (result.size < source.size and not is_a_block)

    def _for_all(self, values: list[Value]) -> list[np.ndarray]:
        """Values that are made from the fields and from the parameters' positions."""
        everywhere = np.arange(self._x.size, dtype=float)

        def of_record(fields: Sequence[Any], some: list[Value]) -> list[Any]:
            return list(map(Replay({self._x: everywhere, **dict(zip(self.fields, fields))}), some))

        own = [x for x in values if x in self._by_record]
        shared = [x for x in values if x not in self._by_record]
        arrays = computed(
            lambda: (self._group.each(lambda row: of_record(row, own)), of_record((), shared))
        )
        found = dict(zip(own + shared, arrays))
        return [found[x] if x in self._by_record else found[x][None] for x in values]


def _is_on_host(constant: Any) -> bool:
    return hasattr(constant, "__array__") and not isinstance(constant, Array | Tracer)


def _has_reverse_rules(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "custom_vjp_call"
        or any(map(_has_reverse_rules, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
