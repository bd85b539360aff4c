"""One metric and one step size for all chains, from their draws in a stage of warm-up."""

from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from quincunx.compiler.jit import jit
from quincunx.mcmc.chain import COLUMNS
from quincunx.mcmc.estimators import (
    LARGEST_DENSE,
    LARGEST_LOW_RANK,
    RANK,
    RIDGE,
    fit_directions,
    fit_factor,
)
from quincunx.mcmc.metrics import Dense, Diagonal, LowRank, Metric
from quincunx.mcmc.reviews import Rows

_LARGEST_POOLED_DENSE = 512
_DENSE_PER_CHAIN = 32  # Dimensions that one chain's warm-up has the draws for.
_ROWS_PER_DIMENSION = 1.5  # The fewest for a dense fit.
_FEWEST_FOR_DIRECTIONS = 100
_OUTLYING = 25.0  # A gradient's squared length, over the median one's.
_MOST_CORRECTION = 1.1  # Of the logarithm of the step size, by one stage.


def diagonal_metric(scale: Any, chains: int) -> Metric:
    """In the richest form that so many chains can fit."""
    dim = len(scale)
    if dim <= min(max(_DENSE_PER_CHAIN * chains, LARGEST_DENSE), _LARGEST_POOLED_DENSE):
        factor: Any = np.diag(scale)
        return Dense(factor, factor)
    none: Any = np.zeros((RANK, dim))
    return LowRank(scale, none, none[0, :RANK]) if dim <= LARGEST_LOW_RANK else Diagonal(scale)


def pooled_metric(old: Metric, draws: Rows, gradients: Rows, groups: Any, chains: int) -> Metric:
    """From rows that are each in a group. Groups may be in different modes, so each is centred.

    A few chains that are still far out would swamp the rest, so their rows are left out.
    """
    steepness = np.square(gradients / np.median(np.abs(gradients), axis=0).clip(1e-150))
    lengths = steepness.sum(axis=1)
    is_usual = lengths <= _OUTLYING * np.median(lengths)
    draws, gradients = (_centred(rows, groups, is_usual) for rows in (draws, gradients))
    scale = (np.square(draws).sum(axis=0) / np.square(gradients).sum(axis=0)) ** 0.25
    scale = np.where((scale > 0.0) & (scale < np.inf), scale, _scale_of(old))
    count, dim = np.count_nonzero(is_usual) - len(np.unique(groups)), len(scale)
    if isinstance(old, Dense) and count > _ROWS_PER_DIMENSION * dim + 10:
        factor = scale[:, None] * _fit(fit_factor)(draws / scale, gradients * scale, RIDGE, dim)
        if np.isfinite(factor).all():
            return Dense(factor, factor.T)
    if isinstance(old, LowRank) and count >= _FEWEST_FOR_DIRECTIONS:
        directions, stretch = _fit(fit_directions)(draws / scale, gradients * scale)
        if np.isfinite(stretch).all():
            return LowRank(scale, directions, stretch)
    return diagonal_metric(scale, chains)


def log_correction(statistics: Rows, target: float) -> float:
    """To the step size. For a normal posterior, the acceptance rate is 2 Φ(-c step²)."""
    found, wanted = (
        NormalDist().inv_cdf(0.5 * min(max(rate, 1e-3), 0.999))
        for rate in (float(statistics[..., COLUMNS["acceptance_rate"]].mean()), target)
    )
    return float(np.clip(0.5 * np.log(wanted / found), -_MOST_CORRECTION, _MOST_CORRECTION))


def _centred(rows: Rows, groups: Any, is_used: Any) -> Rows:
    """Zero where a row is not used."""
    centred = np.zeros_like(rows)
    for group in np.unique(groups[is_used]):
        members = is_used & (groups == group)
        offsets = rows[members] - rows[members][0]  # Exactly zero if the chains are stuck.
        centred[members] = offsets - offsets.mean(axis=0)
    return centred


def _scale_of(metric: Any) -> Any:
    return np.linalg.norm(metric.factor, axis=1) if isinstance(metric, Dense) else metric.scale


@cache
def _fit(function: Any) -> Any:
    """On the host, where the code is cached on disk and a small factorisation is quickest."""
    return jit(function)
