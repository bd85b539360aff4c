"""Draws replaced by the normal quantiles of their ranks, which any distribution has moments of."""

import math
from functools import lru_cache

import numpy as np

from quincunx.results.rows import Floats, Indices


def normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Each row's scores, and its values in order. They must be finite. Ties share a mean rank."""
    count = values.shape[1]
    places, ordered = _sort(values)
    by_half_rank = _quantiles(count)
    scores = np.empty(values.size)
    scores[places] = by_half_rank[::2]

    is_repeat = np.zeros(values.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=is_repeat[:, 1:])
    repeats = np.flatnonzero(is_repeat)
    if repeats.size:
        breaks = np.flatnonzero(repeats[1:] != repeats[:-1] + 1)
        firsts, lasts = repeats[np.append(0, breaks + 1)] - 1, repeats[np.append(breaks, -1)]
        shared = by_half_rank[firsts % count + lasts % count]
        scores[places.take(firsts)] = shared
        scores[places.take(repeats)] = np.repeat(shared, lasts - firsts)
    return scores.reshape(values.shape), ordered


def quantile(ordered: Floats, share: float) -> Floats:
    """Of each row of values that are in order, by linear interpolation."""
    position = share * (ordered.shape[1] - 1)
    below, above = ordered[:, math.floor(position)], ordered[:, math.ceil(position)]
    return np.where(below == above, below, below + (above - below) * (position % 1))


def _sort(values: Floats) -> tuple[Indices, Floats]:
    """Where in the flattened array each row's least to greatest values are, and those values.

    `sort` is three times faster than `argsort`, so each value carries its position in its last
    bits. Those that differ only there may come out of order, and are then put right.
    """
    rows, count = values.shape
    last_bits = (1 << count.bit_length()) - 1
    places = values.view(np.int64) & ~last_bits
    places |= np.arange(count)
    places.view(np.float64).sort()
    places &= last_bits
    places += np.arange(rows)[:, None] * count
    ordered = values.take(places, mode="wrap")
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
        order = ordered[row].argsort(kind="stable")  # Linear for what is nearly in order.
        places[row], ordered[row] = places[row, order], ordered[row, order]
    return places, ordered


@lru_cache(maxsize=4)
def _quantiles(count: int) -> Floats:
    """Blom's scores of the ranks 1, 1.5, 2, ..., `count`."""
    from statistics import NormalDist  # SciPy's would take longer to import than many fits.

    shares = (np.arange(count) / 2 + 0.625) / (count + 0.25)
    lower = np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
    return np.concatenate([lower, -lower[-2::-1]])
