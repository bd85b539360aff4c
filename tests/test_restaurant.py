import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import quincunx as qx
from examples.restaurant import SEATING, restaurant, seat_in_one_draw, seat_in_two_draws
from quincunx import distributions as dist
from tests.monte_carlo import assert_moments


def test_simulation_has_the_exact_distribution_of_the_number_of_tables():
    concentrations, size, count = np.array([1.0, 100.0]), 10, 5000
    process = dist.CustomDist(seat_in_two_draws, concentrations, size)
    seatings = qx.jit(lambda: process.sample(jax.random.key(0), count))()
    for seating, a, mean in zip(seatings.swapaxes(0, 1), concentrations, [2.92896825, 9.57661715]):
        # Each customer opens a table independently of the others.
        masses = np.ones(1)
        for i in range(size):
            masses = np.convolve(masses, [i / (a + i), a / (a + i)])
        assert masses @ np.arange(size + 1) == pytest.approx(mean)
        found = np.bincount(seating.max(axis=1) + 1, minlength=size + 1)
        assert min(stats.binomtest(k, count, p).pvalue for k, p in zip(found, masses)) > 1e-5
        assert stats.binomtest(np.sum(seating[:, -1] == 0), count, 1 / (1 + a)).pvalue > 1e-5


def test_two_draws_have_no_derived_density():
    with pytest.raises(qx.ModelError, match=r"restaurant.py:\d+.*log_prob="):
        dist.CustomDist(seat_in_two_draws, 1.5, 3).log_prob([0, 1, 0])


def test_the_derived_density_is_the_built_in_one():
    seatings = np.array(
        [[0, 0, 1, 0, 2, 1], [0, 1, 2, 3, 4, 5], [0, 2, 1, 0, 0, 0], [0, 9, -1, 0, 0, 0]]
    )
    derived = qx.jit(dist.CustomDist(seat_in_one_draw, 1.5, 6).log_prob)(seatings)
    assert derived[0] == pytest.approx(-5.74560396950954, rel=1e-13)
    np.testing.assert_allclose(
        derived, qx.jit(dist.ChineseRestaurantProcess(1.5, 6).log_prob)(seatings)
    )


def test_nuts_infers_the_concentration():
    def moments(a):
        likelihood = a ** (max(SEATING) + 1) / special.poch(a, len(SEATING))
        return stats.gamma.pdf(a, 2) * likelihood * a ** np.arange(3)

    (total, first, second), _ = integrate.quad_vec(moments, 0, 60, epsabs=0)
    mean = first / total
    fit = qx.mcmc(restaurant, {"seating": SEATING}, seed=0)
    assert_moments(fit["concentration"], mean, np.sqrt(second / total - mean**2))
