"""Rank-normalised R-hat and effective sample sizes, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and the values
are ArviZ's.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from quincunx.results.ranks import normal_scores, quantile
from quincunx.results.rows import Floats, Rows

FEWEST_DRAWS = 8  # Diagnostics need two halves of a chain, of four draws each.
TAILS = (0.05, 0.95)
_DIRECT_LAGS = (8, 32)  # Most autocorrelations end sooner than a Fourier transform would pay.


def least_ess(draws: Mapping[str, NDArray[Any]]) -> float:
    """The lowest bulk or tail ESS of any scalar that varies, or zero if none has one."""
    rows = Rows(draws, {})
    sizes = rows.map(diagnostics, np.arange(len(rows)))[1:]
    return float(np.nanmin(sizes)) if np.isfinite(sizes).any() else 0.0


def diagnostics(draws: Floats) -> Floats:
    """R-hat, bulk ESS and tail ESS, stacked, for draws of shape (row, chain, draw)."""
    return diagnostics_and_order(draws)[0]


def diagnostics_and_order(draws: Floats) -> tuple[Floats, Floats]:
    """Also each row's draws in order, which come free.

    Constants, draws that are not finite, and chains that are too short have NaN for diagnostics.
    """
    rows, chains, length = draws.shape
    pooled, table = draws.reshape(rows, chains * length), np.full((3, rows), np.nan)
    if length < FEWEST_DRAWS or not rows:
        return table, np.sort(pooled)
    spread = np.ptp(pooled, axis=1)
    if not (varies := np.isfinite(spread) & (spread > 0)).all():
        table[:, varies] = diagnostics(draws[varies])
        return table, np.sort(pooled)

    half = length // 2
    split = np.delete(draws, half, axis=2).reshape(rows, -1) if length % 2 else pooled
    scores, ordered = normal_scores(split)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(axis=1, keepdims=True)
    distances = split - median
    folded, _ = normal_scores(np.abs(distances, out=distances))
    parts = max(2 * chains, 4)  # R-hat compares chains, so a lone one is cut in quarters.
    table[0] = np.fmax(_r_hat(scores, parts), _r_hat(folded, parts))

    if length % 2:
        ordered = np.sort(pooled)
    tails = [split <= quantile(ordered, share)[:, None] for share in TAILS]
    bulk, low, high = _ess([x.reshape(rows, 2 * chains, half) for x in (scores, *tails)])
    table[1], table[2] = bulk, np.minimum(low, high)
    return table, ordered


def _r_hat(scores: Floats, parts: int) -> Floats:
    length = scores.shape[1] // parts
    chains = scores[:, : parts * length].reshape(len(scores), parts, length)
    means = np.vecdot(chains, np.ones(length)) / length
    squares = np.vecdot(chains, chains) - length * means**2
    within = np.maximum(squares.sum(axis=1), 0.0) / (parts * (length - 1))
    r_hat: Floats = np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length)
    return r_hat


def _ess(kinds: list[NDArray[Any]]) -> Floats:
    """Of several arrays of shape (row, chain, draw). Each row takes only the lags that it needs."""
    rows, chains, length = kinds[0].shape
    # Zeros between the chains let one dot product serve them all.
    padded = np.empty((len(kinds) * rows, chains, length + _DIRECT_LAGS[-1]))
    padded[..., length:] = 0.0
    series = np.concatenate(kinds, out=padded[..., :length])
    means = np.vecdot(series, np.ones(length)) / length
    series -= means[..., None]
    between = means.var(axis=1, ddof=1)[:, None]

    times, waiting = np.empty(len(padded)), np.arange(len(padded))
    for lags in (*(lags for lags in _DIRECT_LAGS if lags < length), length):
        covariances = _lagged_products(padded, lags) / (chains * length)
        variance = covariances[:, :1]
        correlations = 1 - (variance * length / (length - 1) - covariances) / (variance + between)
        times[waiting], is_open = _autocorrelation_time(correlations, length)
        if not is_open.any():
            break
        waiting, padded, between = waiting[is_open], padded[is_open], between[is_open]
    total = chains * length
    sizes: Floats = total / np.maximum(times, 1 / math.log10(total))
    sizes[np.isnan(times)] = total  # For a tail that no draw is in.
    return sizes.reshape(len(kinds), rows)


def _lagged_products(padded: Floats, lags: int) -> Floats:
    """For each row and lag, the sum over chains and draws."""
    if lags > _DIRECT_LAGS[-1]:
        size = 1 << (2 * lags - 1).bit_length()
        spectra = np.fft.rfft(padded[..., :lags], size)
        return np.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=1), size)[:, :lags]
    joined = padded.reshape(len(padded), -1)
    shape = (len(joined), lags, joined.shape[1] - lags)
    shifted = as_strided(joined, shape, (*joined.strides, joined.itemsize), writeable=False)
    products: Floats = np.vecdot(shifted[:, :1], shifted)
    return products


def _autocorrelation_time(correlations: Floats, length: int) -> tuple[Floats, NDArray[np.bool_]]:
    """By Geyer's initial monotone sequence, and whether more lags would add to it.

    Lags are summed in pairs, each no greater than the one before, until a pair is not positive.
    """
    most_pairs = (length - 1) // 2
    count = min(correlations.shape[1] // 2, most_pairs)
    correlations[:, 0] = 1.0
    even = correlations[:, : 2 * count : 2]
    pairs = even + correlations[:, 1 : 2 * count : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_open = is_summed[:, -1] & (count < most_pairs)
    is_summed[:, -1] = False
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_summed)
    end = np.arange(len(pairs)), is_summed.sum(axis=1)
    # The first lag of the last pair counts once, which steadies the estimate for antithetic chains.
    rest = np.where((even[end] > 0) | (pairs[end] >= 0), even[end], 0.0)
    return np.where(np.isnan(pairs[:, 0]), np.nan, 2 * total + rest - 1), is_open
