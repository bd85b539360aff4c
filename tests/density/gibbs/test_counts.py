"""Latent counts and indicators, against sums over all their values."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc import driver
from tests.monte_carlo import assert_mean, assert_moments


def moments(values, weights):
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))


def test_counts_of_any_spread_without_continuous_sites():
    def model():
        qx.sample("wide", dist.Geometric(1e-3))
        tight = qx.sample("tight", dist.Geometric(1e-5))
        qx.sample("y", dist.Normal(tight, 1.0), obs=54_321.0)
        qx.factor("gap", jnp.where(tight % 3 == 1, -np.inf, 0.0))

    fit = qx.mcmc(model, seed=0)
    assert fit["wide"].dtype == np.int64
    assert fit.problems() == []
    assert_moments(fit["wide"], *moments(k := np.arange(40_000), stats.geom.pmf(k + 1, 1e-3)))
    k = np.arange(54_300, 54_340)
    assert_moments(fit["tight"], *moments(k, stats.norm.pdf(k, 54_321) * (k % 3 != 1)))


def test_sums_are_kept_and_valleys_are_crossed():
    probs = np.array([0.2, 0.3, 0.5])

    def model():
        tally = qx.sample("tally", dist.Multinomial(200, probs))
        qx.sample("y", dist.Normal(tally[0], 2.0), obs=70.0)
        qx.sample("inflated", dist.ZeroInflatedPoisson(0.3, 1000.0))

    fit = qx.mcmc(model, seed=0)
    assert (fit["tally"].sum(axis=-1) == 200).all()
    k = np.arange(201)
    mean, sd = moments(k, stats.binom.pmf(k, 200, 0.2) * stats.norm.pdf(70, k, 2))
    assert_moments(fit["tally"][..., 0], mean, sd)
    assert_mean(fit["tally"][..., 1], (200 - mean) * 3 / 8)
    assert_mean(fit["inflated"] == 0, 0.3)
    assert_mean(fit["inflated"], 700.0)


def test_an_n_mixture_starts_where_it_can_and_follows_its_ridge():
    seen = np.array([310, 290, 335, 301])

    def model():
        chance = qx.sample("chance", dist.Beta(20.0, 20.0))
        with qx.plate("site", len(seen)):
            total = qx.sample("total", dist.Geometric(1 / 600))
            qx.sample("seen", dist.Binomial(total, chance), obs=seen)

    chances, totals = np.linspace(0.1, 0.9, 81), np.arange(3500)[:, None, None]
    joint = stats.geom.pmf(totals + 1, 1 / 600) * stats.binom.pmf(seen[:, None], totals, chances)
    weights = stats.beta.pdf(chances, 20, 20) * joint.sum(axis=0).prod(axis=0)
    fit = qx.mcmc(model, draws=3000, seed=0)
    assert_moments(fit["chance"], *moments(chances, weights))
    assert_mean(fit["total"], (totals * joint).sum(0) / joint.sum(0) @ weights / weights.sum())


def test_spike_and_slab_indicators_whatever_the_pauses(monkeypatch):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(12, 10))
    y = x[:, 0] - 0.7 * x[:, 1] + generator.normal(size=12)

    def model():
        with qx.plate("predictor", 10):
            is_in = qx.sample("is_in", dist.Bernoulli(0.3))
            slab = qx.sample("slab", dist.Normal(0.0, 1.0))
        qx.sample("y", dist.Normal(x @ (is_in * slab), 1.0), obs=y)

    subsets = np.array(list(itertools.product([0, 1], repeat=10)))
    covariances = (x * subsets[:, None]) @ x.T + np.eye(12)
    evidence = -0.5 * (np.linalg.slogdet(covariances)[1] + np.linalg.inv(covariances) @ y @ y)
    weights = special.softmax(evidence + subsets.sum(axis=1) * np.log(3 / 7))
    density = qx.log_density(model)
    assert density.dim == 20  # Nothing is summed out.
    assert_mean(qx.mcmc(density, seed=0)["is_in"], weights @ subsets)

    options = {"chains": 2, "warmup": 40, "draws": 40, "seed": 0}
    expected = qx.mcmc(density, **options)
    monkeypatch.setattr(driver, "_SECONDS_PER_BURST", 1e-7)
    np.testing.assert_equal(dict(qx.mcmc(density, **options)), dict(expected))


def test_a_chain_of_counts_in_scan_and_a_count_in_a_branch():
    def model():
        def step(previous, _):
            return qx.sample("count", dist.Poisson(1.0 + 0.5 * previous)), None

        qx.scan(step, 0, length=5)
        is_open = qx.sample("is_open", dist.Bernoulli(0.4))
        visits = qx.cond(is_open, lambda: qx.sample("visits", dist.Geometric(0.3)), lambda: 0)
        qx.sample("y", dist.Normal(visits, 1.0), obs=1.0)

    fit = qx.mcmc(model, seed=0)
    assert_mean(fit["count"], 2.0 - 0.5 ** np.arange(5))
    k = np.arange(50)
    if_open = 0.4 * stats.geom.pmf(k + 1, 0.3) @ stats.norm.pdf(1.0, k)
    assert_mean(fit["is_open"], if_open / (if_open + 0.6 * stats.norm.pdf(1.0)))


def pair():
    """Neither count can change alone."""
    logit = qx.sample("logit", dist.Normal(0.0, 1.0))
    counts = qx.sample("counts", dist.Geometric(logits=jnp.array([logit, special.logit(0.4)])))
    qx.factor("total", jnp.where(counts.sum() == 6, 0.0, -np.inf))


@pytest.fixture(scope="module")
def density():
    return qx.log_density(pair, backend="xla")


def test_counts_with_a_known_sum_on_xla(density):
    k, logits = np.arange(7), np.linspace(-7, 7, 200)[:, None]
    joint = stats.norm.pdf(logits) * stats.geom.pmf(k + 1, special.expit(logits)) * 0.6 ** (6 - k)
    fit = qx.mcmc(density, seed=0)
    assert_moments(fit["counts"][..., 0], *moments(k, joint.sum(axis=0)))
    assert_moments(fit["logit"], *moments(logits[:, 0], joint.sum(axis=1)))
    point = density.unconstrain({name: fit[name][0, -1] for name in fit})
    np.testing.assert_allclose(fit.stats["lp"][0, -1], density.value_and_grad(point)[0])


def test_initial_values(density):
    values = {"logit": 0.5, "counts": np.array([2, 4])}
    np.testing.assert_equal(dict(density.constrain(density.unconstrain(values))), values)
    fit = qx.mcmc(density, draws=20, seed=0, initial_values=values)
    assert (fit["counts"].sum(axis=-1) == 6).all()
    with pytest.raises(qx.ValidationError, match="whole number"):
        qx.mcmc(density, initial_values=values | {"counts": np.array([2.5, 3.5])})


def test_draws_that_are_not_whole_numbers_are_refused():
    def model():
        halves = dist.CustomDist(
            lambda: 0.5 * qx.sample("heads", dist.Categorical(np.full(4, 0.25))),
            log_prob=lambda value: -value,
            support=dist.constraints.nonnegative_integer,
        )
        qx.sample("x", halves)

    with pytest.raises(qx.ModelError, match=r"site 'x' .* not whole numbers"):
        qx.mcmc(model, seed=0)
