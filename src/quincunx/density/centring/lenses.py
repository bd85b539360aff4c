"""Finding hierarchies that are written the non-centred way, as `offset + gain * z`.

The data speak of that whole expression, so they see `z` through a *lens* that other sites set.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from quincunx.dataflow import Graph, Replay, Step, Value, steps_behind
from quincunx.density.terms import Inputs, Terms

_REARRANGING = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "gather")
# A number that multiplies the result of one of these might as well multiply its operand.
_LINEAR = (*_REARRANGING, "dot_general", "cumsum")


class Lens(NamedTuple):
    offset: Any = 0.0
    gain: Any = 1.0


class _Operation(NamedTuple):
    name: str  # "mul", "div" or "add".
    operand: Value


class Lenses:
    """Of the sites that have one. No lens depends on a site that warm-up may recentre."""

    def __init__(self, terms: Terms) -> None:
        self._operations: dict[str, list[_Operation]] = {}
        self._arguments: dict[str, Value] = {}
        if names := [name for name in terms.movable if terms.pieces[name].size > 1]:
            self._find(terms, names)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._operations)

    def at(self, inputs: Inputs) -> dict[str, Lens]:
        replay = Replay({x: inputs[name] for name, x in self._arguments.items() if name in inputs})
        lenses = {}
        for site, operations in self._operations.items():
            offset, gain = Lens()
            for name, value in operations:
                operand = jnp.reshape(replay(value), () if value.size == 1 else value.shape)
                if name == "add":
                    offset = operand
                else:
                    gain = gain / operand if name == "div" else gain * operand
            # The model may mask what is not finite, as with the logarithm of an exposure of 0.
            lenses[site] = Lens(*map(_finite_or, (offset, gain), Lens()))
        return lenses

    def _find(self, terms: Terms, names: list[str]) -> None:
        graph = Graph(terms.recording.jaxpr, terms.recording.constants)
        self._arguments = dict(zip(terms.pieces, graph.arguments))
        by_site = jax.tree.unflatten(jax.tree.structure(terms.results), graph.results).terms
        found = {}
        for name in names:
            users = _users(x for site, own in by_site.items() if site != name for x in own)
            if _has_gain(operations := _operations(self._arguments[name], users)):
                found[name] = operations
        discrete = (name for name, piece in terms.pieces.items() if piece.is_discrete)
        unsteady = {self._arguments[name] for name in (*found, *terms.hierarchical, *discrete)}
        for name, operations in found.items():
            steady = [x for x in operations if unsteady.isdisjoint(_behind(x.operand))]
            if _has_gain(steady):
                self._operations[name] = steady


def _finite_or(value: Any, otherwise: float) -> Any:
    return jnp.where(jnp.isfinite(value), value, otherwise)


def _has_gain(operations: list[_Operation]) -> bool:
    return any(operation.name != "add" for operation in operations)


def _users(results: Iterable[Value]) -> Mapping[Value, list[Step]]:
    users = defaultdict(list)
    for step in steps_behind(results):
        for operand in step.args:
            users[operand].append(step)
    return users


def _operations(site: Value, users: Mapping[Value, list[Step]]) -> list[_Operation]:
    """What other sites do to this one, while it has a single linear use, up to the first sum."""
    operations, value = [], site
    is_aligned = True  # Each element is still where it was.
    is_in_units = True  # And no data have multiplied it, which would change what an offset means.
    while len(users[value]) == 1:
        (step,) = users[value]
        others = [x for x in step.args if x is not value and not x.is_data]
        is_arithmetic = step.name in ("mul", "add") or (step.name, step.args[0]) == ("div", value)
        if not (is_arithmetic or (step.name in _LINEAR and not others)):
            break
        if step.name == "add" and not is_in_units:
            break
        value = step.results[0]
        is_aligned &= is_arithmetic and value.shape == site.shape
        is_in_units &= bool(others) or step.name in _REARRANGING
        # An update such as `z.at[0].divide(x)` leaves most elements with nothing to gain.
        whole = (x for x in others if not (x.name or "").startswith("scatter"))
        operations += [_Operation(step.name, x) for x in whole if is_aligned or x.size == 1]
        if step.name == "add":
            break
    return operations


def _behind(value: Value) -> list[Value]:
    return [value, *(x for step in steps_behind([value]) for x in step.args)]
