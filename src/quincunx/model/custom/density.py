"""The log density and tails of one member of a batch.

`is_data` tells, for the value and then for each argument, that it needs no derivative.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.model.custom.evidence import Claim, Evidence, Span
from quincunx.model.custom.facts import Kind
from quincunx.model.custom.ledger import Aim, Ledger, Tally
from quincunx.model.custom.nodes import Refusal
from quincunx.model.custom.program import Program
from quincunx.model.custom.solver import solve
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric, gated


def supplied(program: Program, _: Sequence[bool], value: Array, *arguments: Array) -> Array:
    """The user's function gets values of the type that the program returns."""
    converted = value.astype(program.dtype)
    total = jnp.sum(program.supplied_terms(converted, *arguments))
    if jnp.issubdtype(program.dtype, jnp.floating):
        return total
    return jnp.where(jnp.all(converted == value), total, -math.inf)


def log_density(program: Program, is_data: Sequence[bool], *arrays: Array) -> Array:
    # A value in another precision than the program's cannot be expected to hit its point masses.
    types = {x for x in (arrays[0].dtype, program.dtype) if jnp.issubdtype(x, jnp.floating)}
    eps = max(float(np.finfo(x).eps) for x in types) if len(types) > 1 else 0.0
    return _derived(program, lambda x: Evidence(x, slack=eps and eps * abs(x)), is_data, arrays)


def log_cdf(program: Program, is_data: Sequence[bool], *arrays: Array) -> Array:
    def below(x: Array) -> Evidence:
        return Evidence(0.0, span=Span(-math.inf, _past_point_mass(program, x)))

    return _derived(program, below, is_data, arrays)


def log_sf(program: Program, is_data: Sequence[bool], *arrays: Array) -> Array:
    def above(x: Array) -> Evidence:
        return Evidence(0.0, span=Span(_past_point_mass(program, x), math.inf, False))

    return _derived(program, above, is_data, arrays)


def _past_point_mass(program: Program, x: Array) -> Array:
    """A point mass at `x` must count as at or below it, however the way back to it rounds."""
    facts = program.facts[program.graph.outputs[0]]
    if facts.is_whole or facts.worst_kind == Kind.CONTINUOUS:
        return x
    margin = 2 * max(float(np.finfo(dtype).eps) for dtype in (x.dtype, program.dtype))
    return x * jnp.where(x > 0, 1 + margin, 1 - margin)


def solved(
    program: Program, evidence: Evidence, arguments: Sequence[Array], aim: Aim, is_checked: Numeric
) -> Ledger:
    if program.reweighting is not None:
        raise Refusal(program.reweighting)
    graph = program.graph
    values = Values(graph, dict(zip(graph.inputs[1:], arguments, strict=True)), is_checked)
    ledger = Ledger(values, program.facts, aim)
    (result,) = graph.outputs
    solve(ledger, [Claim(result, np.arange(result.size), evidence)])
    return ledger


def _derived(
    program: Program,
    about: Callable[[Array], Evidence],
    is_data: Sequence[bool],
    arrays: Sequence[Array],
) -> Array:
    """An impossible value can make anything that follows from it NaN, or fail a check.

    So a first pass, of which compilers keep only the tests, finds whether the value is possible.
    """

    def tally(arrays: Sequence[Array], aim: Aim, is_checked: Numeric) -> Tally:
        evidence = about(arrays[0].reshape(-1).astype(float))
        return solved(program, evidence, arrays[1:], aim, is_checked).tally

    aim = Aim.ZERO_MASSES if checks.raising.value else Aim.DENSITY
    with checks.raising(False):
        first = tally(arrays, aim, False)
    if first.is_impossible is None:
        return jnp.asarray(tally(arrays, Aim.DENSITY, True).log_density)
    is_possible = ~first.is_impossible | (False if first.is_refused is None else first.is_refused)
    arrays = [x if fixed else gated(is_possible, x) for x, fixed in zip(arrays, is_data)]
    return jnp.where(is_possible, tally(arrays, Aim.DENSITY, is_possible).log_density, -math.inf)
