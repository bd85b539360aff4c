"""Bijections that reach a jaxpr as several operations, which use their argument more than once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from quincunx.model.custom.nodes import Constant, Elementwise, Input, Moved, Node, Wrapped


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
        while isinstance(node, Wrapped) or _is_spread_scalar(node):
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


def _is_spread_scalar(node: Node) -> bool:
    return isinstance(node, Moved) and [operand.size for operand in node.operands] == [1]


def _signature(node: Elementwise) -> tuple[object, ...]:
    return node.name, node.dtype, len(node.operands), node.params.get("y")
