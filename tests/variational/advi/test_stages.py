"""Targets whose optimal Gaussians are known in closed form."""

import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from tests.variational.advi.fits import assert_optimum, converged

DIM = 12


def unknown(size):
    return qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), (size,)))


def normal(mean, units, precision):
    standardised = (unknown(len(mean)) - mean) / units
    qx.factor("f", -0.5 * standardised @ precision @ standardised)


def rotated(condition):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(DIM, DIM)))[0]
    return rotation * np.geomspace(1.0, condition, DIM) @ rotation.T


NORMALS = {
    "unlike scales": (np.zeros(DIM), np.logspace(-6, 6, DIM), rotated(3.0)),
    "far from zero": (np.linspace(-1e6, 1e6, DIM), np.full(DIM, 0.01), rotated(3.0)),
    "narrow ridges": (np.arange(DIM) * 10.0, np.ones(DIM), rotated(1e6)),
    "all at once": (np.full(DIM, 3e3), np.logspace(-3, 3, DIM), rotated(1e4)),
}


@pytest.fixture(scope="module", params=NORMALS)
def case(request):
    mean, units, precision = NORMALS[request.param]
    data = {"mean": mean, "units": units, "precision": precision}
    return qx.log_density(normal, data), mean, units, precision


@pytest.mark.parametrize("seed", range(3))
def test_diagonal_family_matches_a_normals_mean_and_conditional_scales(case, seed):
    density, mean, units, precision = case
    gaussian = converged(density, seed=seed).gaussian
    assert_optimum(gaussian, mean, units / np.sqrt(precision.diagonal()))


def test_full_rank_family_matches_a_normal(case):
    density, mean, units, precision = case
    gaussian = converged(density, full_rank=True).gaussian
    factor = gaussian.scale / units[:, None]
    np.testing.assert_allclose(factor.T @ precision @ factor, np.eye(DIM), atol=0.01)
    np.testing.assert_allclose(np.linalg.solve(gaussian.scale, gaussian.mean - mean), 0, atol=0.01)


@pytest.mark.parametrize("groups", [30, 1500])
def test_follows_the_ridge_between_an_intercept_and_its_groups(groups):
    def model(y):
        mu = qx.sample("mu", dist.Normal(0.0, 100.0))
        with qx.plate("group", len(y)):
            qx.sample("y", dist.Normal(mu + qx.sample("a", dist.Normal()), 0.03), obs=y)

    y, variance = np.random.default_rng(0).normal(20.0, size=groups), 1 + 0.03**2
    mu = y.sum() / (groups + 1e-4 * variance)
    precisions = np.append(groups / 0.03**2 + 1e-4, np.full(groups, 1 + 1 / 0.03**2))
    gaussian = converged(qx.log_density(model, {"y": y})).gaussian
    assert_optimum(gaussian, np.append(mu, (y - mu) / variance), precisions**-0.5)


@pytest.mark.parametrize("full_rank", [False, True])
def test_stays_out_of_the_neck_of_a_funnel(full_rank):
    def funnel():
        v = qx.sample("v", dist.Normal(0.0, 3.0))
        with qx.plate("group", 9):
            qx.sample("x", dist.Normal(0.0, jnp.exp(v / 2)))

    variance = 1 / (1 / 9 + 9 / 2)
    deviations = np.append(np.sqrt(variance), np.full(9, np.exp(-variance / 4)))
    gaussian = converged(qx.log_density(funnel), full_rank=full_rank).gaussian
    assert_optimum(gaussian, 0.0, deviations)


def test_finds_the_optimum_and_not_the_mode_of_a_skewed_density():
    shapes = np.array([1.0, 3.0, 100.0])
    density = qx.log_density(lambda: qx.sample("x", dist.Gamma(shapes, 1.0)))
    assert_optimum(converged(density).gaussian, np.log(shapes) - 0.5 / shapes, shapes**-0.5)


def test_converges_on_a_density_with_kinks():
    density = qx.log_density(lambda: qx.sample("x", dist.Laplace(np.arange(5.0), 2.0)))
    assert_optimum(converged(density).gaussian, np.arange(5.0), 2.0 * np.sqrt(np.pi / 2))


def test_several_starts_mostly_avoid_a_poor_local_optimum():
    def model():
        x = unknown(1)[0]
        qx.factor("f", jnp.logaddexp(-50.0 * (x - 2.0) ** 2 + 8.0, -50.0 * (x + 2.0) ** 2))

    density = qx.log_density(model)
    means = np.array([converged(density, seed=seed).gaussian.mean[0] for seed in range(40)])
    assert np.mean(means > 0) > 0.7  # A single start finds it half the time.


@pytest.mark.parametrize("fault", ["gradient", "value"])
def test_stray_draws_without_a_gradient_do_not_move_the_optimum(fault):
    def model():
        x = qx.sample("x", dist.Normal(np.zeros(3), 1.0))
        root = jnp.sqrt(2.4 - x)  # NaN in the tail, and so is its gradient even if not selected.
        qx.factor("f", 1e-9 * (jnp.where(x < 2.4, root, 0.0) if fault == "gradient" else root))

    stages = converged(qx.log_density(model))
    assert stages.patched > 0
    assert_optimum(stages.gaussian, 0.0, 1.0)
