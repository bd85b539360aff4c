"""Evaluating a graph in JAX for every state of the labels at once.

A value's *table* has an axis for each of its slots, then the value's own axes. Any axis along which
it is constant may have length 1, so `log(sigma[z])` takes K logarithms however long z is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.dataflow import ELEMENTWISE, Step, Value, steps_behind
from quincunx.density.enumeration.axes import MIXED, REDUCTIONS, followed
from quincunx.density.enumeration.guards import guarded, singular_inputs
from quincunx.numpy_rules import IN_NUMPY, in_numpy
from quincunx.probability.arrays import Shape

Function = Callable[..., Sequence[Array]]

_SMALL = 1024  # A constant of no more entries than this may be worked out in NumPy.
# Those that can run on shorter axes than they were traced with, given `_resized` parameters.
_RESIZABLE = REDUCTIONS | {
    *("broadcast_in_dim", "concatenate", "cumsum", "dot_general", "gather", "reshape", "rev"),
    *("slice", "squeeze", "stack", "transpose"),
}


@dataclass(frozen=True, eq=False)
class Split:
    """An input's slot that becomes several, since the operation combines some of its labels."""

    position: int  # Of the input.
    axis: int  # Of its table, after any earlier splits.
    count: int
    parts: NDArray[Any]  # For each element, the new slot that has its label.

    def apply(self, table: Array) -> Array:
        new = range(self.axis, self.axis + self.count)
        first, *rest = (lax.expand_dims(table, [x for x in new if x != kept]) for kept in new)
        for part, other in enumerate(rest, 1):
            first = jnp.where(self.parts == part, other, first)
        return first


class Route(NamedTuple):
    """A value's number of slots, and for each input of its operation where that one's slots go."""

    rank: int
    places: tuple[tuple[int, ...], ...]
    splits: tuple[Split, ...] = ()


def evaluate(
    wanted: Sequence[Value], given: Mapping[Value, Any], routes: Mapping[Value, Route]
) -> list[Any]:
    """The tables of some values, from those of others. A value without a route has no slots."""
    tables = dict(given)

    def read(value: Value) -> Any:
        if value in tables:
            return tables[value]
        is_number = value.is_data and not value.shape
        return np.asarray(value.constant, value.dtype) if is_number else value.constant

    steps = steps_behind(wanted, tables)
    needed = {*wanted, *(x for step in steps for x in step.args)}
    for step in steps:
        plain = Route(0, ((),) * len(step.args))
        results: dict[Route, Sequence[Array]] = {}
        for output, value in enumerate(step.results):
            if value in needed and 0 in value.shape:
                tables[value] = jnp.zeros(value.shape, value.dtype)
            elif value in needed:
                route = routes.get(value, plain)
                if route not in results:
                    results[route] = _run(step, route, list(map(read, step.args)))
                tables[value] = results[route][output]
    return list(map(read, wanted))


def stretched(table: Any, shape: Shape, axes: Sequence[int] | None = None) -> Any:
    """The table broadcast to `shape`, with its axes along `axes`: by default the first ones."""
    axes = range(np.ndim(table)) if axes is None else axes
    if np.shape(table) == shape:
        return table
    if isinstance(table, np.ndarray) and math.prod(shape) <= _SMALL:
        return IN_NUMPY["broadcast_in_dim"](table, shape=shape, broadcast_dimensions=axes)
    return lax.broadcast_in_dim(table, shape, axes)


def _run(step: Step, route: Route, tables: list[Any]) -> Sequence[Array]:
    for split in route.splits:
        tables[split.position] = split.apply(tables[split.position])
    risky = singular_inputs(step) if route.rank else []
    if step.name in ELEMENTWISE:
        return _run_elementwise(step, route, tables, risky)
    outer = route.rank + step.depth
    tables = [
        _in_slots(table, places, route.rank, len(value.shape))
        for table, places, value in zip(tables, route.places, step.args)
    ]
    if tables and _reads_one_value(step, np.shape(tables[0])[outer:]):
        ones = (1,) * (outer + len(step.args[1].shape) - 1)
        tables[1] = np.zeros((*ones, step.args[1].shape[-1]), step.args[1].dtype)
    shapes, changes = _resized(step, [np.shape(x)[outer:] for x in tables])
    leading = np.broadcast_shapes(*(np.shape(x)[:outer] for x in tables))
    tables = [
        stretched(x, (leading if position in risky else np.shape(x)[:outer]) + shape)
        for position, (x, shape) in enumerate(zip(tables, shapes))
    ]
    if step.name == "broadcast_in_dim" and changes:
        return [tables[0].reshape(leading + changes["shape"])]
    if step.name == "slice" and changes and max(shapes[0]) == 1:
        return tables
    return guarded(partial(_mapped, partial(step.bind, **changes), outer), tables, risky)


def _run_elementwise(
    step: Step, route: Route, tables: list[Any], risky: list[int]
) -> Sequence[Any]:
    """Work on the states alone, such as checking their range, is done here and now."""
    rank = len(step.results[0].shape)
    shapes = [_slot_shape(x, places, route.rank, rank) for x, places in zip(tables, route.places)]
    shape = np.broadcast_shapes(*shapes)
    is_concrete = [bool(route.rank) and isinstance(x, np.ndarray) for x in tables]
    if step.name == "select_n" and is_concrete[0] and tables[0].min() == tables[0].max():
        case = 1 + int(tables[0].min())
        return [_in_slots(tables[case], route.places[case], route.rank, rank)]
    takes_scalars = step.name not in ("select_n", "clamp")
    tables = [
        x
        if takes_scalars and not np.ndim(x) and position not in risky
        else _in_slots(x, places, route.rank, rank, shape)
        for position, (x, places) in enumerate(zip(tables, route.places))
    ]
    if all(is_concrete) and math.prod(shape) <= _SMALL and step.name in IN_NUMPY:
        return in_numpy(step.equation, tables)
    return guarded(step.bind, tables, risky)


def _slot_shape(table: Any, places: tuple[int, ...], slots: int, rank: int) -> Shape:
    sizes = dict(zip(places, np.shape(table)))
    own = np.shape(table)[len(places) :] or (1,) * rank
    return (*(sizes.get(place, 1) for place in range(slots)), *own)


def _in_slots(
    table: Any, places: tuple[int, ...], slots: int, rank: int, shape: Shape | None = None
) -> Any:
    """A table with its slots' axes at `places` among `slots` axes, and stretched to any `shape`."""
    shape = _slot_shape(table, places, slots, rank) if shape is None else shape
    own = range(len(places), np.ndim(table))
    if list(places) != sorted(places):
        table = table.transpose(*map(int, np.argsort(places)), *own)
    return stretched(table, shape, (*sorted(places), *range(slots, slots + len(own))))


def _mapped(function: Function, depth: int, *tables: Any) -> Sequence[Array]:
    """`function` over leading axes that broadcast."""
    if not depth:
        return function(*tables)
    inner = partial(_mapped, function, depth - 1)
    axes = [0 if np.shape(x)[0] > 1 else None for x in tables]
    tables = tuple(x.squeeze(0) if at is None else jnp.asarray(x) for x, at in zip(tables, axes))
    if 0 in axes:
        return jax.vmap(inner, axes)(*tables)
    return [lax.expand_dims(x, [0]) for x in inner(*tables)]


# Keeping constant axes short


def _reads_one_value(step: Step, shape: Shape) -> bool:
    """Whether this is a gather whose indices make no difference, from an array now of `shape`."""
    if step.name != "gather" or step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        return False
    return all(shape[axis] == 1 for axis in step.params["dimension_numbers"].start_index_map)


def _resized(step: Step, shapes: list[Shape]) -> tuple[list[Shape], dict[str, Any]]:
    """The least shapes at which an operation can take its inputs, and the parameters for those."""
    full = [x.shape[step.depth :] for x in step.args]
    name, params = step.name, step.params
    is_least = shapes == full and name != "broadcast_in_dim"
    if is_least or name not in _RESIZABLE or any(0 in shape for shape in full):
        return full, {}
    if name in ("rev", "slice"):
        return shapes, _short_slice(params, shapes[0]) if name == "slice" else {}
    depth, result = step.depth, step.results[0].shape
    if name == "reshape" and max(shapes[0]) == 1:
        return shapes, {"new_sizes": (1,) * len(result)}
    targets = [
        [followed(step, position, depth + axis) for axis in range(len(shape))]
        for position, shape in enumerate(shapes)
    ]
    sizes: dict[int, int] = {}
    for shape, axes in zip(shapes, targets):
        sizes |= {to: max(size, sizes.get(to, 1)) for size, to in zip(shape, axes) if to != MIXED}
    least = [tuple(map(sizes.get, axes, whole)) for axes, whole in zip(targets, full)]
    if name == "broadcast_in_dim":
        return least, {"shape": tuple(sizes.get(axis, 1) for axis in range(len(result)))}
    if name == "reshape":
        return least, {"new_sizes": tuple(map(sizes.get, range(len(result)), result))}
    if name == "gather":
        if _reads_one_value(step, shapes[0]):
            indexed = params["dimension_numbers"].start_index_map
            least[0] = tuple(1 if axis in indexed else size for axis, size in enumerate(least[0]))
        return least, {"slice_sizes": tuple(map(min, params["slice_sizes"], least[0]))}
    return least, {}


def _short_slice(params: dict[str, Any], shape: Shape) -> dict[str, Any]:
    return {
        name: tuple(bound if size > 1 else short for bound, size in zip(params[name], shape))
        for name, short in (("start_indices", 0), ("limit_indices", 1))
    }
