"""Which parameters each record reads.

A residual starts by slicing and indexing the parameters. Doing that part to their positions, for
all records at once, shows where the Jacobian can have entries.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import jaxprs_in_params

from quincunx.dataflow import Replay, Step, Value, inline, steps_behind
from quincunx.errors import ModelError
from quincunx.least_squares.groups import Group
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
        self._x, *self._fields = (
            Value(aval, is_marked=at == 0) for at, aval in enumerate(closed.in_avals)
        )
        # Copied, since a covariance may be asked for after the user has changed the data.
        constants = [np.array(c) if _is_on_host(c) else c for c in closed.consts]
        (self.result,) = inline(closed.jaxpr, constants, [self._x, *self._fields], lambda _: None)
        self._steps = steps_behind([self.result])

        self._by_record, selected = set(self._fields), {self._x}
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
        given = dict(zip(self._fields, fields))
        if self._is_unrolled:
            return [x[None] for x in unrolled(self.result, given, self.reads, parts)]
        given |= {read: part.reshape(read.shape) for read, part in zip(self.reads, parts)}
        return [Replay(given)(self.result)]

    def check_indices(self) -> None:
        """JAX clamps an index that is out of range, and would fit a wrong model without a word."""
        steps = [step for step in self._steps if _has_known_index(step)]
        indices = iter(self._for_all([index for step in steps for index in step.args[1:]]))
        for step in steps:
            for axis, index in _by_axis(step, [next(indices) for _ in step.args[1:]]):
                length = step.args[0].shape[axis]
                is_outside = (index < 0) | (index > length - step.params["slice_sizes"][axis])
                if is_outside.any():
                    where = tuple(np.argwhere(is_outside)[0])
                    written = index[where] - length * (index[where] < 0)  # JAX has added it.
                    raise ModelError(
                        f"{self._group.describe(where[0])} takes index {written} along an axis of "
                        f"length {length}. Indices start at 0, so subtract 1 from any that start "
                        "at 1."
                    )

    def _selects(self, step: Step) -> bool:
        source, result = step.args[0], step.results[0]
        if step.name not in _SELECTIONS or result.dtype != source.dtype:
            return False
        if step.name in ("gather", "dynamic_slice") and (
            any(index.is_marked for index in step.args[1:]) or _has_own_fill(step)
        ):
            return False
        is_a_block = source in self._by_record and source.size <= _LARGEST_BLOCK
        return result.size == source.size or (result.size < source.size and not is_a_block)

    def _for_all(self, values: list[Value]) -> list[np.ndarray]:
        """Values that are made from the fields and from the parameters' positions."""
        everywhere = np.arange(self._x.size, dtype=float)

        def of_record(fields: Sequence[Any], some: list[Value]) -> list[Any]:
            return list(map(Replay({self._x: everywhere, **dict(zip(self._fields, fields))}), some))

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


def _has_own_fill(step: Step) -> bool:
    fill = step.params.get("fill_value")
    return not (fill is None or np.isnan(fill))


def _has_known_index(step: Step) -> bool:
    """And the user has not said what to do beyond the end."""
    if step.name not in ("gather", "dynamic_slice") or any(x.is_marked for x in step.args[1:]):
        return False
    # `vmap` turns a plain index into a clipping gather too, but into one that keeps every axis.
    is_clipped = step.params.get("mode") == lax.GatherScatterMode.CLIP and bool(
        step.params["dimension_numbers"].collapsed_slice_dims
    )
    return not (is_clipped or _has_own_fill(step))


def _by_axis(step: Step, indices: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    if step.name == "dynamic_slice":
        return enumerate(indices)
    return zip(step.params["dimension_numbers"].start_index_map, np.moveaxis(indices[0], -1, 0))
