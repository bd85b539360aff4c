"""Calls from generated code to other machine code."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

_foreign_call = Primitive("foreign_call")
_foreign_call.multiple_results = True
_foreign_call.def_abstract_eval(lambda *avals, symbol, written: [avals[i] for i in written])


@dataclass(frozen=True)
class Overwritten:
    """Marks an operand that the callee writes to. The call returns its new value."""

    array: Any


def call(symbol: str | None, *operands: Any) -> list[jax.Array]:
    """Calls a BLAS or LAPACK routine, which takes letters and 32-bit integers by address too.

    With no symbol, the first operand is the `link` of a compiled function that takes the others.
    """
    written = tuple(i for i, x in enumerate(operands) if isinstance(x, Overwritten))
    return list(_foreign_call.bind(*map(_as_array, operands), symbol=symbol, written=written))


def _as_array(operand: Any) -> Any:
    match operand:
        case Overwritten(array):
            return array
        case str():
            return np.uint8(ord(operand))
        case int():
            return np.int32(operand)
    return operand
