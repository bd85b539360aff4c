"""What every special function needs: one float type, partial derivatives and safe limits."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

Pair = tuple[Array, Array]
_Result = TypeVar("_Result")


def elementwise(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Make a function public: traced once for each signature, on arrays of one float type.

    The arguments keep their shapes, so that work on a scalar is not repeated for each element.
    """
    parameters = signature(function)

    @wraps(function)
    def promoted(*args: Any, **kwargs: Any) -> _Result:
        values = [jnp.asarray(x) for x in parameters.bind(*args, **kwargs).args]
        dtype = jnp.promote_types(jnp.result_type(float, *values), jnp.float32)
        # Python numbers alone stay weakly typed, so that the result does not widen float32.
        is_weak = all(jax.typeof(x).weak_type for x in values)
        return function(*(x * 1.0 if is_weak else x.astype(dtype) for x in values))

    return jax.jit(promoted)


def for_each(function: Callable[..., _Result], *operands: Any) -> _Result:
    """A function of scalars, mapped over operands that broadcast together."""
    arrays = jnp.broadcast_arrays(*operands)
    for _ in arrays[0].shape:
        function = jax.vmap(function)
    return function(*arrays)


def swapped_unless(keep: Any, first: Array, second: Array) -> Pair:
    return jnp.where(keep, first, second), jnp.where(keep, second, first)


def epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def is_shape(a: Array) -> Array:
    """Whether `a` is valid as a shape parameter."""
    return (a > 0) & (a < jnp.inf)


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The coefficients start from the constant term."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def is_perturbed(tangent: object) -> bool:
    return not isinstance(tangent, SymbolicZero)


def sparse_jvp(
    function: Callable[..., Any], primals: Sequence[Array], tangents: Sequence[Any]
) -> tuple[Any, Any, Any]:
    """`jax.jvp` with an auxiliary result, spending nothing on arguments that are held fixed."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if is_perturbed(tangent)}

    def of_moving(values: dict[int, Array]) -> Any:
        return function(*(values.get(i, x) for i, x in enumerate(primals)))

    value, change, auxiliary = jax.jvp(
        of_moving, ({i: primals[i] for i in moving},), (moving,), has_aux=True
    )
    return value, change, auxiliary


def dense(tangent: Any) -> Any:
    return tangent if is_perturbed(tangent) else jnp.zeros(tangent.shape, tangent.dtype)
