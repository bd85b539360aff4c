"""Convolutions and pooling, as reductions over windows that are fused like any other."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from quincunx.compiler.graph.nodes import Along, Node, Shape
from quincunx.compiler.graph.operations import (
    INDEX,
    apply,
    convert,
    gather,
    identity,
    reduce,
    write,
)
from quincunx.compiler.graph.views import broadcast, constant, iota, reshape, view
from quincunx.compiler.jaxpr.primitives import Rule, pad
from quincunx.compiler.jaxpr.types import Type


def _convolve(
    out: Type,
    signal: Node,
    kernel: Node,
    *,
    window_strides: Shape,
    padding: Any,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Node:
    """The domain has the result's axes, then the signal's features, then the window's axes."""
    (batch, feature, *spatial), kernel_axes, (out_batch, out_feature, *out_spatial) = (
        dimension_numbers
    )
    domain = (*out.shape, *(kernel.shape[axis] for axis in kernel_axes[1:]))
    summed = range(len(out.shape), len(domain))
    padded = _padded(signal, 0, spatial, padding, lhs_dilation)

    along = {batch: Along(out_batch), feature: Along(summed[0])}
    along |= {x: Along(y, 0, step) for x, y, step in zip(spatial, out_spatial, window_strides)}
    offsets = _offsets(domain, spatial, summed[1:], rhs_dilation)
    for axis, groups in (feature, feature_group_count), (batch, batch_group_count):
        if groups > 1:  # Each group of the result's features reads its own part of this axis.
            group = apply("div", iota(INDEX, domain, out_feature), domain[out_feature] // groups)
            offsets[axis] = apply("mul", group, signal.shape[axis] // groups)
    windows = gather(padded, domain, [along[axis] for axis in sorted(along)], offsets)
    places = dict(zip(kernel_axes, (out_feature, *summed)))
    weights = broadcast(kernel, domain, [places[axis] for axis in sorted(places)])
    return reduce("add", apply("mul", *(convert(x, out.dtype) for x in (windows, weights))), summed)


class _Pool:
    """Windows over every axis of `x`. The domain has their positions' axes, then their own."""

    def __init__(self, x: Node, positions: Shape, params: dict[str, Any]) -> None:
        self._axes, ones = range(x.ndim), (1,) * x.ndim
        self._padding, self._spacing = params["padding"], params.get("base_dilation", ones)
        self.domain = (*positions, *params["window_dimensions"])
        self.inner = range(x.ndim, 2 * x.ndim)
        self.along = [Along(axis, 0, step) for axis, step in enumerate(params["window_strides"])]
        dilations = params.get("window_dilation", ones)
        self.offsets = _offsets(self.domain, self._axes, self.inner, dilations)

    def padded(self, x: Node, combiner: str) -> Node:
        return _padded(x, identity(combiner, x.dtype), self._axes, self._padding, self._spacing)

    def read(self, x: Node, combiner: str) -> Node:
        return gather(self.padded(x, combiner), self.domain, self.along, self.offsets)

    def spread(self, x: Node) -> Node:
        return broadcast(x, self.domain, self._axes)

    def first_extreme(self, x: Node, select_prim: Any) -> Node:
        """True at one place in each window."""
        combiner = "max" if select_prim.name == "ge" else "min"
        windows, window = self.read(x, combiner), self.domain[x.ndim :]
        found = apply("eq", windows, self.spread(reduce(combiner, windows, self.inner)))
        count = math.prod(window)
        order = broadcast(reshape(iota(INDEX, (count,), 0), window), self.domain, self.inner)
        first = reduce("min", apply("select", found, order, count - 1), self.inner)
        return apply("eq", order, self.spread(first))


def _pool(combiner: str, out: Type, x: Node, **params: Any) -> Node:
    pool = _Pool(x, out.shape, params)
    return reduce(combiner, pool.read(x, combiner), pool.inner)


def _tangent_of_extremes(out: Type, tangent: Node, x: Node, **params: Any) -> Node:
    pool = _Pool(x, out.shape, params)
    chosen = pool.first_extreme(x, params["select_prim"])
    return reduce("add", apply("select", chosen, pool.read(tangent, "add"), 0.0), pool.inner)


def _cotangent_of_extremes(out: Type, cotangent: Node, x: Node, **params: Any) -> Node:
    pool = _Pool(x, cotangent.shape, params)
    chosen = pool.first_extreme(x, params["select_prim"])
    zeros = constant(0, out.dtype, pool.padded(x, "add").shape)
    total = write(zeros, pool.spread(cotangent), pool.along, pool.offsets, chosen, "add")
    inside = [Along(axis, before) for axis, (before, _) in enumerate(params["padding"])]
    return view(total, out.shape, inside)


def _padded(x: Node, fill: Any, axes: Sequence[int], padding: Any, dilations: Shape) -> Node:
    config, shape = [(0, 0, 0)] * x.ndim, list(x.shape)
    for axis, (before, after), dilation in zip(axes, padding, dilations):
        config[axis] = before, after, dilation - 1
        shape[axis] = before + max((shape[axis] - 1) * dilation + 1, 0) + after
    return pad(Type(x.dtype, tuple(shape)), x, constant(fill, x.dtype), padding_config=config)


def _offsets(
    domain: Shape, axes: Sequence[int], window_axes: Sequence[int], dilations: Shape
) -> dict[int, Node]:
    """From the start of a window to each of its elements, by the axis that is read."""
    return {
        axis: apply("mul", iota(INDEX, domain, window_axis), dilation)
        for axis, window_axis, dilation in zip(axes, window_axes, dilations)
    }


WINDOWS: dict[str, Rule] = {
    "conv_general_dilated": _convolve,
    "reduce_window_sum": partial(_pool, "add"),
    "reduce_window_max": partial(_pool, "max"),
    "reduce_window_min": partial(_pool, "min"),
    "select_and_gather_add": _tangent_of_extremes,
    "select_and_scatter_add": _cotangent_of_extremes,
}
