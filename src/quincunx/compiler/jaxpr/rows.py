"""Working through an array row by row, in JAX code that is meant for this compiler."""

from collections.abc import Callable
from typing import Any

from jax import Array, lax


def batched(function: Callable[..., Any], core_ndim: int) -> Callable[..., Any]:
    """Loops `function` over the axes that its first operand has before the last `core_ndim`."""

    def looped(*operands: Array, **params: Any) -> Any:
        if operands[0].ndim == core_ndim:
            return function(*operands, **params)
        return lax.map(lambda rows: looped(*rows, **params), operands)

    return looped


def row(array: Array, position: Array) -> Array:
    found: Array = lax.dynamic_index_in_dim(array, position, 0, False, allow_negative_indices=False)
    return found


def with_row(array: Array, position: Array | int, value: Array) -> Array:
    new: Array = lax.dynamic_update_index_in_dim(
        array, value, position, 0, allow_negative_indices=False
    )
    return new
