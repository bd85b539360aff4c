"""Building and walking the graph of a model's terms, in which marked values depend on labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax

from quincunx.compiler.jaxpr.operands import called_jaxpr, opened
from quincunx.dataflow import Step, Value, inline, steps_behind
from quincunx.probability.arrays import Shape

_CONVERSIONS = ("broadcast_in_dim", "convert_element_type", "copy", "reshape", "stage")


def argument(shape: Shape, dtype: Any, is_marked: bool) -> Value:
    return Value(jax.core.ShapedArray(shape, dtype), is_marked=is_marked)


def call(function: Callable[..., Any], *args: Value) -> list[Value]:
    """The values of the arrays that a JAX function returns."""
    types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args)
    return inline(*opened(jax.make_jaxpr(lambda *x: function(*x))(*types)), args, without_copies)


def broadcast(value: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Lays the value's axes along `axes` of `shape`."""
    if value.shape == shape:
        return value
    return call(lambda x: lax.broadcast_in_dim(x, shape, axes), value)[0]


def without_copies(step: Step) -> Sequence[Value] | None:
    """A rewrite that drops a step if it changes nothing."""
    if step.name not in _CONVERSIONS or step.params.get("dimensions") is not None:
        return None
    before, after = step.args[0], step.equation.outvars[0].aval
    return step.args if (before.shape, before.dtype) == (after.shape, after.dtype) else None


def body_of(params: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    return opened(called_jaxpr(params))


def steps_back_to(is_given: Callable[[Value], bool], values: Iterable[Value]) -> list[Step]:
    """What must run, in order, to make these values from those that pass a test."""
    return steps_behind(values, _Passing(is_given))


@dataclass(frozen=True)
class _Passing:
    test: Callable[[Value], bool]

    def __contains__(self, value: Any) -> bool:
        return self.test(value)
