"""Comparing draws, of shape (chain, draw, ...), with known answers."""

import numpy as np
from arviz_stats.base import array_stats

MOST_ERRORS = 4.5
LEAST_ESS = 400


def ess(draws):
    return array_stats.ess(draws, chain_axis=0, draw_axis=1, method="mean")


def mean_and_error(draws):
    sizes = ess(draws)
    assert np.min(sizes) > LEAST_ESS  # Poor mixing must not widen a bound.
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1) / np.sqrt(sizes)


def sd_and_error(draws):
    """By the delta method, with the squares' own ESS: NUTS mixes them more slowly than means."""
    variance, error = mean_and_error((draws - draws.mean(axis=(0, 1))) ** 2)
    return np.sqrt(variance), error / (2 * np.sqrt(variance))


def assert_mean(draws, exact):
    mean, error = mean_and_error(np.asarray(draws, float))
    np.testing.assert_array_less(np.abs(mean - exact) / error, MOST_ERRORS)


def assert_moments(draws, mean, sd):
    standardised = (draws - mean) / sd
    assert_mean(standardised, 0.0)
    assert_mean(standardised**2, 1.0)
