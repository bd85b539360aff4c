import jax
import numpy as np
import pytest

from quincunx.mcmc.history import History


def useful_draws(log_densities):
    count, rows = len(log_densities), len(History.empty(8).iterations)
    levels, iterations = (
        np.pad(x, (0, rows - count)) for x in (log_densities, np.arange(1.0, count + 1))
    )
    vectors = np.zeros((rows, 8))
    history = History(vectors, vectors, levels, iterations, np.array(float(count)))
    return jax.jit(History.deviations)(history, count)[2]


def test_a_settled_chain_keeps_most_of_its_draws():
    assert useful_draws(np.random.default_rng(0).normal(0, 2, 200)) > 150


@pytest.mark.parametrize("settled", [20, 100])
def test_draws_from_the_climb_are_forgotten(settled):
    levels = np.r_[np.linspace(-1e5, -1e3, 200 - settled), np.zeros(settled)]
    assert useful_draws(levels) == settled


def test_a_climbing_chain_keeps_a_few():
    assert 5 < useful_draws(np.linspace(-1e6, 0, 200)) < 20
