"""Constructors of the nodes that compute nothing: leaves, and other ways to look at an array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from quincunx.compiler.graph.nodes import Along, DType, Node, Op, Shape, node


def constant(value: Any, dtype: DTypeLike, shape: Shape = ()) -> Node:
    scalar = np.dtype(dtype).type(value)
    return view(node(Op.CONSTANT, (), scalar.dtype, (), scalar.tobytes()), shape, ())


def empty(dtype: DType, shape: Shape) -> Node:
    return node(Op.EMPTY, (), dtype, shape)


def parameter(level: int, position: int, dtype: DType, shape: Shape) -> Node:
    if 0 in shape:
        return empty(dtype, shape)
    return node(Op.PARAMETER, (), dtype, shape, (level, position))


def anchor(level: int) -> Node:
    return node(Op.ANCHOR, (), np.dtype(bool), (), (level,))


def iota(dtype: DTypeLike, shape: Shape, axis: int) -> Node:
    if shape[axis] <= 1:
        return constant(0, dtype, shape)
    return view(node(Op.IOTA, (), np.dtype(dtype), (shape[axis],)), shape, [Along(axis)])


def compose(outer: Sequence[Along], inner: Sequence[Along]) -> list[Along]:
    """The positions in a view's source, given the view's `inner` ones and positions in the view."""
    return [
        along
        if along.axis is None
        else Along(
            outer[along.axis].axis,
            along.start + along.step * outer[along.axis].start,
            along.step * outer[along.axis].step,
        )
        for along in inner
    ]


def view(source: Node, shape: Shape, along: Sequence[Along]) -> Node:
    if 0 in shape or source.op is Op.EMPTY:
        return empty(source.dtype, shape)
    root = source.root
    moves = tuple(
        Along(None, x.start) if x.axis is None or shape[x.axis] == 1 else x
        for x in compose(along, source.along)
    )
    unmoved = (Along(axis) if size > 1 else Along(None) for axis, size in enumerate(shape))
    if shape == root.shape and moves == tuple(unmoved):
        return root
    return node(Op.VIEW, (root,), root.dtype, shape, moves)


def broadcast(source: Node, shape: Shape, axes: Sequence[int] | None = None) -> Node:
    """Lays the source's axes along `axes` of `shape`: by default the last ones."""
    if axes is None:
        if source.shape == shape:
            return source
        axes = range(len(shape) - source.ndim, len(shape))
    along = [Along(None if size == 1 else axis) for axis, size in zip(axes, source.shape)]
    return view(source, shape, along)


def keep_axes(source: Node, axes: Sequence[int]) -> Node:
    """The given axes in the given order, at the first position of all the others."""
    along = [Along(axes.index(axis) if axis in axes else None) for axis in range(source.ndim)]
    return view(source, tuple(source.shape[axis] for axis in axes), along)


def transposed(matrix: Node) -> Node:
    return keep_axes(matrix, (1, 0))


def narrow(source: Node, axis: int, start: int, size: int) -> Node:
    along = [Along(other, start if other == axis else 0) for other in range(source.ndim)]
    return view(source, (*source.shape[:axis], size, *source.shape[axis + 1 :]), along)


def flip(source: Node, axes: Sequence[int]) -> Node:
    along = [Along(a, n - 1, -1) if a in axes else Along(a) for a, n in enumerate(source.shape)]
    return view(source, source.shape, along)


def pick(source: Node, axis: int, position: int) -> Node:
    """`source` at one position of an axis, without that axis."""
    others = [other for other in range(source.ndim) if other != axis]
    return keep_axes(narrow(source, axis, position, 1), others)


def reshape(source: Node, shape: Shape) -> Node:
    if math.prod(shape) == 0:
        return empty(source.dtype, shape)
    if not any(map(source.varies_along, range(source.ndim))):
        return broadcast(keep_axes(source, ()), shape)
    core = keep_axes(source, long_axes(source.shape))
    if core.op is Op.RESHAPE:
        core = core.args[0]
    if core.shape != (wanted := squeezed(shape)):
        core = node(Op.RESHAPE, (core,), core.dtype, wanted)
    return broadcast(core, shape, long_axes(shape))


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in long_axes(shape))
