"""Gradients of models whose loops JAX cannot run backwards."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from quincunx.errors import ModelError

# In forward mode, time and memory are those of the density times the number of parameters.
_MOST_FORWARD = 200


def value_and_gradient(function: Callable[[Any], Array], point: Any) -> tuple[Array, Any]:
    """In reverse mode, unless the function has a `lax.while_loop` that depends on `point`."""
    try:
        return jax.value_and_grad(function)(point)
    except ValueError as error:
        if not str(error).startswith("Reverse-mode differentiation does not work"):
            raise
    if (count := sum(x.size for x in jax.tree.leaves(point))) > _MOST_FORWARD:
        raise ModelError(
            "The model has a lax.while_loop that depends on its parameters, which can only be "
            f"differentiated in forward mode. That suits up to {_MOST_FORWARD} parameters, and the "
            f"model has {count:,}. Use qx.while_loop, or leave Diffrax its default adjoint."
        )
    # One vector, so that all directions share one pass.
    vector, unravel = ravel_pytree(point)
    gradient, value = jax.jacfwd(lambda x: (function(unravel(x)),) * 2, has_aux=True)(vector)
    return value, unravel(gradient)
