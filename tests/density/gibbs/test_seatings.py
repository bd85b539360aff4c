"""Mixtures of Normals with a latent seating, against sums over all partitions."""

import math

import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean

POINTS, NOISE, CONCENTRATION = np.array([-1.5, 2.5, -1.0, 0.2, 0.5, 3.0]), 1.2, 1.3


def seatings(size):
    if size == 1:
        return [[0]]
    return [[*z, table] for z in seatings(size - 1) for table in range(max(z) + 2)]


def log_weight(z, prior_means, scale, spread_of_centre=0.0):
    sizes = np.bincount(z)
    covariance = scale**2 * (z == z[:, None]) + NOISE**2 * np.eye(len(z)) + spread_of_centre**2
    fit = stats.multivariate_normal.logpdf(POINTS, prior_means[z], covariance)
    return len(sizes) * math.log(CONCENTRATION) + special.gammaln(sizes).sum() + fit


def assert_seatings(draws, everyone, log_weights):
    def features(z):
        first, second = np.triu_indices(len(POINTS), 1)
        return np.concatenate([z[..., first] == z[..., second], z[..., 1:]], axis=-1)

    assert_mean(features(draws), special.softmax(log_weights) @ features(everyone))


def mixture(prior_means, scale, y=POINTS, noise=NOISE, concentration=CONCENTRATION, tables=None):
    z = qx.sample("z", dist.ChineseRestaurantProcess(concentration, len(y)))
    with qx.plate("table", tables or len(y)):
        mu = qx.sample("mu", dist.Normal(prior_means, scale))
    with qx.plate("point", len(y)):
        qx.sample("y", dist.Normal(mu[z], noise), obs=y)


def test_six_points_match_all_203_partitions():
    def model():
        mixture(qx.sample("centre", dist.Normal(0.0, 1.5)), 2.0)

    everyone = np.array(seatings(6))
    assert len(everyone) == 203
    log_weights = [log_weight(z, np.zeros(6), 2.0, 1.5) for z in everyone]
    fit = qx.mcmc(model, seed=0)
    assert_seatings(fit["z"], everyone, log_weights)

    def mean_of_first(z):
        prior = 2.0**2 * (z == z[:, None]) + 1.5**2
        return prior[0] @ np.linalg.solve(prior + NOISE**2 * np.eye(6), POINTS)

    assert_mean(fit["mu"][..., 0], special.softmax(log_weights) @ [*map(mean_of_first, everyone)])


def test_few_tables_with_priors_of_their_own():
    prior_means = np.array([-1.0, 2.0, 0.0])
    density = qx.log_density(mixture, {"prior_means": prior_means, "scale": 1.5, "tables": 3})
    everyone = np.array([z for z in seatings(6) if max(z) < 3])
    draws = qx.mcmc(density, seed=0)["z"]
    assert draws.max() == 2
    assert_seatings(draws, everyone, [log_weight(z, prior_means, 1.5) for z in everyone])

    too_many = {"mu": prior_means, "z": np.array([0, 1, 2, 3, 0, 0])}
    with pytest.raises(qx.ModelError, match="uses 4 tables, but only 3 have parameters"):
        qx.mcmc(density, initial_values=too_many)


def test_every_chain_finds_three_clusters_in_500_points():
    generator = np.random.default_rng(0)
    truth = generator.integers(3, size=500)
    y = generator.normal(np.array([-8.0, 0.0, 8.0])[truth], 1.0)

    def model():
        noise = qx.sample("noise", dist.HalfNormal(5.0))
        mixture(0.0, 5.0, y, noise, qx.sample("concentration", dist.Gamma(1.0, 1.0)))

    fit = qx.mcmc(model, draws=50, seed=0)
    assert not fit.stats["diverging"].any()
    np.testing.assert_allclose(fit["noise"].mean(axis=1), 1.0, atol=0.1)
    for z in fit["z"]:
        together = z[:, :60, None] == z[:, None, :60]
        is_alike = truth[:60, None] == truth[:60]
        assert together[:, is_alike].mean() > 0.8
        assert together[:, ~is_alike].mean() < 0.005
