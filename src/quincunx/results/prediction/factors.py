"""Choosing seeds whose draws the model's factors allow.

A factor that is either constant or prohibitive is a constraint, which rejection respects exactly.
Any other might be a likelihood, which must not reweight a prior.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from quincunx.errors import ModelError, warn_user
from quincunx.results.each_draw import EachDraw, Stacks

_PROHIBITIVE = -1e5  # A log weight that stands for minus infinity.
_LEAST_TRIES = 1000  # At a time.
_MOST_TRIES = 10_000  # For each draw that is allowed.


def allowed_seeds(
    log_weights: EachDraw,
    places: Sequence[str],
    stacks: Stacks,
    count: int,
    generator: np.random.Generator,
) -> NDArray[np.uint64]:
    """`log_weights` takes a draw's `stacks` and seed, and gives the factors at these `places`."""
    seeds, waiting = np.zeros(count, np.uint64), np.arange(count)
    floors, tries = None, 0
    while len(waiting):
        rows = np.repeat(waiting, -(-_LEAST_TRIES // len(waiting)))
        candidates = generator.integers(2**64, size=len(rows), dtype=np.uint64)
        weights = np.array(log_weights(len(rows), [*(x[rows] for x in stacks), candidates]))
        if floors is None:
            floors = np.array([[_floor(*pair)] for pair in zip(weights, places)])
        is_refused = weights <= floors
        is_allowed = ~is_refused.any(axis=0)
        done, firsts = np.unique(rows[is_allowed], return_index=True)
        seeds[done] = candidates[is_allowed][firsts]
        waiting, tries = np.setdiff1d(waiting, done), tries + len(rows)
        if len(waiting) and tries > _MOST_TRIES * (count - len(waiting) + 10):
            raise ModelError(
                f"{places[is_refused.sum(axis=1).argmax()]} rules out nearly every draw: after "
                f"{tries:,} tries, only {count - len(waiting):,} of {count:,} were allowed. Put "
                "the constraint in the distribution, by Truncated or an OrderedTransform."
            )
    return seeds


def _floor(weights: NDArray[np.float64], place: str) -> float:
    """The greatest log weight at which to reject a draw."""
    possible = weights[weights != -np.inf]
    mild = possible[~(possible <= _PROHIBITIVE)]
    if len(mild) > 1 and (mild == mild[0]).all():
        return _PROHIBITIVE
    if len(possible) > 1:
        warn_user(
            UserWarning(
                f"{place} is a factor that gives the draws unequal weights, which predict ignores. "
                "That is right for a likelihood. If it is part of the prior, draw from that with "
                "mcmc and no observations."
            )
        )
    return -np.inf
