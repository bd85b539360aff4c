"""Many steps of a linear recurrence at once, by composing neighbours (Kogge and Stone, 1973)."""

from typing import NamedTuple

import numpy as np

from quincunx.compiler.loops.ir import Value, pack, rarely, shuffle
from quincunx.compiler.lowering.arithmetic import multiply_add


class Steps(NamedTuple):
    """In each lane, x becomes `factors * (x + shifts) + terms`."""

    shifts: Value
    factors: Value
    terms: Value


def continue_recurrence(state: Value, width: int, steps: Steps) -> Value:
    """x before each lane's step. `state` points to `width` copies of x, and is moved on."""
    shifts, factors, terms = steps
    builder, lanes = state.builder, terms.lanes
    start = builder.load(state, terms.dtype, lanes)
    has_shifts = shifts.op != "constant" or shifts.detail != 0
    after = _composed(start, factors, multiply_add(factors, shifts, terms) if has_shifts else terms)
    if terms.dtype.kind == "f":
        # Products of the factors must neither underflow nor magnify rounding errors.
        least, size = float(np.finfo(terms.dtype).tiny) ** (1 / lanes), abs(factors)
        is_mild = (size <= 1) & ((size >= least) | size.equals(0))
        after = rarely((~is_mild).any(), lambda: _one_by_one(start.lane(0), steps), after)
    builder.store(state, after.lane(lanes - 1).spread(width))
    return _shifted(after, 1, start)


def _composed(start: Value, factors: Value, terms: Value) -> Value:
    distance = 1
    while distance < terms.lanes:
        terms = multiply_add(factors, _shifted(terms, distance, terms.like(-0.0)), terms)
        factors = factors * _shifted(factors, distance, factors.like(1))
        distance *= 2
    return multiply_add(factors, start, terms)


def _one_by_one(x: Value, steps: Steps) -> Value:
    lanes = ([operand.lane(at) for operand in steps] for at in range(steps.terms.lanes))
    return pack([x := multiply_add(factor, x + shift, term) for shift, factor, term in lanes])


def _shifted(vector: Value, distance: int, filler: Value) -> Value:
    return shuffle(filler, vector, range(vector.lanes - distance, 2 * vector.lanes - distance))
