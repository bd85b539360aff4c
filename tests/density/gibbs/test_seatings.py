"""Mixtures of Normals with a latent seating, against sums over all partitions."""

import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean, ess

POINTS, NOISE, CONCENTRATION = np.array([-1.5, 2.5, -1.0, 0.2, 0.5, 3.0]), 1.2, 1.3


def seatings(size):
    if size == 1:
        return [[0]]
    return [[*z, table] for z in seatings(size - 1) for table in range(max(z) + 2)]


def log_posterior(z, means, covariances):
    """Of seatings, up to a constant, given the prior moments of the customers' means."""
    sizes = (z[..., None] == np.arange(6)).sum(axis=-2)
    prior = np.where(sizes > 0, np.log(CONCENTRATION) + special.gammaln(sizes), 0.0).sum(axis=-1)
    covariances, errors = covariances + NOISE**2 * np.eye(6), POINTS - means
    squares = np.einsum("...i,...ij,...j", errors, np.linalg.inv(covariances), errors)
    return prior - 0.5 * (np.linalg.slogdet(covariances)[1] + squares)


def assert_seatings(draws, everyone, log_weights):
    def features(z):
        first, second = np.triu_indices(len(POINTS), 1)
        return np.concatenate([z[..., first] == z[..., second], z[..., 1:]], axis=-1)

    assert_mean(features(draws), special.softmax(log_weights) @ features(everyone))


def test_six_points_match_all_203_partitions():
    def model():
        """One shared parameter is in the tables' prior, and two act on their draws."""
        z = qx.sample("z", dist.ChineseRestaurantProcess(CONCENTRATION, 6))
        centre, offset = (qx.sample(name, dist.Normal(0.0, 1.0)) for name in ("centre", "offset"))
        scale = qx.sample("scale", dist.LogNormal(0.0, 0.7))
        raw = qx.sample("raw", dist.Normal(centre, 1.0).expand((6,)))
        means = qx.deterministic("means", offset + scale * raw[z])
        qx.sample("y", dist.Normal(means, NOISE), obs=POINTS)

    everyone, log_scales = np.array(seatings(6)), np.linspace(-4.0, 4.0, 41)
    assert len(everyone) == 203
    together = everyone[:, None, :, None] == everyone[:, None, None]
    priors = 1.0 + np.exp(2 * log_scales)[:, None, None] * (together + 1.0)
    log_weights = log_posterior(everyone[:, None], 0.0, priors) + stats.norm.logpdf(
        log_scales / 0.7
    )
    weights = special.softmax(log_weights)
    means = priors @ np.linalg.inv(priors + NOISE**2 * np.eye(6)) @ POINTS

    fit = qx.mcmc(model, seed=0)
    assert_seatings(fit["z"], everyone, special.logsumexp(log_weights, axis=1))
    assert_mean(np.log(fit["scale"]), weights.sum(axis=0) @ log_scales)
    assert_mean(fit["means"], np.tensordot(weights, means))


def test_few_tables_with_priors_of_their_own():
    prior_means = np.array([-1.0, 2.0, 0.0])

    def model():
        z = qx.sample("z", dist.ChineseRestaurantProcess(CONCENTRATION, 6))
        mu = qx.sample("mu", dist.Normal(prior_means, 1.5))
        qx.sample("y", dist.Normal(mu[z], NOISE), obs=POINTS)

    density = qx.log_density(model)
    everyone = np.array([z for z in seatings(6) if max(z) < 3])
    draws = qx.mcmc(density, seed=0)["z"]
    assert draws.max() == 2
    priors = 1.5**2 * (everyone[:, :, None] == everyone[:, None])
    assert_seatings(draws, everyone, log_posterior(everyone, prior_means[everyone], priors))

    too_many = {"mu": prior_means, "z": np.array([0, 1, 2, 3, 0, 0])}
    with pytest.raises(qx.ModelError, match="uses 4 tables, but only 3 have parameters"):
        qx.mcmc(density, initial_values=too_many)


def test_every_chain_finds_three_clusters_in_500_points():
    generator = np.random.default_rng(0)
    truth = generator.integers(3, size=500)
    y = generator.normal(1e4 + np.array([-8.0, 0.0, 8.0])[truth], 1.0)  # Far from any start.

    def model():
        noise = qx.sample("noise", dist.HalfNormal(5.0))
        scale = qx.sample("scale", dist.LogNormal(0.0, 1.0))
        concentration = qx.sample("concentration", dist.Gamma(1.0, 1.0))
        z = qx.sample("z", dist.ChineseRestaurantProcess(concentration, len(y)))
        with qx.plate("table", len(y)):
            mu = scale * qx.sample("raw", dist.Normal(0.0, 1e4))
        with qx.plate("point", len(y)):
            qx.sample("y", dist.Normal(mu[z], noise), obs=y)

    fit = qx.mcmc(model, chains=2, draws=200, seed=0)
    assert not fit.stats["diverging"].any()
    np.testing.assert_allclose(fit["noise"].mean(axis=1), 1.0, atol=0.1)
    assert ess(fit["scale"]) > 30  # If the full tables pinned it, each chain would count as one.
    for z in fit["z"]:
        together = z[:, :60, None] == z[:, None, :60]
        is_alike = truth[:60, None] == truth[:60]
        assert together[:, is_alike].mean() > 0.8
        assert together[:, ~is_alike].mean() < 0.005
