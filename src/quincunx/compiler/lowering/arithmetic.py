"""Every elementwise function of the graph, as loop IR.

All are total, with XLA's results where C's are undefined, so they may run when not needed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.loops.ir import BOOL, DType, Value, binary, intrinsic, where


def compute(name: str, operands: list[Value], dtype: DType) -> Value:
    match name:
        case "convert":
            return operands[0].astype(dtype)
        case "bitcast":
            return operands[0].view(dtype)
        case "select":
            return where(*operands)
    return FUNCTIONS[name](*operands)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once where the processor can."""
    return _add(_multiply(a, b), c)


def _add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else binary("add", a, b, fusable=True)


def _multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else binary("mul", a, b, fusable=True)


def _divisor(a: Value, b: Value) -> Value:
    """`b`, or one where an integer division would trap."""
    traps = b.equals(0)
    if a.dtype.kind == "i":
        traps = traps | (b.equals(-1) & a.equals(np.iinfo(a.dtype).min))
    return where(traps, 1, b)


def _divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    return where(b.equals(0), ~a.like(0), a / _divisor(a, b))


def _remainder(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return binary("rem", a, b)
    return where(b.equals(0), a, binary("rem", a, _divisor(a, b)))


def _extreme(which: str, a: Value, b: Value) -> Value:
    names = {"f": f"{which}imum", "i": f"s{which}"}
    return intrinsic(names.get(a.dtype.kind, f"u{which}"), a, b)


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -x.like(1), x))


def _with_kind(x: Value, kind: str) -> Value:
    return x.view(f"{kind}{x.dtype.itemsize}")


def _shift(op: str, kind: str, x: Value, distance: Value) -> Value:
    last = 8 * x.dtype.itemsize - 1
    too_far = _with_kind(distance, "u") > last
    shifted = binary(op, _with_kind(x, kind), _with_kind(where(too_far, last, distance), kind))
    return (shifted if kind == "i" else where(too_far, 0, shifted)).view(x.dtype)


def _leading_zeros(x: Value) -> Value:
    smeared, distance = _with_kind(x, "u"), 1
    while distance < 8 * x.dtype.itemsize:
        smeared, distance = smeared | (smeared >> distance), 2 * distance
    return intrinsic("ctpop", ~smeared).view(x.dtype)


def _in_total_order(x: Value) -> Value:
    """Integers that order as -NaN < -inf < -0 < +0 < inf < NaN."""
    if x.dtype.kind != "f":
        return x
    bits = _with_kind(x, "i")
    return where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _next_after(x: Value, goal: Value) -> Value:
    bits = _with_kind(x, "i")
    moved = where((goal > x).equals(x > 0), bits + 1, bits - 1).view(x.dtype)
    smallest = intrinsic("copysign", float(np.finfo(x.dtype).smallest_subnormal), goal)
    result = where(x.equals(goal), goal, where(x.equals(0), smallest, moved))
    return where(x.differs(x) | goal.differs(goal), np.nan, result)


def _rounding(name: str, x: Value) -> Value:
    return intrinsic(name, x) if x.dtype.kind == "f" else x


# Named as JAX's primitives are, where there is one.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "sub": partial(binary, "sub", fusable=True),
    "mul": _multiply,
    "div": _divide,
    "rem": _remainder,
    "fma": partial(intrinsic, "fma"),
    "neg": Value.__neg__,
    "abs": abs,
    "sign": _sign,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "floor": partial(_rounding, "floor"),
    "ceil": partial(_rounding, "ceil"),
    "round_away": partial(_rounding, "round"),
    "round_even": partial(_rounding, "roundeven"),
    "sqrt": partial(intrinsic, "sqrt"),
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "nextafter": _next_after,
    "is_finite": lambda x: abs(x) < np.inf,
    "and": Value.__and__,
    "or": Value.__or__,
    "xor": Value.__xor__,
    "not": Value.__invert__,
    "shift_left": partial(_shift, "shl", "u"),
    "shift_right_logical": partial(_shift, "shr", "u"),
    "shift_right_arithmetic": partial(_shift, "shr", "i"),
    "clz": _leading_zeros,
    "population_count": partial(intrinsic, "ctpop"),
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
    "eq_to": lambda a, b: _in_total_order(a).equals(_in_total_order(b)),
    "lt_to": lambda a, b: _in_total_order(a) < _in_total_order(b),
    "le_to": lambda a, b: _in_total_order(a) <= _in_total_order(b),
    **ELEMENTARY,
}
