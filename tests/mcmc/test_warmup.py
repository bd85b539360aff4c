"""Default warm-up copes with posteriors that are far away, badly scaled or correlated."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean, assert_moments, ess


def flat(name, shape=(), support=dist.constraints.real):
    return qx.sample(name, dist.ImproperUniform(support, (), shape))


def normal(mean, sd):
    qx.sample("x", dist.Normal(mean, sd))


def regression(X, y):
    sigma = flat("sigma", support=dist.constraints.positive)
    qx.sample("y", dist.Normal(X @ flat("beta", X.shape[1:]), sigma), obs=y)


def assert_fits_regression(columns, *, correlation=0.5, scales=1.0, effect=1.0, noise=1.0):
    """With flat priors the coefficients are Student's t about the least-squares estimate."""
    rng, rows = np.random.default_rng(0), 500
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    X = rng.normal(size=(rows, columns)) @ np.linalg.cholesky(correlation**lags).T
    y = X @ rng.normal(0, effect, columns) + rng.normal(0, noise, rows)
    inverse = np.linalg.pinv(X)
    variance = np.sum((y - X @ (inverse @ y)) ** 2) / (rows - columns - 3)

    fit = qx.mcmc(regression, {"X": X * scales, "y": y}, chains=8, draws=500, seed=0)
    assert_moments(fit["beta"] * scales, inverse @ y, np.sqrt(variance * (inverse**2).sum(1)))
    assert_mean(fit["sigma"] ** 2, variance)
    # Whitened, these posteriors take 7 steps a draw. With a poor metric they take 31 or more.
    assert fit.stats["n_steps"].mean() < 16


@pytest.mark.parametrize("columns", [5, 60])
def test_strongly_correlated_predictors(columns):
    assert_fits_regression(columns, correlation=0.99)


@pytest.mark.parametrize("columns", [5, 60])
def test_predictors_whose_units_differ_by_a_million(columns):
    assert_fits_regression(columns, scales=np.logspace(-3, 3, columns))


@pytest.mark.parametrize(("effect", "noise"), [(100.0, 1e-3), (1e5, 3e4)])
def test_a_long_climb_to_the_posterior(effect, noise):
    assert_fits_regression(25, effect=effect, noise=noise)


def test_predictors_whose_units_differ_by_a_billion():
    assert_fits_regression(5, scales=np.logspace(-4.5, 4.5, 5))


def test_an_exponential_of_a_large_predictor():
    """Random starts have log densities down to -1e40. The rate's posterior is a Gamma."""
    y = np.random.default_rng(0).poisson(150, 100)

    def model():
        qx.sample("y", dist.Poisson(jnp.exp(50.0 * flat("slope"))), obs=y)

    log_rate = 50.0 * qx.mcmc(model, chains=16, seed=0)["slope"]
    mean, variance = special.digamma(y.sum()) - np.log(100), special.polygamma(1, y.sum())
    assert_moments(log_rate, mean, np.sqrt(variance))


@pytest.mark.parametrize("dim", [6, 90, 2100])
def test_far_means_and_unequal_scales(dim):
    mean, sd = np.random.default_rng(0).normal(0, 1e4, dim), np.logspace(-4.5, 4.5, dim)
    fit = qx.mcmc(normal, {"mean": mean, "sd": sd}, draws=600, seed=0)
    some = np.linspace(0, dim - 1, 6).astype(int)
    assert_moments(fit["x"][..., some], mean[some], sd[some])
    assert fit.stats["n_steps"].mean() < 32


def test_the_low_rank_metric_finds_a_shared_direction():
    def model():
        shared = qx.sample("shared", dist.Normal(0.0, 3.0))
        qx.sample("x", dist.Normal(shared, 1.0).expand((89,)))

    fit = qx.mcmc(model, seed=0, thin=1)
    assert_moments(fit["shared"], 0.0, 3.0)
    # That direction is 28 times wider than the others, which would cost a diagonal as much more.
    assert fit.stats["n_steps"].sum() / ess(fit["shared"]) < 28


@pytest.mark.parametrize("target", [0.6, 0.8, 0.95])
def test_acceptance_meets_its_target(target):
    data = {"mean": np.zeros(6), "sd": 1.0}
    fit = qx.mcmc(normal, data, chains=16, warmup=2000, target_accept=target, seed=0)
    # Averaging a step size that jitters leaves a bias, so this asks only for the nearest target.
    assert fit.stats["acceptance_rate"].mean() == pytest.approx(target, abs=0.05)


def test_the_default_target_rises_for_a_rough_posterior():
    def rough():
        x = qx.sample("x", dist.ImproperUniform(dist.constraints.real, (6,)))
        qx.factor("log of a Gamma", 0.1 * x - jnp.exp(x))  # A long slope that ends at a wall.

    plain = {"seed": 0, "thin": 1, "max_tree_depth": 9}  # Refined steps would not diverge.
    cautious, fixed = (qx.mcmc(rough, target_accept=t, **plain).stats for t in (None, 0.75))
    assert cautious["step_size"].mean() < fixed["step_size"].mean()
    assert cautious["diverging"].sum() < fixed["diverging"].sum()


@pytest.mark.parametrize("warmup", [0, 1, 2, 5, 20, 3000])
def test_any_length_of_warm_up(warmup):
    fit = qx.mcmc(normal, {"mean": 1.0, "sd": 2.0}, warmup=warmup, draws=5000, seed=0)
    assert_moments(fit["x"], 1.0, 2.0)
