"""The draws follow the target, whichever metric and back end make them."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc.estimators import new_estimator
from quincunx.mcmc.metrics import Dense, Diagonal, LowRank
from tests.monte_carlo import assert_mean, assert_moments


def standard_normal(dim):
    qx.sample("x", dist.Normal().expand((dim,)))


def skewed_and_correlated(dim):
    rate = qx.sample("rate", dist.Gamma(3.0, 2.0))
    a = qx.sample("a", dist.Normal(1.0, 10.0))
    qx.sample("b", dist.Normal(0.08 * (a - 1.0), 0.6))
    qx.sample("rest", dist.Normal(-2.0, 0.1).expand((dim - 3,)))
    qx.deterministic("log_rate", jnp.log(rate))


@pytest.mark.parametrize(
    ("metric", "dim", "draws", "backend"),
    [
        (Dense, 5, 25_000, "native"),
        (LowRank, 90, 5_000, "native"),
        (Diagonal, 2100, 1_500, "native"),
        (Dense, 5, 5_000, "xla"),
        (LowRank, 90, 1_000, "xla"),
        (Diagonal, 2100, 700, "xla"),
    ],
)
def test_each_metric_samples_a_known_target(metric, dim, draws, backend):
    assert isinstance(new_estimator(np.ones(dim)).metric, metric)
    fit = qx.mcmc(skewed_and_correlated, {"dim": dim}, draws=draws, seed=0, backend=backend)
    assert fit.backend == backend
    assert_moments(fit["log_rate"], special.digamma(3) - np.log(2), special.polygamma(1, 3) ** 0.5)
    assert_mean(fit["rate"] < stats.gamma.ppf(0.1, 3, scale=0.5), 0.1)
    assert_moments(fit["a"], 1.0, 10.0)
    assert_moments(fit["b"], 0.0, 1.0)
    assert_mean(fit["a"] * fit["b"], 8.0)
    # Pooling the coordinates shows a bias far smaller than any one of them could.
    assert_mean(fit["rest"].mean(axis=-1), -2.0)
    assert_mean(((fit["rest"] + 2.0) ** 2).mean(axis=-1), 0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"target_accept": 0.45}, {"target_accept": 0.98}, {"max_tree_depth": 1}, {"warmup": 0}],
    ids=str,
)
def test_any_tuning_leaves_the_target_exact(options):
    """Long steps make the points' weights unequal, and short ones make the trees deep."""

    def model():
        qx.sample("p", dist.Beta(2.0, 5.0))

    p = qx.mcmc(model, draws=50_000, seed=1, **options)["p"]
    levels = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    assert_mean(p[..., None] < stats.beta.ppf(levels, 2, 5), levels)


def test_a_curved_target():
    def banana():
        x = qx.sample("x", dist.Normal())
        qx.sample("y", dist.Normal(0.3 * x**2, 1.0))

    fit = qx.mcmc(banana, draws=25_000, seed=2)
    assert_moments(fit["x"], 0.0, 1.0)
    assert_moments(fit["y"] - 0.3 * fit["x"] ** 2, 0.0, 1.0)


def test_heavy_tails():
    x = qx.mcmc(lambda: qx.sample("x", dist.StudentT(3.0)), draws=25_000, seed=3)["x"]
    levels = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
    assert_mean(x[..., None] < stats.t.ppf(levels, 3), levels)


@pytest.mark.parametrize("beyond", [-np.inf, np.nan, np.inf])
def test_a_wall_is_reported_and_never_crossed(beyond):
    def model():
        x = qx.sample("x", dist.Normal())
        qx.factor("wall", jnp.where(x < 1.0, 0.0, beyond))

    fit = qx.mcmc(model, draws=5000, seed=4)
    assert fit["x"].max() < 1.0
    assert "rejected. site 'wall'" in fit.problems()[0]
    exact = stats.truncnorm(-np.inf, 1.0)
    assert_moments(fit["x"], exact.mean(), exact.std())


def test_a_funnel_that_cannot_be_recentred_is_reported():
    def funnel():
        v = qx.sample("v", dist.Normal(0.0, 3.0))
        x = qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), (9,)))
        qx.factor("prior", dist.Normal(0.0, jnp.exp(v / 2)).log_prob(x).sum())

    assert qx.mcmc(funnel, seed=5).problems()


def test_statistics_describe_their_draws():
    # Short steps are never refined, which would take gradients beyond the tree's.
    fit = qx.mcmc(standard_normal, {"dim": 6}, draws=5000, seed=6, target_accept=0.9)
    record = fit.stats
    assert all(values.shape == (4, 5000) for values in record.values())
    np.testing.assert_allclose(record["lp"], stats.norm.logpdf(fit["x"]).sum(-1), rtol=1e-12)
    # The kinetic energy is half a chi-squared variable.
    assert_moments(record["energy"] + record["lp"], 3.0, np.sqrt(3.0))
    assert np.all(2 ** record["tree_depth"] - 1 <= record["n_steps"])
    assert np.all(record["n_steps"] < 2 ** (record["tree_depth"] + 1))
    assert np.all((record["acceptance_rate"] >= 0) & (record["acceptance_rate"] <= 1))
    assert np.all(record["step_size"] == record["step_size"][:, :1])
    assert not record["diverging"].any() and not record["reached_max_treedepth"].any()
    assert fit.gradient_evaluations >= record["n_steps"].sum() + 4 * 250


def test_trajectories_stop_within_one_orbit():
    """A standard normal's orbits take 2 pi, and turn back after pi."""
    record = qx.mcmc(standard_normal, {"dim": 90}, seed=7, target_accept=0.95).stats
    duration = record["n_steps"] * record["step_size"]
    assert 0.75 * np.pi < np.median(duration) < 2.25 * np.pi


@pytest.mark.parametrize("depth", [1, 3])
def test_tree_depth_is_capped(depth):
    fit = qx.mcmc(standard_normal, {"dim": 6}, seed=8, max_tree_depth=depth, target_accept=0.995)
    assert fit.stats["n_steps"].max() == 2**depth - 1
    assert "maximum tree depth" in " ".join(fit.problems())
