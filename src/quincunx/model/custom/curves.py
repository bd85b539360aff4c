"""The elementwise operations that can be undone, as transforms of one of their operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from quincunx.model.custom.nodes import Operation
from quincunx.probability.arrays import Numeric, namespace
from quincunx.probability.constraints import (
    Constraint,
    bounds,
    greater_than,
    interval,
    nonzero,
    positive,
    real,
    unit_interval,
)
from quincunx.probability.transforms import (
    AffineTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    Transform,
)
from quincunx.special.elementary import LOG_SQRT_TWO_PI

EVERYTHING = (-math.inf, math.inf)  # The `ends` of the real numbers.


@dataclass(frozen=True)
class _Curve(Transform):
    """A function of each element that has an inverse."""

    function: Any
    undo: Any
    log_slope: Callable[[Numeric, Numeric], Numeric]  # Of the argument and the result.
    image: Constraint = real
    source: Constraint = real
    rises: Numeric = True
    in_numpy: tuple[Any, Any] | None = None  # The function and its inverse.

    @property
    def domain(self) -> Constraint:
        return self.source

    @property
    def codomain(self) -> Constraint:
        return self.image

    @property
    def is_increasing(self) -> Numeric:
        return self.rises

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        y = self.function(x)
        return y, self.log_slope(x, y)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self.undo(y)
        return x, -self.log_slope(x, y)

    def forward_bound(self, x: Numeric) -> Numeric:
        return self.in_numpy[0](x) if self.in_numpy else math.nan

    def inverse_bound(self, y: Numeric) -> Numeric:
        return self.in_numpy[1](y) if self.in_numpy else math.nan


def _named(function: str, undo: str, *others: Any) -> Transform:
    in_numpy = getattr(np, function), getattr(np, undo)
    return _Curve(getattr(jnp, function), getattr(jnp, undo), *others, in_numpy=in_numpy)  # type: ignore[misc]


def _signed_power(x: Numeric, exponent: float) -> Numeric:
    xp = namespace(x)
    return xp.sign(x) * xp.abs(x) ** exponent


def _odd_power(exponent: float, *, is_monotone: bool = False) -> Transform:
    """A negative one is monotone only on one side of zero, and then has the positive side."""
    if is_monotone and exponent < 0:
        return PowerTransform(exponent)
    pair = partial(_signed_power, exponent=exponent), partial(_signed_power, exponent=1 / exponent)

    def log_slope(x: Numeric, _: Numeric) -> Numeric:
        return math.log(abs(exponent)) + (exponent - 1) * jnp.log(jnp.abs(x))

    return _Curve(*pair, log_slope, real if exponent > 0 else nonzero, in_numpy=pair)


def _exponential(log_base: Numeric) -> Transform:
    return _Curve(
        lambda x: jnp.exp(log_base * x),
        lambda y: jnp.log(y) / log_base,
        lambda x, _: log_base * x + jnp.log(jnp.abs(log_base)),
        positive,
        rises=log_base > 0,
    )


def _quotient(numerator: Numeric, *, is_monotone: bool) -> Transform:
    """`numerator / x`. To be monotone it needs both to be positive."""
    side = positive if is_monotone else nonzero
    divide = partial(jnp.divide, numerator)
    return _Curve(divide, divide, lambda x, y: jnp.log(jnp.abs(y / x)), side, side, False)


_SIGNED_UNIT = interval(-1.0, 1.0)
_RIGHT_ANGLES = interval(-math.pi / 2, math.pi / 2)
_EXPM1 = _named("expm1", "log1p", lambda x, _: x, greater_than(-1.0))
_TANH = _named("tanh", "arctanh", lambda x, _: math.log(4) - 2 * jnp.logaddexp(x, -x), _SIGNED_UNIT)
_SINH = _named("sinh", "arcsinh", lambda x, _: jnp.logaddexp(x, -x) - math.log(2))
_ARCTAN = _named("arctan", "tan", lambda x, _: -jnp.log1p(x * x), _RIGHT_ANGLES)
_ARCSIN = _named(
    "arcsin", "sin", lambda x, _: -0.5 * jnp.log1p(-x * x), _RIGHT_ANGLES, _SIGNED_UNIT
)
_ERF = _Curve(
    special.erf, special.erfinv, lambda x, _: math.log(2 / math.sqrt(math.pi)) - x * x, _SIGNED_UNIT
)
_NDTR = _Curve(
    special.ndtr, special.ndtri, lambda x, _: -0.5 * x * x - LOG_SQRT_TWO_PI, unit_interval
)

UNARY: dict[str, Transform] = {
    "neg": AffineTransform(0.0, -1.0),
    "stop_gradient": AffineTransform(0.0, 1.0),
    "exp": ExpTransform(),
    "log": ExpTransform().inv,
    "exp2": _exponential(math.log(2)),
    "expm1": _EXPM1,
    "log1p": _EXPM1.inv,
    "logistic": SigmoidTransform(),
    "logit": SigmoidTransform().inv,
    "softplus": SoftplusTransform(),
    "tanh": _TANH,
    "atanh": _TANH.inv,
    "sinh": _SINH,
    "asinh": _SINH.inv,
    "atan": _ARCTAN,
    "tan": _ARCTAN.inv,
    "asin": _ARCSIN,
    "erf": _ERF,
    "erf_inv": _ERF.inv,
    "ndtr": _NDTR,
    "sqrt": PowerTransform(0.5),
    "rsqrt": PowerTransform(-0.5),
    "cbrt": _odd_power(1 / 3),
    # These have inverses only because their transforms' domains are positive.
    "square": PowerTransform(2.0),
    "abs": _named("abs", "abs", lambda x, _: jnp.zeros_like(x), positive, positive),
}


def curve(
    node: Operation, position: int, others: Sequence[Numeric], *, is_monotone: bool = False
) -> tuple[Transform, Numeric] | None:
    """The node as a function of one operand, and a number that must not be zero for that."""
    other = others[0] if others else None
    match node.name, position:
        case name, _ if name in UNARY:
            return UNARY[name], 1.0
        case "not", _ if node.dtype == bool:
            return AffineTransform(1.0, -1.0), 1.0
        case "add" | "cumsum", _:
            return AffineTransform(other, 1.0), 1.0
        case "sub", 0:
            return AffineTransform(-others[0], 1.0), 1.0
        case "sub", 1:
            return AffineTransform(other, -1.0), 1.0
        case "mul" | "cumprod", _:
            return AffineTransform(0.0, other), other
        case "div", 0 if node.is_float:
            return AffineTransform(0.0, scale := jnp.divide(1.0, others[0])), scale
        case "div", 1 if node.is_float:
            margin = jnp.maximum(others[0], 0.0) if is_monotone else other
            return _quotient(other, is_monotone=is_monotone), margin
        case "pow", 0:
            return PowerTransform(other), other
        case "pow", 1:
            log_base = jnp.log(others[0])
            return _exponential(log_base), jnp.where(others[0] <= 0, 0.0, log_base)
        case "integer_pow", _ if exponent := node.params["y"]:
            if exponent == 1:
                return AffineTransform(0.0, 1.0), 1.0
            if exponent % 2:
                return _odd_power(exponent, is_monotone=is_monotone), 1.0
            return PowerTransform(exponent), 1.0
    return None


def ends(constraint: Constraint) -> tuple[float, float]:
    low, high = bounds(constraint)
    return float(low), float(high)
