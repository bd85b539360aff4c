"""Replacing some equations of a jaxpr, at any depth."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr


def rewritten(part: Any, rule: Callable[[Any], Any]) -> Any:
    """A jaxpr, or a parameter that may hold some, with `rule(equation)` for each equation.

    Inner equations come first. What needs no change is not copied.
    """
    if isinstance(part, Jaxpr):
        equations = [rule(_with_bodies_rewritten(x, rule)) for x in part.eqns]
        return part if _are_same(equations, part.eqns) else part.replace(eqns=equations)
    if isinstance(part, ClosedJaxpr):  # Only older versions of JAX tell the two apart.
        jaxpr = rewritten(part.jaxpr, rule)
        return part if jaxpr is part.jaxpr else part.replace(jaxpr=jaxpr)
    if type(part) is tuple:
        members = tuple(rewritten(x, rule) for x in part)
        return part if _are_same(members, part) else members
    return part


def replaced(equation: Any, function: Callable[..., list[Array]]) -> Any:
    """An equation that calls the function on the same operands."""
    # JAX would leave an operand that is returned as it is out of the call's results.
    copying = jax.jit(lambda *operands: list(map(jnp.copy, function(*operands))))
    (call,) = jax.make_jaxpr(copying)(*(x.aval for x in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _with_bodies_rewritten(equation: Any, rule: Callable[[Any], Any]) -> Any:
    params = {name: rewritten(x, rule) for name, x in equation.params.items()}
    is_unchanged = _are_same(params.values(), equation.params.values())
    return equation if is_unchanged else equation.replace(params=params)


def _are_same(new: Any, old: Any) -> bool:
    return all(x is y for x, y in zip(new, old))
