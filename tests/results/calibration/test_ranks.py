"""Draws come from NumPy, so that the right answer is known."""

import numpy as np
import pytest
from scipy import signal, stats

from quincunx.results.calibration.ranks import ranks_of

CASES, CHAINS, DRAWS = 2000, 4, 100


def ranked(truth, draws):
    """Each case is a scalar of one site."""
    values = np.concatenate([np.broadcast_to(truth, draws[:, :1].shape), draws], axis=1)
    return ranks_of({"x": values}, np.random.default_rng(1))


def assert_uniform(ranks):
    """Also at the very ends, where too many dependent draws would heap them."""
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    extreme = int((np.abs(ranks - 0.5) > 0.495).sum())
    assert stats.binomtest(extreme, len(ranks), 0.01).pvalue > 1e-3


@pytest.mark.parametrize(
    "family", [stats.norm(), stats.bernoulli(0.5), stats.bernoulli(0.002), stats.poisson(2.0)]
)
def test_exact_draws_give_uniform_ranks_with_or_without_ties(family):
    random = np.random.default_rng(0)
    truth, draws = (family.rvs(x, random_state=random) for x in (CASES, (CHAINS, DRAWS, CASES)))
    assert_uniform(ranked(truth, draws).ranks)


@pytest.mark.parametrize(("correlation", "most_draws"), [(0.9, 20), (0.995, 4), (-0.8, 200)])
def test_autocorrelation_costs_draws_and_not_uniformity(correlation, most_draws):
    random = np.random.default_rng(0)
    shocks = random.normal(size=(CHAINS, DRAWS, CASES))
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    found = ranked(
        random.normal(size=CASES), signal.lfilter([1], [1, -correlation], shocks, axis=1)
    )
    assert_uniform(found.ranks)
    assert np.median(found.draws) <= most_draws


def test_a_site_that_is_sometimes_absent_is_ranked():
    random = np.random.default_rng(0)
    values = random.normal(size=(CHAINS, 1 + DRAWS, CASES))
    values[random.random(values.shape) < 0.3] = np.nan
    assert_uniform(ranked(values[0, 0], values[:, 1:]).ranks)


def test_rounding_is_a_tie_but_a_stuck_chain_is_not():
    found = ranked(np.array([1 + 2e-16, 1e-17, 1.001]), np.tile([1.0, 0.0, 1.0], (4, 100, 1)))
    assert found.varies.tolist() == [False, False, True]
    assert found.ranks[2] > 0.99
