"""Functions of exponentials, in forms that let a value and its gradient share them."""

import math
from collections.abc import Sequence

from quincunx.compiler.graph.nodes import Node, Op
from quincunx.compiler.graph.operations import apply, reduce
from quincunx.compiler.graph.views import broadcast


def logistic(x: Node) -> Node:
    """Shares its exp and its division with `logistic(-x)`, softplus and `logaddexp`."""
    decay = apply("exp", apply("neg", apply("abs", x)))
    numerator = apply("select", apply("lt", x, 0), decay, 1)
    # n / (1 + d) as n - n d / (1 + d), which damps the rounding errors of the quotient.
    share = apply("div", decay, apply("add", 1, decay))
    return apply("fma", apply("neg", numerator), share, numerator)


def exp(x: Node) -> Node:
    """A softmax, which is the gradient of `logsumexp`, is given that function's exponentials."""
    if not (x.applies("sub") and _is_top_of(*x.args)):
        return apply("exp", x)
    terms, top = x.args
    # Below a top that is not finite, each difference is NaN or minus infinity.
    otherwise = apply("select", apply("lt", x, 0), 0, x)
    shared = apply("exp", apply("sub", terms, _or_zero(top)))
    return apply("select", apply("is_finite", top), shared, otherwise)


def as_log_sum_exp(logarithm: Node, shift: Node) -> tuple[Node, int] | None:
    """The matrix and the axis, if these are the two terms that JAX's `logsumexp` adds."""
    if not (logarithm.applies("log") and logarithm.args[0].applies("abs")):
        return None
    (total,) = logarithm.args[0].args
    if total.op is not Op.REDUCE or total.detail[0] != "add" or total.ndim != 1:
        return None
    (powers,), axes = total.args, total.detail[1]
    if powers.ndim != 2 or not (powers.applies("exp") and powers.args[0].applies("sub")):
        return None
    terms, subtracted = powers.args[0].args
    top = _top(terms, axes)
    is_alike = subtracted is _or_zero(top) and subtracted.root is shift
    return (terms, axes[0]) if is_alike else None


def _is_top_of(terms: Node, top: Node) -> bool:
    is_a_top = top.root.applies("max") and top.root.args[1].op is Op.REDUCE
    axes = [axis for axis in range(top.ndim) if not top.varies_along(axis)]
    return is_a_top and top is _top(terms, axes)


def _top(terms: Node, axes: Sequence[int]) -> Node:
    """The greatest along the axes, as JAX writes it, and in the shape of `terms`."""
    top = apply("max", -math.inf, reduce("max", terms, axes))
    return broadcast(top, terms.shape, [axis for axis in range(terms.ndim) if axis not in axes])


def _or_zero(top: Node) -> Node:
    return apply("select", apply("is_finite", top), top, 0)
