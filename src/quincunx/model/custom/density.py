"""The derived log density and tails of one member of a batch."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.model.custom.evidence import Claim, Evidence, Span
from quincunx.model.custom.graph import gated
from quincunx.model.custom.ledger import Ledger
from quincunx.model.custom.nodes import Refusal
from quincunx.model.custom.program import Program
from quincunx.model.custom.solver import solve
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric


def log_density(program: Program, value: Array, *arguments: Array) -> Array:
    # A value in another precision than the program's cannot be expected to hit its point masses.
    types = [x for x in (value.dtype, program.dtype) if jnp.issubdtype(x, jnp.floating)]
    eps = max(float(np.finfo(x).eps) for x in types) if len(set(types)) > 1 else 0.0
    return _log_probability(
        program, lambda x: Evidence(x, slack=eps and eps * abs(x)), value, arguments
    )


def log_cdf(program: Program, value: Array, *arguments: Array) -> Array:
    return _log_probability(
        program, lambda x: Evidence(0.0, span=Span(-math.inf, x)), value, arguments
    )


def log_sf(program: Program, value: Array, *arguments: Array) -> Array:
    return _log_probability(
        program, lambda x: Evidence(0.0, span=Span(x, math.inf, has_low=False)), value, arguments
    )


def solved(
    program: Program,
    evidence: Evidence,
    arguments: Sequence[Array],
    *,
    is_checked: Numeric,
    wants_coordinates: bool = False,
) -> Ledger:
    if program.reweighting is not None:
        raise Refusal(program.reweighting)
    graph = program.graph
    values = Values(graph, dict(zip(graph.inputs[1:], arguments, strict=True)), is_checked)
    ledger = Ledger(values, program.facts, wants_coordinates=wants_coordinates)
    (result,) = graph.outputs
    solve(ledger, [Claim(result, np.arange(result.size), evidence)])
    return ledger


def _log_probability(
    program: Program, about: Callable[[Array], Evidence], value: Array, arguments: Sequence[Array]
) -> Array:
    """An impossible value can make anything that follows from it NaN, or fail a check.

    So a first pass, of which compilers keep only the tests, finds whether the value is possible.
    """
    vector = value.reshape(-1).astype(float)
    with checks.raising(False):
        first = solved(program, about(vector), arguments, is_checked=False).tally
    if first.is_impossible is None:
        return jnp.asarray(
            solved(program, about(vector), arguments, is_checked=True).tally.log_density
        )
    is_possible = ~first.is_impossible | (False if first.is_refused is None else first.is_refused)
    vector, *arguments = (gated(is_possible, x) for x in (vector, *arguments))
    second = solved(program, about(vector), arguments, is_checked=is_possible).tally
    return jnp.where(is_possible, second.log_density, -math.inf)
