"""Rough diagnostics, at a twentieth of the cost, that tell which rows are worth the full ones.

A draw's rank is known only to one of six bins, and a chain only by how many draws of each of its
stretches are in each bin. A stretch is at most 64 draws, so that a count is that of a word's bits.
After a small fit each call to NumPy costs more than its arithmetic, so the calls are few.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.results.rows import Floats, arithmetic_on_rows

FEWEST_SCREENED = 16  # Draws in a chain.
_STRETCHES = 8  # Of each chain.
_WORD = 64
_ROWS_AT_ONCE = 16
_ROWS_SCORED_AT_ONCE = 512  # Each takes 5 kB, more than the draws of a short fit do.
_EDGES = (0.05, 0.25, 0.5, 0.75, 0.95)
# What each bin scores for the centre, the spread, and the two tails.
_SCORES = np.array(
    [
        [-4.2, -3.2, -2.4, -1.8, -1.0, 0.0],
        [0.0, -1.2, -2.6, -2.6, -1.2, 0.0],
        [1.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    ]
)
# A score, or its square, is a sum of steps: one for each edge that the draw is not above.
_STEPS = -np.diff([*_SCORES, *_SCORES**2])
_KINDS = len(_SCORES)


def rough_diagnostics(sites: list[NDArray[Any]]) -> Floats:
    """R-hat squared less one, and one over ESS, for each row of arrays of (chain, draw, row).

    Each is the worst over the kinds of score, and is -inf for a constant.
    """
    chains, draws = sites[0].shape[:2]
    step = math.ceil(draws / (_STRETCHES * _WORD))
    length = draws // step // _STRETCHES
    with arithmetic_on_rows():
        counts = np.concatenate([_counts(block, length) for block in _blocks(sites, step, length)])
    firsts = range(0, len(counts), _ROWS_SCORED_AT_ONCE)
    parts = (counts[first : first + _ROWS_SCORED_AT_ONCE] for first in firsts)
    return np.concatenate([_worst_scores(part, chains, length) for part in parts])


def _worst_scores(counts: NDArray[np.uint8], chains: int, length: int) -> Floats:
    to_means, to_variances, floor = _averages(chains, length)
    means = (_STEPS @ counts) @ to_means
    scores, mean_squares = means[:, :_KINDS], means[:, _KINDS:, -1:]
    squares = scores * scores
    variances = mean_squares - squares[..., -1:]
    ratios = (squares @ to_variances) / (variances + 1e-9) - floor
    worst: Floats = np.maximum.reduce(ratios, axis=1, where=variances > 1e-9, initial=-np.inf)
    return worst


def _blocks(sites: list[NDArray[Any]], step: int, length: int) -> Iterator[Floats]:
    """Arrays of (row, chain, stretch, draw), each padded with NaN, which no comparison counts."""
    chains, filled = len(sites[0]), 0
    block = np.empty(
        (min(sum(x.shape[2] for x in sites), _ROWS_AT_ONCE), chains, _STRETCHES, _WORD)
    )
    block[..., length:] = np.nan
    for site in sites:
        shape = (chains, _STRETCHES, length, site.shape[2])
        rest = site[:, -_STRETCHES * length * step :: step].reshape(shape).transpose(3, 0, 1, 2)
        while len(rest):
            count = min(len(rest), len(block) - filled)
            block[filled : filled + count, ..., :length], rest = rest[:count], rest[count:]
            filled = (filled + count) % len(block)
            if not filled:
                yield block
    if filled:
        yield block[:filled]


def _counts(block: Floats, length: int) -> NDArray[np.uint8]:
    """By row, edge and stretch, how many draws are not above the edge."""
    rows = len(block)
    sample = block[..., : length : math.ceil(length / 4)].copy().reshape(rows, 1, -1)
    sample.sort()
    edges = sample.take([int(share * sample.shape[2]) for share in _EDGES], axis=2)
    bits = np.packbits(block.reshape(rows, 1, -1) <= edges.reshape(rows, -1, 1))
    counts: NDArray[np.uint8] = np.bitwise_count(bits.view(np.uint64))
    return counts.reshape(rows, len(_EDGES), -1)


@lru_cache(maxsize=8)
def _averages(chains: int, length: int) -> tuple[Floats, Floats, Floats]:
    """Two linear maps, and what independent draws would leave in the results of the second.

    The first takes the stretches' sums to the means of stretches, of half chains and of all. The
    second takes those means' squares to the variance between half chains, and that of the mean.
    """
    stretches, parts = chains * _STRETCHES, max(2 * chains, 4)
    each = stretches // parts
    groups = [np.eye(stretches), np.eye(parts).repeat(each, axis=0), np.ones((stretches, 1))]
    to_means = np.hstack([group / (length * group.sum(axis=0)) for group in groups])
    between_parts = np.repeat([0, 1, -parts], [stretches, parts, 1]) / (parts - 1)
    of_the_mean = np.repeat([1 / stretches, 0, -1], [stretches, parts, 1]) / (stretches - 1)
    return to_means, np.stack([between_parts, of_the_mean], 1), np.array([1 / (each * length), 0])
