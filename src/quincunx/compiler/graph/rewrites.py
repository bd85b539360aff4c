"""Simplifications of elementwise nodes. None may change a result, be it NaN or a signed zero."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from quincunx.compiler.graph.nodes import Node, Op, node
from quincunx.compiler.graph.views import constant

Rule = Callable[[Node], Node | None]

_RULES: defaultdict[str, list[Rule]] = defaultdict(list)

# Functions on which NumPy and the generated code agree to the bit.
EXACT: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def simplified(original: Node) -> Node:
    for rule in _RULES[original.detail]:
        if (replacement := rule(original)) is not None:
            return replacement
    return original


def rewrites(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES[name].append(rule)
        return rule

    return register


@rewrites(*EXACT)
def fold_constants(x: Node) -> Node | None:
    if any(arg.op is not Op.CONSTANT for arg in x.args):
        return None
    if x.dtype.kind == "f" and x.detail in ("max", "min"):
        return None  # NumPy does not order the two zeros.
    with np.errstate(all="ignore"):
        return constant(EXACT[x.detail](*(arg.value for arg in x.args)), x.dtype)


@rewrites("convert")
def fold_conversion(x: Node) -> Node | None:
    """Not from floats to integers, which NumPy does not saturate."""
    (source,) = x.args
    if source.op is not Op.CONSTANT or (source.dtype.kind == "f" and x.dtype.kind in "iu"):
        return None
    with np.errstate(all="ignore"):
        return constant(source.value.astype(x.dtype), x.dtype)


@rewrites("select")
def drop_needless_choice(x: Node) -> Node | None:
    condition, if_true, if_false = x.args
    if condition.value is not None:
        return if_true if condition.value else if_false
    return if_true if if_true is if_false else None


@rewrites("mul", "div", "pow")
def drop_one(x: Node) -> Node | None:
    left, right = x.args
    if right.value == 1:
        return left
    return right if x.detail == "mul" and left.value == 1 else None


@rewrites("add", "sub")
def drop_zero(x: Node) -> Node | None:
    """For floats, only a subtraction of +0: adding that turns -0 into +0."""
    left, right = x.args
    if x.dtype.kind == "f":
        return (
            left if x.detail == "sub" and right.value == 0 and not np.signbit(right.value) else None
        )
    if right.value == 0:
        return left
    return right if x.detail == "add" and left.value == 0 else None


@rewrites("and", "or")
def drop_known_condition(x: Node) -> Node | None:
    for known, other in (x.args, x.args[::-1]):
        if x.dtype.kind == "b" and known.value is not None:
            return other if known.value == (x.detail == "and") else known
    return None


@rewrites("pow")
def square_by_multiplying(x: Node) -> Node | None:
    base, exponent = x.args
    return _map("mul", base, base) if exponent.value == 2 else None


@rewrites("abs")
def ignore_sign(x: Node) -> Node | None:
    """So that functions of a - b and of b - a, as in `logaddexp`'s gradient, share their work."""
    (inner,) = x.args
    if x.dtype.kind != "f":
        return None
    if inner.applies("neg"):
        return simplified(_map("abs", *inner.args))
    if inner.applies("sub") and _precedes(*inner.args[::-1]):
        return _map("abs", _map("sub", *inner.args[::-1]))
    return None


@rewrites("div")
def share_reciprocal(x: Node) -> Node | None:
    """Where that is exact. The reciprocal of a square root is never subnormal, nor too large."""
    numerator, divisor = x.args
    is_root = divisor.applies("sqrt")
    if x.dtype.kind == "f" and (numerator.value == -1 or (numerator.value == 0.5 and is_root)):
        return _map("mul", numerator, _map("div", constant(1, x.dtype, x.shape), divisor))
    return None


def _map(name: str, *operands: Node) -> Node:
    return node(Op.MAP, operands, operands[0].dtype, operands[0].shape, name)


def _precedes(left: Node, right: Node) -> bool:
    """An arbitrary order of nodes that is the same in every process, as the cache needs."""
    while left is not right:
        keys = [
            (x.op.value, x.shape, str(x.detail) if x.dtype.itemsize else "") for x in (left, right)
        ]
        differing = [pair for pair in zip(left.args, right.args) if pair[0] is not pair[1]]
        if keys[0] != keys[1] or not differing:
            return keys[0] < keys[1]
        left, right = differing[0]
    return False
