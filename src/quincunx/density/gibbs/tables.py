"""Finding the pieces that a latent seating indexes, as `z` does `mu` in `mu[z]`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.compiler.jaxpr.operands import opened
from quincunx.density.gibbs.structure import Kind
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms

# Primitives whose result holds only elements of their first operand.
_COPIES = {
    *("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev"),
    *("slice", "dynamic_slice", "gather", "copy", "stage", "stop_gradient"),
}


@dataclass(frozen=True)
class Tables:
    """JAX would give a table beyond the `capacity` the parameters of the last one."""

    capacity: int
    axes: dict[str, int]  # By piece, the axis that runs over the tables. It is only a guess.

    def term(self, seats: Array) -> Array:
        """Rules out a seating with more tables than have parameters."""
        return jnp.where(seats.max(initial=0) < self.capacity, 0.0, -np.inf)

    def objection(self, seats: np.ndarray) -> str | None:
        """Why `term` rules out this seating, if it does."""
        if (used := int(seats.max(initial=0)) + 1) <= self.capacity:
            return None
        return f"uses {used} tables, but only {self.capacity} have parameters."


class _Origin(NamedTuple):
    pieces: frozenset[str] = frozenset()
    is_table: tuple[bool, ...] = (False,)  # Whether it holds table numbers: by column, or for all.
    is_shifted: bool = False  # As JAX does to an index in case it is negative.


def find_tables(terms: Terms) -> dict[str, Tables]:
    """For each latent seating."""
    return {
        name: _tables_of(terms, piece)
        for name, piece in terms.pieces.items()
        if piece.structure is not None and piece.structure.kind == Kind.SEATING
    }


def _tables_of(terms: Terms, seating: Piece) -> Tables:
    lookups: list[tuple[int, frozenset[str]]] = []
    inputs = [_Origin(frozenset([name]), (name == seating.name,)) for name in terms.pieces]
    _follow(terms.recording.jaxpr, inputs, lookups)
    capacity = min((length for length, _ in lookups), default=seating.shape[-1])
    indexed = {name for length, names in lookups if length == capacity for name in names}
    axes = {
        name: piece.shape.index(capacity)
        for name, piece in terms.pieces.items()
        if name in indexed - {seating.name} and capacity in piece.shape and len(seating.shape) == 1
    }
    return Tables(capacity, axes)


def _follow(
    jaxpr: Any, inputs: Sequence[_Origin], lookups: list[tuple[int, frozenset[str]]]
) -> list[_Origin]:
    """The origins of the results. Each axis that tables index goes into `lookups`."""
    jaxpr, _ = opened(jaxpr)
    known = dict(zip(jaxpr.invars, inputs))

    def origin(atom: Any) -> _Origin:
        return _Origin() if isinstance(atom, Literal) else known.get(atom, _Origin())

    for equation in jaxpr.eqns:
        args, params = list(map(origin, equation.invars)), equation.params
        lookups += [(length, args[0].pieces) for length in _indexed_lengths(equation, args)]
        body = params.get("jaxpr", params.get("call_jaxpr"))
        if equation.primitive.name == "cond":
            outcomes = [_follow(branch, args[1:], lookups) for branch in params["branches"]]
            results = [_Origin(_union([args[0], *choices])) for choices in zip(*outcomes)]
        elif equation.primitive.name == "while":
            _follow(params["body_jaxpr"], args[params["cond_nconsts"] :], lookups)
            results = [_Origin(_union(args))] * len(equation.outvars)
        elif body is not None:
            results = _follow(body, args, lookups)
        else:
            results = [_result(equation, args)] * len(equation.outvars)
        known.update(zip(equation.outvars, results))
    return list(map(origin, jaxpr.outvars))


def _result(equation: Any, args: list[_Origin]) -> _Origin:
    name, pieces = equation.primitive.name, _union(args)
    if name in _COPIES:
        return _Origin(pieces, args[0].is_table)
    if name == "add":
        return _Origin(pieces, is_shifted=any(args[0].is_table))
    if name == "select_n" and args[-1].is_shifted:
        return _Origin(pieces, args[1].is_table)
    if name == "concatenate" and equation.outvars[0].aval.shape[-1] == len(args):
        return _Origin(pieces, tuple(all(x.is_table) for x in args))
    return _Origin(pieces)


def _indexed_lengths(equation: Any, args: list[_Origin]) -> Iterator[int]:
    if equation.primitive.name == "dynamic_slice":
        axes = [axis for axis, index in enumerate(args[1:]) if any(index.is_table)]
    elif equation.primitive.name == "gather":
        numbers = equation.params["dimension_numbers"]
        # The user asked for the clipping, unless `vmap` made this gather, which keeps every axis.
        if equation.params["mode"] == lax.GatherScatterMode.CLIP and numbers.collapsed_slice_dims:
            return
        axes = [axis for axis, used in zip(numbers.start_index_map, args[1].is_table) if used]
    else:
        return
    sizes, shape = equation.params["slice_sizes"], equation.invars[0].aval.shape
    yield from (shape[axis] for axis in axes if sizes[axis] == 1)


def _union(origins: Sequence[_Origin]) -> frozenset[str]:
    return frozenset().union(*(origin.pieces for origin in origins))
