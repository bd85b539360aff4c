"""Functions that reach a jaxpr as several operations, which use their argument more than once."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from quincunx.model.custom.nodes import Constant, Elementwise, Input, Node, Wrapped


class Idiom(NamedTuple):
    name: str
    function: Callable[[Array], Array]
    signs: tuple[str, ...]  # It is traced only for a program that has one of these primitives.


IDIOMS = (
    Idiom("softplus", lambda x: jnp.logaddexp(x, 0.0), ("log1p",)),
    Idiom("softplus", lambda x: jnp.logaddexp(0.0, x), ("log1p",)),
    Idiom("logistic", lambda x: jnp.exp(x) / (1.0 + jnp.exp(x)), ("exp",)),
    Idiom("logit", special.logit, ("log",)),
    Idiom("logit", lambda x: jnp.log(x / (1.0 - x)), ("log",)),
    Idiom("logit", lambda x: jnp.log(x) - jnp.log(1.0 - x), ("log",)),
    Idiom("logit", lambda x: jnp.log(x) - jnp.log1p(-x), ("log1p",)),
    Idiom("ndtr", special.ndtr, ("erfc", "polynomial")),
)

# Functions of jax.numpy, in terms that can be undone.
_RESPELLINGS: dict[str, Callable[..., Array]] = {
    "floor_divide": lambda x, y: jnp.floor(x / y).astype(jnp.result_type(x, y)),
    "trunc": lambda x: x.astype(int).astype(x.dtype),
    "fmax": jnp.maximum,
    "fmin": jnp.minimum,
}


def respelled(call: Any) -> Any:
    """A jaxpr to read in place of the one that a call of `jit` has, or None."""
    closed, function = call.params["jaxpr"], _RESPELLINGS.get(call.params["name"])
    source = getattr(closed, "jaxpr", closed).debug_info.func_filename or ""
    if function is None or not source.startswith(jax.__path__[0] + os.sep):
        return None
    return jax.make_jaxpr(function)(*(var.aval for var in call.invars))


def extreme_of(node: Elementwise) -> str | None:
    """Whether a choice such as `where(x < 0, 0, x)` is the max or the min of its two sides."""
    test, *sides = node.operands
    if not (isinstance(test, Elementwise) and test.name in ("lt", "le", "gt", "ge")):
        return None
    lesser_first = test.operands[:: 1 if test.name in ("lt", "le") else -1]
    for name, order in ("max", sides), ("min", sides[::-1]):
        if len(sides) == 2 and all(map(_are_same, lesser_first, order)):
            return name
    return None


def _are_same(first: Node, second: Node) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return np.array_equal(first.value, second.value)
    return _unspread(first) is _unspread(second)


def _unspread(node: Node) -> Node:
    return _unspread(node.operands[0]) if node.is_spread_scalar else node


def argument_of(pattern: Node, node: Node) -> Node | None:
    """What `node` is computed from, if it is computed exactly as the pattern is from its input."""
    arguments: set[Node] = set()
    matched: set[tuple[Node, Node]] = set()

    def matches(pattern: Node, node: Node) -> bool:
        while isinstance(pattern, Wrapped):
            pattern = pattern.written_out
        if isinstance(pattern, Input):
            arguments.add(node)
            return len(arguments) == 1
        while isinstance(node, Wrapped) or node.is_spread_scalar:
            node = node.operands[0]
        if isinstance(pattern, Constant):
            return isinstance(node, Constant) and bool(np.all(node.value == pattern.value))
        if (pattern, node) in matched:
            return True
        matched.add((pattern, node))
        return (
            isinstance(pattern, Elementwise)
            and isinstance(node, Elementwise)
            and _signature(pattern) == _signature(node)
            and all(map(matches, pattern.operands, node.operands))
        )

    found = matches(pattern, node) and arguments.pop()
    return found if found and found.shape == node.shape else None


def _signature(node: Elementwise) -> tuple[object, ...]:
    return node.name, node.dtype, len(node.operands), node.params.get("y")
