"""Rough diagnostics, at a twentieth of the cost, that tell which rows are worth the full ones.

A draw's rank is known only to one of six bins, and a chain only by how many draws of each of its
stretches are in each bin. A stretch is at most 64 draws, so that a count is that of a word's bits.
"""

import math

import numpy as np

from quincunx.results.rows import Floats, Indices, Rows

FEWEST_SCREENED = 16  # Draws in a chain.
_STRETCHES = 8  # Of each chain.
_WORD = 64
_ROWS_AT_ONCE = 32
_EDGES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# What each bin scores for the centre, the spread, and the two tails.
_SCORES = np.array(
    [
        [-2.1, -1.1, -0.3, 0.3, 1.1, 2.1],
        [1.8, 0.6, -0.8, -0.8, 0.6, 1.8],
        [1.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        [0.0, 0.0, 0.0, 0.0, 0.0, 1.0],
    ]
)
# A score less the top bin's is a sum of steps, one for each edge that the draw is not above.
_STEPS = -np.diff(_SCORES)
_STEPS_OF_SQUARES = -np.diff((_SCORES - _SCORES[:, -1:]) ** 2)


def rough_diagnostics(rows: Rows, indices: Indices) -> tuple[Floats, Floats]:
    """Estimates of R-hat and of the lesser of bulk and tail ESS. They are NaN for a constant."""
    step = math.ceil(rows.length / (_STRETCHES * _WORD))
    length = rows.length // step // _STRETCHES
    shares = _counts(rows, indices, step, length) / length  # By row, edge and stretch.
    stretches, overall = shares.shape[2], shares.mean(axis=2, keepdims=True)
    variances = (_STEPS_OF_SQUARES @ overall - (_STEPS @ overall) ** 2)[..., 0]
    variances[variances < 1e-9] = np.nan
    deviations = _STEPS @ (shares - overall)
    of_stretches = np.vecdot(deviations, deviations) / (stretches - 1) / variances

    parts = max(2 * rows.chains, 4)
    each = stretches // parts
    deviations = deviations[:, :2].reshape(len(indices), 2, parts, each) @ np.full(each, 1 / each)
    of_parts = np.vecdot(deviations, deviations) / (parts - 1) / variances[:, :2]
    r_hat = np.sqrt(1 + np.fmax.reduce(of_parts, axis=1) - 1 / (each * length))
    return r_hat, stretches / np.maximum(np.fmax.reduce(of_stretches, axis=1), 1e-9)


def _counts(rows: Rows, indices: Indices, step: int, length: int) -> Floats:
    """How many of each stretch's `length` draws, `step` apart, are not above each edge."""
    chains, used = rows.chains, _STRETCHES * length * step
    counts = np.empty((len(indices), len(_EDGES), chains * _STRETCHES))
    words = np.empty((min(len(indices), _ROWS_AT_ONCE), chains, _STRETCHES, _WORD))
    words[..., length:] = np.nan  # Which no comparison counts.
    for at in range(0, len(indices), _ROWS_AT_ONCE):
        chosen = indices[at : at + _ROWS_AT_ONCE]
        block = words[: len(chosen)]
        for where, values in rows.pieces(chosen):
            stretches = values[:, -used::step].reshape(chains, _STRETCHES, length, -1)
            block[where, ..., :length] = stretches.transpose(3, 0, 1, 2)
        sample = np.sort(block[..., : length : math.ceil(length / 4)].reshape(len(block), -1))
        edges = sample[:, (_EDGES * sample.shape[1]).astype(int), None]
        bits = np.packbits(block.reshape(len(block), 1, -1) <= edges).view(np.uint64)
        counts[at : at + len(block)] = np.bitwise_count(bits).reshape(len(block), len(_EDGES), -1)
    return counts
