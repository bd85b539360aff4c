"""A jaxpr as linked values, which are easier to search and to extend than its equations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from quincunx.probability.arrays import Shape

_serial_numbers = count()
_CALLS = ("jit", "call", "closed_call", "eval_jaxpr", "remat2")


@dataclass(frozen=True, eq=False)
class Value:
    """An operation's result, a constant, or else an input."""

    shape: Shape
    dtype: Any
    is_labelled: bool = False  # Whether it may depend on a piece that is to be summed out.
    operation: Operation | None = None
    constant: Any = None


@dataclass(eq=False)
class Operation:
    primitive: Any
    params: dict[str, Any]
    inputs: Sequence[Value]
    depth: int = 0  # It is mapped over this many leading axes of all its inputs and outputs.
    is_optional: bool = False  # It is from a branch, but runs even if that is not taken.
    outputs: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=lambda: next(_serial_numbers))

    @property
    def name(self) -> str:
        return str(self.primitive.name)

    def giving(self, types: Iterable[tuple[Shape, Any]]) -> list[Value]:
        is_labelled = any(x.is_labelled for x in self.inputs)
        self.outputs = [Value(tuple(shape), dtype, is_labelled, self) for shape, dtype in types]
        return self.outputs


# Given a primitive, its parameters and its inputs: other values to stand for its outputs, or None.
Rewrite = Callable[[Any, dict[str, Any], list[Value]], Sequence[Value] | None]


def inline(
    jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Value], rewrite: Rewrite | None = None
) -> list[Value]:
    """The values of a jaxpr's results. Calls are opened, unless they have derivative rules."""
    values = {var: _constant(x, var.aval) for var, x in zip(jaxpr.constvars, constants)}
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Value:
        if isinstance(atom, Literal):
            return _constant(np.asarray(atom.val, atom.aval.dtype), atom.aval)
        return values[atom]

    for equation in jaxpr.eqns:
        primitive, params = equation.primitive, equation.params
        inputs = list(map(read, equation.invars))
        types = [(var.aval.shape, var.aval.dtype) for var in equation.outvars]
        if primitive.name in _CALLS:
            outputs: Sequence[Value] = inline(*body_of(params), inputs, rewrite)
        elif _changes_nothing(primitive.name, params, inputs, types):
            outputs = inputs
        else:
            rewritten = rewrite(primitive, params, inputs) if rewrite else None
            outputs = rewritten or Operation(primitive, params, inputs).giving(types)
        values.update(zip(equation.outvars, outputs))
    return list(map(read, jaxpr.outvars))


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr and its constants, whether or not JAX has closed it over them."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def body_of(params: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    return opened(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"])


def call(function: Callable[..., Any], *arguments: Value) -> list[Value]:
    """The values of the arrays that a JAX function returns."""
    types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments)
    return inline(*opened(jax.make_jaxpr(lambda *x: function(*x))(*types)), arguments)


def broadcast(value: Value, shape: Shape, axes: Iterable[int]) -> Value:
    """Lays the value's axes along `axes` of `shape`."""
    if value.shape == shape:
        return value
    params = {"shape": shape, "broadcast_dimensions": tuple(axes), "sharding": None}
    return Operation(lax.broadcast_in_dim_p, params, [value]).giving([(shape, value.dtype)])[0]


def operations_behind(values: Iterable[Value], is_done: Callable[[Value], bool]) -> list[Operation]:
    """The operations that lead from values that are done to these, in an order they can run in."""
    found: set[Operation] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.operation and value.operation not in found and not is_done(value):
            found.add(value.operation)
            pending += value.operation.inputs
    return sorted(found, key=lambda operation: operation.serial)


def _constant(array: Any, aval: Any) -> Value:
    return Value(tuple(aval.shape), aval.dtype, constant=array)


def _changes_nothing(name: str, params: dict[str, Any], inputs: list[Value], types: Any) -> bool:
    if name not in ("broadcast_in_dim", "convert_element_type", "copy", "reshape", "stage"):
        return False
    return [(x.shape, x.dtype) for x in inputs] == types and params.get("dimensions") is None
