"""A model's recorded terms, as a function of its sites' values in place of its pieces.

Inverting each bijection would not do, since a draw that was rounded onto the edge of its support
has no inverse. Nor would running the model again, since a global may have changed since the fit.
"""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from quincunx.compiler.jaxpr.operands import opened, scan_operands
from quincunx.dataflow import bind
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms
from quincunx.recording import Recording

_Pins = Mapping[int, Array]  # Values for some of a jaxpr's results, by position.

_COPIES = ("convert_element_type", "copy", "stage")


def pinned(terms: Terms, names: Collection[str]) -> Terms:
    """Terms whose pieces are the values of the sites with these names, and then the other pieces.

    The densities of those sites, where continuous, are no longer to be had.
    """
    recording, types = terms.recording, terms.recording.types.values
    discrete = {name: piece for name, piece in terms.pieces.items() if piece.is_discrete}
    held = {name: Piece(name, types[name].shape, False) for name in names if name not in discrete}
    result = copy.copy(terms)
    result.pieces = terms.pieces | held
    wanted, structure = jax.tree.flatten(terms.results)

    def replay(*inputs: Array) -> Any:
        given = dict(zip(result.pieces, inputs))
        pieces = [
            jnp.full(piece.shape, np.nan) if name in held else given[name]
            for name, piece in terms.pieces.items()
        ]
        outputs = [*(terms.results.values[name] for name in held), *wanted]
        jaxpr = recording.narrowed(outputs).jaxpr
        pins = {at: given[name] for at, name in enumerate(held)}
        values = _evaluate(jaxpr, recording.constants, pieces, pins)[len(held) :]
        return jax.tree.unflatten(structure, values)

    examples = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in result.pieces.values())
    result.recording = Recording(replay, *examples)
    result.results = result.recording.results
    return result


def _evaluate(jaxpr: Any, constants: Sequence[Any], args: Sequence[Any], pins: _Pins) -> list[Any]:
    """Whatever uses a pinned result takes the pin, even in the loop or branch that it is from."""
    fixed: dict[Any, Array] = {}

    def fix(atom: Any, value: Array) -> None:
        if not isinstance(atom, Literal):
            fixed[atom] = value if value.dtype == atom.aval.dtype else value.astype(atom.aval.dtype)

    for position, value in pins.items():
        fix(jaxpr.outvars[position], value)
    for equation in reversed(jaxpr.eqns):
        if equation.primitive.name in _COPIES and equation.outvars[0] in fixed:
            fix(equation.invars[0], fixed[equation.outvars[0]])

    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args]))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else fixed.get(atom, values.get(atom))

    for equation in jaxpr.eqns:
        inner = {at: fixed[x] for at, x in enumerate(equation.outvars) if x in fixed}
        operands, name = list(map(read, equation.invars)), equation.primitive.name
        if inner and name == "scan":
            results = _scan(equation.params, operands, inner)
        elif inner and name == "cond":
            branches = [partial(_call, body) for body in equation.params["branches"]]
            results = lax.switch(operands[0], branches, operands[1:], inner)
        else:
            results = bind(equation, operands)
        values.update(zip(equation.outvars, results))
    return list(map(read, jaxpr.outvars))


def _call(body: Any, args: Sequence[Any], pins: _Pins) -> list[Any]:
    return _evaluate(*opened(body), args, pins)


def _scan(params: dict[str, Any], operands: list[Any], pins: _Pins) -> list[Any]:
    constants, init, stacks = scan_operands(params, operands)

    def step(carries: list[Any], rows: tuple[list[Any], _Pins]) -> tuple[list[Any], list[Any]]:
        results = _call(params["jaxpr"], [*constants, *carries, *rows[0]], rows[1])
        return results[: len(init)], results[len(init) :]

    stacked = {position: value for position, value in pins.items() if position >= len(init)}
    carries, outputs = lax.scan(step, init, (stacks, stacked), params["length"], params["reverse"])
    return [*carries, *outputs]
