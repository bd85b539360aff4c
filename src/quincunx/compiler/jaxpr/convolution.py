"""Convolutions, as a sum over windows that is fused like any other."""

from typing import Any

from quincunx.compiler.graph.nodes import Along, Node, Shape
from quincunx.compiler.graph.operations import INDEX, apply, convert, gather, reduce
from quincunx.compiler.graph.views import broadcast, constant, iota
from quincunx.compiler.jaxpr.primitives import pad
from quincunx.compiler.jaxpr.types import Type, UnsupportedError


def convolve(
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
    if feature_group_count != 1 or batch_group_count != 1:
        raise UnsupportedError("with groups")
    (batch, feature, *spatial), kernel_axes, (out_batch, out_feature, *out_spatial) = (
        dimension_numbers
    )
    domain = (*out.shape, *(kernel.shape[axis] for axis in kernel_axes[1:]))
    summed = range(len(out.shape), len(domain))

    config, shape = [(0, 0, 0)] * signal.ndim, list(signal.shape)
    for axis, (before, after), dilation in zip(spatial, padding, lhs_dilation):
        config[axis] = before, after, dilation - 1
        shape[axis] = before + max((shape[axis] - 1) * dilation + 1, 0) + after
    zero = constant(0, signal.dtype)
    padded = pad(Type(signal.dtype, tuple(shape)), signal, zero, padding_config=config)

    along = {batch: Along(out_batch), feature: Along(summed[0])}
    along |= {x: Along(y, 0, step) for x, y, step in zip(spatial, out_spatial, window_strides)}
    offsets = {
        axis: apply("mul", iota(INDEX, domain, window_axis), dilation)
        for axis, window_axis, dilation in zip(spatial, summed[1:], rhs_dilation)
    }
    windows = gather(padded, domain, [along[axis] for axis in sorted(along)], offsets)
    places = dict(zip(kernel_axes, (out_feature, *summed)))
    weights = broadcast(kernel, domain, [places[axis] for axis in sorted(places)])
    return reduce("add", apply("mul", *(convert(x, out.dtype) for x in (windows, weights))), summed)
