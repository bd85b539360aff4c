"""The Poisson, Binomial and Categorical samplers, with enough draws to expose an approximation."""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats

from quincunx import distributions as dist
from quincunx.compiler.jit import jit

DRAWS = 200_000
SIGNIFICANCE = 1e-5
BOTH_WIDTHS = pytest.mark.parametrize("x64", [True, False], ids=["float64", "float32"])


@cache
def sampler(family):
    return jit(lambda *x: family(*x).sample(jax.random.key(0), DRAWS), backend="native")


def draw(family, x64, *parameters):
    with jax.enable_x64(x64):
        draws = sampler(family)(*map(np.float64 if x64 else np.float32, parameters))
    assert draws.dtype == (np.int64 if x64 else np.int32)
    return draws


def assert_follows(draws, exact):
    """A chi-square test, in bins that narrow towards both tails."""
    levels = stats.norm.cdf(np.linspace(-3.6, 3.6, 60))
    is_wide = exact.std() > 1e3  # SciPy's quantiles fail for huge counts.
    edges = stats.norm(exact.mean(), exact.std()).ppf(levels) if is_wide else exact.ppf(levels)
    edges = np.unique(np.floor(edges))
    edges = edges[exact.sf(edges) * DRAWS > 10]
    found = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = DRAWS * np.diff(exact.cdf(edges), prepend=0, append=1)
    assert stats.chisquare(found, expected).pvalue > SIGNIFICANCE
    if is_wide:  # A count that passed through float32 would be a multiple of a power of 2.
        assert stats.chisquare(np.bincount(draws % 16, minlength=16)).pvalue > SIGNIFICANCE


@BOTH_WIDTHS
@pytest.mark.parametrize("rate", [1e-3, 0.7, 9.99, 10.0, 14.6, 300.0, 1e6, 2e9])
def test_poisson(rate, x64):
    assert_follows(draw(dist.Poisson, x64, rate), stats.poisson(rate))


@BOTH_WIDTHS
@pytest.mark.parametrize(
    ("trials", "p"),
    [(1, 0.2), (19, 0.5), (20, 0.5), (41, 0.75), (1000, 0.999), (2**30, 0.75), (2**40, 2.0**-36)],
)
def test_binomial(trials, p, x64):
    assert_follows(draw(dist.Binomial, x64, trials, p), stats.binom(trials, p))


def test_counts_beyond_int32():
    # The skewness is a millionth, which these draws cannot tell from a Normal's.
    assert_follows(draw(dist.Poisson, True, 1e12), stats.norm(1e12, 1e6))
    assert_follows(draw(dist.Binomial, True, 4e12, 0.5), stats.norm(2e12, 1e6))
    assert set(draw(dist.Poisson, False, 1e12)) == {2**31 - 1}


@BOTH_WIDTHS
def test_certain_counts(x64):
    assert set(draw(dist.Poisson, x64, 0.0)) == {0}
    assert set(draw(dist.Poisson, x64, 1e-30)) == {0}
    for trials, p, count in [(0, 0.5, 0), (50, 0.0, 0), (50, 1.0, 50), (2**30, 1.0, 2**30)]:
        assert set(draw(dist.Binomial, x64, trials, p)) == {count}


def test_wide_uniform_range_is_even():
    """The remainders of 32 random bits would favour its first third."""
    high = 3 * 2**29
    draws = draw(dist.DiscreteUniform, False, 0, high)
    assert stats.kstest(draws / high, "uniform").pvalue > SIGNIFICANCE
    assert stats.chisquare(np.bincount(draws % 16, minlength=16)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("size", "is_alone", "x64"),
    [(16, False, False), (17, False, True), (100, True, False), (1030, True, True)],
)
def test_categorical_draws_from_lists_of_any_length(size, is_alone, x64):
    weights = np.random.default_rng(size).uniform(1, 4, size) * (np.arange(size) % 3 > 0)
    probs, key = weights / weights.sum(), jax.random.key(0)

    def simulate(probs):
        if is_alone:
            return jax.lax.map(dist.Categorical(probs).sample, jax.random.split(key, DRAWS))
        return dist.Categorical(logits=jax.numpy.log(probs)).sample(key, DRAWS)

    with jax.enable_x64(x64):
        found = np.bincount(jit(simulate, backend="native")(probs), minlength=size)
    assert len(found) == size and not found[probs == 0].any()
    assert stats.chisquare(found[probs > 0], DRAWS * probs[probs > 0]).pvalue > SIGNIFICANCE
