"""Many steps of x <- a x + b at once, by composing neighbouring steps (Kogge and Stone, 1973)."""

import numpy as np

from quincunx.compiler.loops.ir import Value, pack, rarely, shuffle
from quincunx.compiler.lowering.arithmetic import FUNCTIONS


def continue_recurrence(state: Value, width: int, factors: Value, terms: Value) -> Value:
    """x before each lane's step. `state` points to `width` copies of x, and is moved on."""
    builder, lanes = state.builder, terms.lanes
    start = builder.load(state, terms.dtype, lanes)
    after = _composed(start, factors, terms)
    if terms.dtype.kind == "f" and lanes > 1:
        # Products of the factors must neither underflow nor magnify rounding errors.
        least, size = float(np.finfo(terms.dtype).tiny) ** (1 / lanes), abs(factors)
        is_mild = (size <= 1) & ((size >= least) | size.equals(0))
        after = rarely((~is_mild).any(), lambda: _one_by_one(start.lane(0), factors, terms), after)
    builder.store(state, after.lane(lanes - 1).spread(width))
    return _shifted(after, 1, start)


def _composed(start: Value, factors: Value, terms: Value) -> Value:
    distance = 1
    while distance < terms.lanes:
        terms = _step(_shifted(terms, distance, terms.like(-0.0)), factors, terms)
        factors = factors * _shifted(factors, distance, factors.like(1))
        distance *= 2
    return _step(start, factors, terms)


def _one_by_one(x: Value, factors: Value, terms: Value) -> Value:
    return pack([x := _step(x, factors.lane(at), terms.lane(at)) for at in range(terms.lanes)])


def _step(x: Value, factor: Value, term: Value) -> Value:
    return FUNCTIONS["add"](FUNCTIONS["mul"](factor, x), term)


def _shifted(vector: Value, distance: int, filler: Value) -> Value:
    return shuffle(filler, vector, range(vector.lanes - distance, 2 * vector.lanes - distance))
