"""Keeping impossible states out of the gradient.

Such a state gets no gradient, but it may have made a derivative infinite or NaN on the way, as a
rate of `z * mu` does at z = 0. Zero times that would spoil a parameter that all the states share.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from quincunx.dataflow import ELEMENTWISE, Step, Value
from quincunx.density.enumeration.axes import followed

_LINEAR = ("add", "convert_element_type", "neg", "select_n", "stop_gradient", "sub")

# Returns its operand, and zeros. Going backwards, the operand gets a gradient only where the zeros
# have one. A custom_vjp could do the same, but would rule out forward mode.
_gate = Primitive("gate")
_gate.multiple_results = True


def guarded(
    function: Callable[..., Sequence[Array]], arrays: Sequence[Any], positions: Sequence[int]
) -> Sequence[Array]:
    """`function(*arrays)`, where entries that get no gradient pass none to those at `positions`."""
    gates = {position: _gate.bind(arrays[position]) for position in positions}
    results = function(*(gates[at][0] if at in gates else x for at, x in enumerate(arrays)))
    for _, zeros in gates.values():
        results = [lax.sub(results[0], zeros)]
    return results


def singular_inputs(step: Step) -> list[int]:
    """The positions of inputs that a function takes elementwise, with a slope that may be NaN."""
    result, *others = step.results
    is_scaling = step.name == "mul" and any(map(_is_finite_number, step.args))
    if others or is_scaling or step.name in _LINEAR or not _is_variable(result):
        return []
    return [
        position
        for position, x in enumerate(step.args)
        if _is_variable(x) and x.dtype == result.dtype and _is_elementwise(step, position)
    ]


def _is_elementwise(step: Step, position: int) -> bool:
    if not step.name.startswith("custom_"):
        return step.name in ELEMENTWISE
    shape = step.args[position].shape
    return shape == step.results[0].shape and all(
        size == 1 or followed(step, position, axis) == axis for axis, size in enumerate(shape)
    )


def _is_variable(value: Value) -> bool:
    return not value.is_data and jnp.issubdtype(value.dtype, jnp.floating)


def _is_finite_number(value: Value) -> bool:
    return value.constant is not None and not value.shape and bool(np.isfinite(value.constant))


def _opened(x: Array) -> list[Array]:
    return [x, jnp.zeros_like(x)]


def _differentiated(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
    return _opened(*primals), _gate.bind(*tangents)


def _transposed(cotangents: Sequence[Any], _: Any) -> list[Array]:
    own, of_zeros = map(ad.instantiate_zeros, cotangents)
    return [jnp.where(of_zeros == 0.0, 0.0, own)]


_gate.def_impl(_opened)
_gate.def_abstract_eval(lambda x: [x, x])
mlir.register_lowering(_gate, mlir.lower_fun(_opened, multiple_results=True))
batching.primitive_batchers[_gate] = lambda operands, axes: (_gate.bind(*operands), [*axes] * 2)
ad.primitive_jvps[_gate] = _differentiated
ad.primitive_transposes[_gate] = _transposed
