"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from quincunx.optimize.target import Vector
from quincunx.variational.proposal import Proposal, Task

HIGHEST_RELIABLE_K = 0.7

_FEWEST_JUDGED, _USUALLY_JUDGED, _MOST_JUDGED = 250, 1000, 4000  # Draws.
_SHORTEST_TAIL = 5
_NEGLIGIBLE_SPREAD = 1e-3  # Of the largest log weights: below it they are as good as constant.
_EVEN_WEIGHTS = 0.2  # The standard deviation of their logarithms.
_ENOUGH_EFFECTIVE = 0.6  # As a share of the draws that have weights.
_FEWEST_EFFECTIVE = 0.1  # As a share of the draws, when the weights are not reliable.


def draws_to_judge(task: Task) -> int:
    """The estimate of k is noisy, so there are more unless they would cost much."""
    return max(task.draws, _MOST_JUDGED if task.target.dim <= 200 else _USUALLY_JUDGED)


def evaluate_until_clear(
    evaluate: Callable[[Vector], Vector], proposal: Proposal, *, is_costly: bool, draws: int
) -> Vector:
    """The model's log density at the leading draws, and at more of them while k is in doubt.

    If it `is_costly`, then evaluating every draw would take many times as long as the fit did.
    """
    points, fewest = proposal.points, max(draws, _USUALLY_JUDGED)
    if proposal.is_resampled and not is_costly:
        fewest = len(points)
    if is_costly and not proposal.is_resampled:
        points, fewest = points[:_USUALLY_JUDGED], _FEWEST_JUDGED
    values = evaluate(points[:fewest])
    while (done := len(values)) < len(points):
        if _is_enough(values - proposal.log_densities[:done], proposal.is_resampled):
            break
        values = np.append(values, evaluate(points[done : 4 * done]))
    return values


def smooth(log_weights: Vector) -> tuple[Vector, float]:
    """Log weights whose largest are replaced by quantiles of a fitted Pareto tail, and its shape.

    The shape k is -inf if the weights have no tail, and inf if too few count to fit one.
    """
    count = len(log_weights)
    length = _tail_length(count)
    order = np.argpartition(log_weights, count - length - 1)
    largest = order[-length:][np.argsort(log_weights[order[-length:]])]
    if not np.spacing(abs(highest := log_weights[largest[-1]])) < 1.0:  # Rounding hides them.
        return np.where(log_weights > -np.inf, 0.0, -np.inf), math.inf
    smoothed = log_weights - highest
    cutoff = smoothed[order[-length - 1]]
    if cutoff > -_NEGLIGIBLE_SPREAD:
        return smoothed, -math.inf
    cutoff = max(cutoff, math.log(np.finfo(float).tiny))
    tail = largest[smoothed[largest] > cutoff]
    if len(tail) < _SHORTEST_TAIL:
        return smoothed, math.inf
    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(np.exp(smoothed[tail]) - np.exp(cutoff))
        if not math.isfinite(k):
            return smoothed, math.inf
        survival = 1.0 - (np.arange(len(tail)) + 0.5) / len(tail)
        quantiles = scale * np.expm1(-k * np.log(survival)) / k
        smoothed[tail] = np.minimum(np.log(quantiles + np.exp(cutoff)), 0.0)
    return smoothed, k


def resample(
    log_weights: Vector, k: float, count: int, generator: np.random.Generator
) -> NDArray[np.intp]:
    """The indices of `count` draws, chosen systematically by weight and then shuffled.

    Unreliable weights would give many copies of a few draws, with far too little spread. So they
    are raised to a power below 1, which leaves enough of them to count.
    """
    if k > HIGHEST_RELIABLE_K:
        log_weights = _tempered(log_weights, _FEWEST_EFFECTIVE * min(count, len(log_weights)))
    order = generator.permutation(len(log_weights))  # Or even marks could fall on one path's turns.
    totals = np.cumsum(np.exp(log_weights[order] - log_weights.max()))
    marks = (np.arange(count) + generator.random()) * (totals[-1] / count)
    return generator.permutation(order[np.searchsorted(totals, marks)])


def _tail_length(count: int) -> int:
    return int(min(count / 5, 3 * math.sqrt(count)))


def _is_enough(log_weights: Vector, is_resampled: bool) -> bool:
    """Whether more draws would neither move k across its threshold nor much help resampling."""
    if not np.isfinite(log_weights).all():
        return False
    smoothed, k = smooth(log_weights)
    if is_resampled and _effective_count(smoothed) < _ENOUGH_EFFECTIVE * len(smoothed):
        return False
    if log_weights.std() < _EVEN_WEIGHTS:
        return k < HIGHEST_RELIABLE_K
    standard_error = (1 + HIGHEST_RELIABLE_K) / math.sqrt(_tail_length(len(log_weights)))
    # A missed warning costs more than a needless one.
    return not -2.5 < (k - HIGHEST_RELIABLE_K) / standard_error < 0.5


def _fit_pareto(excesses: Vector) -> tuple[float, float]:
    """The shape and scale for sorted values, by Zhang and Stephens's (2009) empirical Bayes."""
    count = len(excesses)
    points = 30 + math.isqrt(count)
    spread = 1.0 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1.0 / excesses[-1] + spread / (3.0 * excesses[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(rates, excesses)).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1.0)
    rate = np.average(rates, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-rate * excesses).mean()
    # The paper's weak prior is worth ten observations at 0.5.
    return float((count * shape + 5.0) / (count + 10.0)), float(-shape / rate)


def _effective_count(log_weights: Vector) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def _tempered(log_weights: Vector, fewest: float) -> Vector:
    tempered: Vector = log_weights - log_weights.max()
    for _ in range(100):
        if _effective_count(tempered) >= fewest:
            break
        tempered *= 0.8
    return tempered
