"""Constructors of the nodes that compute.

Each works on the smallest shape that it can and broadcasts afterwards, so no node repeats work
along an axis, and none but a WRITE has an axis of length one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from quincunx.compiler.graph.nodes import Address, Along, DType, Node, Op, Shape, node
from quincunx.compiler.graph.rewrites import simplified
from quincunx.compiler.graph.views import (
    broadcast,
    constant,
    empty,
    iota,
    keep_axes,
    long_axes,
    pick,
    transposed,
    view,
)

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int64)

_SHORT_AXIS = 8
_LONG_AXIS = 32
_MOST_TURNED = 2**14  # Rows. A result has to be turned back, which is only cheap within the cache.

_PREDICATES = {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to", "is_finite"}


def apply(name: str, *operands: Node | float, dtype: DTypeLike | None = None) -> Node:
    """An elementwise function. Operands broadcast, and numbers take the last array's type."""
    arrays = [x for x in operands if isinstance(x, Node)]
    shape = np.broadcast_shapes(*{x.shape for x in arrays})
    given = arrays[-1].dtype
    result = np.dtype(dtype) if dtype is not None else BOOL if name in _PREDICATES else given
    if 0 in shape:
        return empty(result, shape)
    args = [broadcast(x if isinstance(x, Node) else constant(x, given), shape) for x in operands]
    axes = _varying_axes(args)
    if len(axes) < len(shape):
        args = [keep_axes(x, axes) for x in args]
    core = node(Op.MAP, args, result, args[0].shape, name)
    return broadcast(simplified(core), shape, axes)


def convert(operand: Node, dtype: DTypeLike) -> Node:
    return operand if operand.dtype == dtype else apply("convert", operand, dtype=dtype)


def identity(combiner: str, dtype: DType) -> Any:
    """The value that leaves others as they are under `combiner`."""
    if combiner == "add" and dtype.kind == "f":
        return -0.0
    if combiner in ("add", "or", "xor", "mul"):
        return int(combiner == "mul")
    if combiner == "and":
        return ~dtype.type(0)
    if dtype.kind == "b":
        return combiner == "min"
    if dtype.kind == "f":
        return math.inf if combiner == "min" else -math.inf
    return np.iinfo(dtype).max if combiner == "min" else np.iinfo(dtype).min


def reduce(combiner: str, operand: Node, axes: Sequence[int]) -> Node:
    kept = [axis for axis in range(operand.ndim) if axis not in axes]
    shape = tuple(operand.shape[axis] for axis in kept)
    if operand.size == 0:
        nothing = 0 if combiner == "add" else identity(combiner, operand.dtype)
        return constant(nothing, operand.dtype, shape)
    # Repeats make no difference to some combiners, and multiply a sum.
    counts_repeats = combiner in ("mul", "xor")
    visited = [
        axis
        for axis, size in enumerate(operand.shape)
        if operand.varies_along(axis) or (counts_repeats and size > 1 and axis in axes)
    ]
    core = keep_axes(operand, visited)
    if reduced := tuple(position for position, axis in enumerate(visited) if axis in axes):
        left = tuple(size for position, size in enumerate(core.shape) if position not in reduced)
        core = node(Op.REDUCE, (core,), core.dtype, left, (combiner, reduced))
    if combiner == "add" and core.dtype != BOOL:
        repeats = math.prod(operand.shape[axis] for axis in axes if axis not in visited)
        core = apply("mul", core, convert(constant(repeats, INDEX), core.dtype))
    return broadcast(core, shape, [kept.index(axis) for axis in visited if axis in kept])


def is_narrow_table(shape: Shape) -> bool:
    """Whether vectors will run down this matrix's columns, so that it is best stored by them."""
    return len(shape) == 2 and 1 < shape[1] <= _SHORT_AXIS and _LONG_AXIS <= shape[0] < _MOST_TURNED


def is_short(array: Node, axis: int) -> bool:
    """Whether visiting all of an axis costs less than a loop or an index to a part of it."""
    return array.shape[axis] <= _SHORT_AXIS


def accumulate(combiner: str, operand: Node, axis: int, reverse: bool) -> Node:
    """Running totals along a short axis, in order, and with no loop to keep them from fusing."""
    size, others = operand.shape[axis], [x for x in range(operand.ndim) if x != axis]
    positions, totals = iota(INDEX, operand.shape, axis), operand
    for count, at in enumerate(range(size)[:: -1 if reverse else 1]):
        term = broadcast(pick(operand, axis, at), operand.shape, others)
        is_reached = apply("le" if reverse else "ge", positions, at)
        totals = (
            apply("select", is_reached, apply(combiner, totals, term), totals) if count else term
        )
    return totals


def recurrence(start: Node, shifts: Node, factors: Node, terms: Node) -> Node:
    """The vector x with x[0] = start and x[t + 1] = factors[t] * (x[t] + shifts[t]) + terms[t]."""
    starts = broadcast(start, terms.shape)
    return node(Op.RECURRENCE, (starts, shifts, factors, terms), terms.dtype, terms.shape)


def gather(source: Node, shape: Shape, along: Sequence[Along], indices: dict[int, Node]) -> Node:
    """Reads at `along`, moved on some axes by `indices`, which must keep it within bounds."""
    if source.size == 0 or 0 in shape:
        return constant(0, source.dtype, shape)
    indices = {axis: index for axis, index in indices.items() if source.varies_along(axis)}
    along, indices = _without_constants(along, indices, shape)
    if not indices:
        return view(source, shape, along)
    if source.applies("select") and source.size > max(
        math.prod(shape), *(x.root.size for x in source.args)
    ):
        # `vmap` of a branch masks a copy for each row of any array that the branch reads.
        return apply("select", *(gather(x, shape, along, indices) for x in source.args))
    if (chosen := _chosen_in_rows(source, shape, along, indices)) is not None:
        return chosen
    axes = sorted({*_varying_axes(list(indices.values())), *_moving_axes(along, shape)})
    args = [keep_axes(index, axes) for index in indices.values()]
    address = Address(_renumbered(along, axes), tuple(indices))
    return broadcast(
        node(Op.GATHER, (source, *args), source.dtype, args[0].shape, address), shape, axes
    )


def write(
    base: Node,
    values: Node,
    along: Sequence[Along],
    indices: dict[int, Node] | None = None,
    mask: Node | None = None,
    combiner: str | None = None,
) -> Node:
    """`base` with values put where `gather` would read them, if `mask`, or combined with those."""
    if values.size == 0 or base.size == 0:
        return base
    along, indices = _without_constants(along, indices or {}, values.shape)
    mask = broadcast(constant(True, BOOL) if mask is None else mask, values.shape)
    whole = values.shape == base.shape and along == list(map(Along, range(base.ndim)))
    if whole and not indices and mask.value and combiner is None:
        return values
    axes = long_axes(values.shape)
    args = [keep_axes(x, axes) for x in (values, mask, *indices.values())]
    detail = (Address(_renumbered(along, axes), tuple(indices)), combiner)
    return node(Op.WRITE, (base, *args), base.dtype, base.shape, detail)


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    if is_narrow_table(tuple(shape)):
        return transposed(concatenate([*map(transposed, pieces)], 1 - axis))
    result, start = empty(pieces[0].dtype, tuple(shape)), 0
    for piece in pieces:
        along = [Along(other, start if other == axis else 0) for other in range(piece.ndim)]
        result = write(result, piece, along)
        start += piece.shape[axis]
    return result


def _chosen_in_rows(
    source: Node, shape: Shape, along: Sequence[Along], indices: dict[int, Node]
) -> Node | None:
    """One element from each short row of a computed table, which then need not be stored."""
    (axis, index), *others = indices.items()
    is_computed = source.root.op is Op.MAP and source.level >= index.level
    is_once_a_row = source.size == math.prod(shape) * source.shape[axis] >= _LONG_AXIS
    if others or along[axis] != Along(None) or source.dtype.kind != "f":
        return None
    if not (is_computed and is_once_a_row and is_short(source, axis)):
        return None
    last, domain = len(shape), (*shape, source.shape[axis])
    rows = view(source, domain, [*along[:axis], Along(last), *along[axis + 1 :]])
    is_chosen = apply("eq", broadcast(index, domain, range(last)), iota(INDEX, domain, last))
    return reduce("add", apply("select", is_chosen, rows, -0.0), [last])


def _varying_axes(operands: Sequence[Node]) -> list[int]:
    shape = operands[0].shape
    return sorted({axis for x in operands for axis in _moving_axes(x.along, shape)})


def _moving_axes(along: Sequence[Along], shape: Shape) -> list[int]:
    return [x.axis for x in along if x.axis is not None and shape[x.axis] > 1]


def _renumbered(along: Sequence[Along], axes: list[int]) -> tuple[Along, ...]:
    return tuple(
        x._replace(axis=axes.index(x.axis)) if x.axis in axes else Along(None, x.start)
        for x in along
    )


def _without_constants(
    along: Sequence[Along], indices: dict[int, Node], shape: Shape
) -> tuple[list[Along], dict[int, Node]]:
    """Moves the indices that are known into `along`, and broadcasts the rest to `shape`."""
    moved, unknown = list(along), {}
    for axis, index in indices.items():
        index, start = broadcast(index, shape), moved[axis].start
        if index.value is not None:
            moved[axis] = moved[axis]._replace(start=start + int(index.value))
        elif index.root.op is Op.IOTA and moved[axis].axis is None:
            (counting,) = index.along
            moved[axis] = counting._replace(start=start + counting.start)
        else:
            unknown[axis] = index
    return moved, unknown
