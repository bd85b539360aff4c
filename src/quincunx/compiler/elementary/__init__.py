"""Elementary functions as loop IR, by the names of JAX's primitives.

Each takes float64 or float32 values with any number of lanes. docs/accuracy.md has their errors.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from quincunx.compiler.elementary import (
    error_function,
    exponential,
    gamma,
    logarithm,
    trigonometric,
)
from quincunx.compiler.loops.ir import Value, library_call, matched

__all__ = ["ELEMENTARY"]

_FROM_C_LIBRARY = "tan asin acos atan atan2 sinh cosh asinh acosh atanh cbrt"


def _in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    def widened(*operands: Value) -> Value:
        args = matched(*operands)
        return function(*(x.astype(np.float64) for x in args)).astype(args[0].dtype)

    return widened


ELEMENTARY: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "log2": _in_float64(logarithm.log2),
    "pow": _in_float64(logarithm.power),
    "sin": _in_float64(trigonometric.sin),
    "cos": _in_float64(trigonometric.cos),
    "erf": _in_float64(error_function.erf),
    "erfc": _in_float64(error_function.erfc),
    "erf_inv": _in_float64(error_function.erf_inv),
    "lgamma": _in_float64(gamma.lgamma),
    "digamma": _in_float64(gamma.digamma),
    **{name: _in_float64(partial(library_call, name)) for name in _FROM_C_LIBRARY.split()},
}
