"""Primitives that other libraries define, such as Equinox's, are read from their eager rules."""

from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import subjaxprs


def eager_rule(equation: Any) -> Any:
    """The jaxpr of a library's primitive, or None unless its eager rule is written in JAX."""
    primitive = equation.primitive
    home = getattr(primitive.impl, "func", primitive.impl).__module__
    if home.startswith("jax._") or equation.effects:  # JAX's core rules call XLA or the host.
        return None
    types = tuple(x.aval for x in equation.invars)
    return _traced_rule(primitive, types, jax.enable_x64.value, **equation.params)


@lru_cache(maxsize=256)
def _traced_rule(primitive: Any, types: tuple[Any, ...], _x64: bool, /, **params: Any) -> Any:
    try:
        closed = jax.make_jaxpr(partial(primitive.impl, **params))(*types)
    except Exception:  # It needs values.
        return None
    return None if _uses(closed.jaxpr, primitive) else closed


def _uses(jaxpr: Any, primitive: Any) -> bool:
    is_here = any(x.primitive is primitive for x in jaxpr.eqns)
    return is_here or any(_uses(inner, primitive) for inner in subjaxprs(jaxpr))
