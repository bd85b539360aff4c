"""Where in the posterior the divergences happen."""

import math
from collections.abc import Collection
from functools import partial

import numpy as np
from numpy.typing import NDArray

from quincunx.results.ranks import normal_scores
from quincunx.results.rows import Floats, Indices, Rows

_MOST_EPISODES = 200
_MOST_COMPARED = 1000  # Draws, against which those that diverged are ranked.
_DRAWS_BETWEEN_EPISODES = 5
_LEAST_SHIFT = 0.5  # Standard deviations. A smaller one would not help to find the cause.
_FALSE_ALARMS = 0.1
_MOST_NAMED = 3


def whereabouts(rows: Rows, parameters: Collection[str], diverging: NDArray[np.bool_]) -> list[str]:
    """A clause for each row that is associated with the divergences."""
    found = associated(rows, parameters, diverging)
    return [_clause(rows, index, diverging, is_low=shift < 0) for index, shift in found.items()]


def associated(
    rows: Rows, parameters: Collection[str], diverging: NDArray[np.bool_]
) -> dict[int, float]:
    """Rows that are unusually low or high at divergences, one for a site and the clearest first.

    With each comes its shift there, in standard deviations.
    """
    episodes = _episodes(diverging)
    others = np.arange(0, diverging.size, math.ceil(diverging.size / _MOST_COMPARED))
    indices = rows.of_sites(parameters)
    shifts = rows.map(partial(_shifts, episodes, others), indices)
    evidence = 0.5 * len(episodes) * shifts**2 - rows.log_tries(indices) + math.log(_FALSE_ALARMS)
    found = np.flatnonzero((evidence > 0) & (np.abs(shifts) > _LEAST_SHIFT))
    found = found[np.argsort(-evidence[found])]
    _, firsts = np.unique(rows.site_numbers(indices[found]), return_index=True)
    # The effects of a hierarchy follow its scale faintly, which is no help.
    return {
        int(indices[at]): float(shifts[at])
        for at in found[np.sort(firsts)][:_MOST_NAMED]
        if abs(shifts[at]) > 0.6 * np.abs(shifts[found]).max()
    }


def _episodes(diverging: NDArray[np.bool_]) -> Indices:
    """A stuck chain diverges again and again at one point, which is only one piece of evidence."""
    draws = np.flatnonzero(diverging)
    firsts = draws[np.diff(draws, prepend=-np.inf) > _DRAWS_BETWEEN_EPISODES]
    return firsts[:: math.ceil(len(firsts) / _MOST_EPISODES)]


def _shifts(episodes: Indices, others: Indices, draws: Floats) -> Floats:
    """The mean normal score of each row's draws at the episodes."""
    pooled = draws.reshape(len(draws), math.prod(draws.shape[1:]))
    scores, _ = normal_scores(np.nan_to_num(pooled.take(np.append(episodes, others), axis=1)))
    shifts: Floats = scores[:, : len(episodes)].mean(axis=1)
    return shifts


def _clause(rows: Rows, index: int, diverging: NDArray[np.bool_], is_low: bool) -> str:
    (draws,) = rows.gather(np.array([index]))
    middle, is_positive = np.median(draws[diverging]), (draws >= 0).all()
    if is_low:
        how, side, share = "small" if is_positive else "low", "below", np.mean(draws <= middle)
    else:
        how, side, share = "large" if is_positive else "high", "above", np.mean(draws >= middle)
    return (
        f"when {rows.name(index)} is {how} ({side} {middle:.3g} for half of them, but for "
        f"{100 * share:.2g}% of all draws)"
    )
