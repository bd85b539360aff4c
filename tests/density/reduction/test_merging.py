"""Rows that merge, and sums that are linear in a column."""

from functools import reduce as fold

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from quincunx import distributions as dist
from quincunx.density.reduction import cells
from tests.density.reduction.harness import Pair

N = 3000
rng = np.random.default_rng(0)
Z, X = rng.integers(0, 2, (N, 2)), rng.normal(size=(N, 2))
group, outcome, count = rng.integers(0, 5, N), rng.integers(0, 2, N), rng.poisson(3.0, N)
size = rng.gamma(2.0, size=N)


def predictor(p):
    return p[group] + Z @ p[5:7]


def mixture(p):
    parts = dist.Poisson(jnp.exp(p[:2])).log_prob(count[:, None]) + jax.nn.log_softmax(p[2:4])
    peak = parts.max(axis=1)
    return peak + jnp.log(jnp.exp(parts - peak[:, None]).sum(axis=1))


# Each row's log density by us, and by SciPy.
LIKELIHOODS = {
    "logistic": (
        lambda p: size * dist.Bernoulli(logits=predictor(p)).log_prob(outcome),
        lambda p: size * stats.bernoulli.logpmf(outcome, special.expit(predictor(p))),
    ),
    "logistic by hand": (
        lambda p: outcome * predictor(p) - jax.nn.softplus(predictor(p)),
        lambda p: stats.bernoulli.logpmf(outcome, special.expit(predictor(p))),
    ),
    "binomial": (
        lambda p: dist.Binomial(count + outcome, logits=p[group]).log_prob(count),
        lambda p: stats.binom.logpmf(count, count + outcome, special.expit(p[group])),
    ),
    "poisson": (
        lambda p: dist.Poisson(jnp.exp(predictor(p))).log_prob(count),
        lambda p: stats.poisson.logpmf(count, np.exp(predictor(p))),
    ),
    "gamma": (
        lambda p: dist.Gamma(jnp.exp(p[5]), jnp.exp(p[group])).log_prob(size),
        lambda p: stats.gamma.logpdf(size, np.exp(p[5]), scale=np.exp(-p[group])),
    ),
    "student": (
        lambda p: dist.StudentT(4.0, p[0], jnp.exp(p[1])).log_prob(count),
        lambda p: stats.t.logpdf(count, 4.0, p[0], np.exp(p[1])),
    ),
    "mixture": (
        mixture,
        lambda p: np.log(
            stats.poisson.pmf(count[:, None], np.exp(p[:2])) @ special.softmax(p[2:4])
        ),
    ),
    "linear": (lambda p: count * (X @ p[:2]), lambda p: count * (X @ p[:2])),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihoods(name):
    ours, theirs = LIKELIHOODS[name]
    pair, p = Pair(lambda p: ours(p).sum(), 7), np.linspace(-1.0, 0.9, 7)
    assert pair.saving > 15
    pair.assert_agree()
    assert pair(p)[1][0] == pytest.approx(theirs(p).sum(), rel=1e-12)


@pytest.mark.parametrize("logit", [-800.0, -40.0, 0.0, 1e-9, 40.0, 800.0])
def test_merged_outcomes_keep_their_digits_at_any_logit(logit):
    """The first group has no ones and the second no zeros, so their terms may be tiny."""
    values = np.where(group < 2, group, outcome)
    signs = 2.0 * values - 1.0
    slopes = np.bincount(group, signs * special.expit(-signs * logit))
    expected = np.append(special.log_expit(signs * logit).sum(), slopes)
    pair = Pair(lambda p: dist.Bernoulli(logits=p[group]).log_prob(values).sum(), 5)
    assert pair.saving > 15
    np.testing.assert_allclose(pair(np.full(5, logit))[1], expected, rtol=1e-12)


def test_equal_rows_of_a_mixture_are_merged_through_logsumexp():
    def by_group(p):
        return jax.nn.logsumexp(p.reshape(5, 2)[group] * (outcome[:, None] - 0.3), axis=1).sum()

    pair = Pair(by_group, 10)
    assert pair.saving > 5
    pair.assert_agree()


def test_masked_rows_are_dropped_even_if_the_others_differ():
    is_seen = group == 0
    design = np.where(is_seen[:, None], X, np.nan)

    def function(p):
        return dist.Bernoulli(logits=design @ p).mask(is_seen).log_prob(outcome).sum()

    pair, p = Pair(function, 2), np.array([0.3, -0.2])
    assert pair.saving > 3
    chances, seen = special.expit(X[is_seen] @ p), outcome[is_seen]
    expected = np.append(stats.bernoulli.logpmf(seen, chances).sum(), (seen - chances) @ X[is_seen])
    np.testing.assert_allclose(pair(p)[1], expected, rtol=1e-12)


def test_certain_and_impossible_outcomes_survive_padding():
    index = 2 * group  # Five cells of a table of nine, which are padded to eight.
    values = np.where(index == index[0], 0, outcome)
    pair = Pair(lambda p: dist.Bernoulli(logits=p[index]).log_prob(values).sum(), 9)
    assert pair.saving > 15
    for logit in (-np.inf, np.inf, np.nan):
        plain, short = pair(np.where(np.arange(9) == index[0], logit, 0.1))
        assert np.isfinite(plain[0]) == (logit == -np.inf)
        np.testing.assert_allclose(short[0], plain[0], rtol=1e-12)


def test_a_rate_of_zero_allows_only_zeros():
    values = np.where(group == 0, 0, count)
    pair = Pair(lambda p: dist.Poisson(p[group]).log_prob(values).sum(), 5)
    assert pair.saving > 15
    for rates in ([0, 1, 2, 3, 4], [1, 0, 2, 3, 4], [-1, 1, 2, 3, 4]):
        plain, short = pair(np.array(rates, float))
        np.testing.assert_allclose(short[0], plain[0], rtol=1e-12)


def test_a_linear_difference_is_not_split():
    values = 1e9 + 1e-3 * X[:, 0]
    assert Pair(lambda p: jnp.sum(p[1] * (values - p[0])), 2).saving == 1


def test_rows_whose_hashes_collide_do_not_merge(monkeypatch):
    monkeypatch.setattr(cells, "hashed", np.zeros_like)
    assert Pair(lambda p: jnp.sum(jnp.exp(p[0] * count)), 1).saving == 1


def with_rule(function, rule):
    custom = jax.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: (custom(*primals), rule(*primals, *tangents)))
    return custom


def test_a_custom_rule_is_kept():
    def reciprocal(x):  # Named like one of ours, which the algebra knows.
        return 1 / x

    odd = with_rule(reciprocal, lambda x, dx: jnp.sin(x) * dx)
    pair = Pair(lambda p: jnp.sum(odd((count + 1.0) * p[0])), 1)
    assert pair.saving > 15
    expected = [np.sum(1 / (count + 1.0) / 0.7), (count + 1.0) @ np.sin(0.7 * (count + 1.0))]
    np.testing.assert_allclose(pair(np.array([0.7]))[1], expected, rtol=1e-12)


def reversed_gradient(x):
    function = jax.custom_vjp(jnp.sin)
    function.defvjp(lambda x: (jnp.sin(x), None), lambda _, slope: (-slope,))
    return function(x)


NOT_UNDERSTOOD = {
    "rule that mixes rows": with_rule(jnp.sin, lambda x, dx: dx / jnp.linalg.norm(x)),
    "rule with data of its own": with_rule(jnp.sin, lambda x, dx: size * dx),
    "function that mixes rows": with_rule(lambda x: x - x.max(), lambda x, dx: dx),
    "reverse rule": reversed_gradient,
    "complex numbers": lambda x: abs(x - (count + 1j)),
    "long chain": lambda x: fold(lambda x, _: (x + x) * x, range(100), x),
    "running sum": jnp.cumsum,
    "scan": lambda x: jax.lax.scan(lambda a, b: (0.5 * a + b,) * 2, 0.0, x)[1],
    "index from a parameter": lambda x: x[(x > 0).astype(int)],
    "index out of range": lambda x: x.at[count * 1000].get(mode="fill", fill_value=1.0),
}


@pytest.mark.parametrize("name", NOT_UNDERSTOOD)
def test_what_is_not_understood_is_left_alone(name):
    assert Pair(lambda p: jnp.sum(NOT_UNDERSTOOD[name](p[0] * count) ** 2), 1).saving == 1
