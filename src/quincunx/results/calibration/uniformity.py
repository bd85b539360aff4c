"""Whether ranks are uniform on (0, 1), by three tests that are exact for any number of them."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from quincunx.results.rows import Floats

_LEAST_RANK = 2.0**-53


class Uniformity(NamedTuple):
    """For each quantity. For a normal posterior, `bias` and `error` are in units of its sd."""

    bias: Floats  # Positive if the draws are above the truth.
    error: Floats  # Over 1 if the truth is further off than the draws' spread allows for.
    p_values: Floats  # Of the bias, of the error, and of any other shape, stacked.


def uniformity(ranks: Floats) -> Uniformity:
    """Of ranks with shape (replication, quantity).

    The normal scores of uniform ranks are standard normal, so their mean is normal and their
    variance chi-squared. Kolmogorov's distance sees any other departure, given enough ranks.
    """
    count = len(ranks)
    scores = stats.norm.ppf(ranks.clip(_LEAST_RANK, 1.0 - _LEAST_RANK))
    bias, error = -scores.mean(axis=0), scores.std(axis=0, ddof=1)
    squares, freedom = (count - 1) * error**2, count - 1
    p_values = [
        2.0 * stats.norm.sf(np.abs(bias) * np.sqrt(count)),
        2.0 * np.minimum(stats.chi2.cdf(squares, freedom), stats.chi2.sf(squares, freedom)),
        stats.ks_1samp(ranks, stats.uniform.cdf, axis=0).pvalue,
    ]
    return Uniformity(bias, error, np.stack(p_values))
