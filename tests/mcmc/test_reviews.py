"""Chains in negligible modes, and what warm-up knows after a change of coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from benchmarks.calibration.models import mirror
from quincunx import distributions as dist
from quincunx.api import launching
from quincunx.density.starts import find_starts, given_starts
from quincunx.mcmc.history import History, Moments
from quincunx.mcmc.nuts import Point
from tests.monte_carlo import assert_moments


def two_modes(log_weight, width):
    x = qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), (6,)))
    main, other = dist.Normal(0.0, 1.0), dist.Normal(1e6, width)
    qx.factor("modes", jnp.logaddexp(main.log_prob(x).sum(), log_weight + other.log_prob(x).sum()))


def fit_from_both(log_weight, width):
    starts = [{"x": np.full(6, place + 0.5)} for place in (1e6, 0.0, 1e6, 0.0)]
    data = {"log_weight": log_weight, "width": width}
    return qx.mcmc(two_modes, data, seed=0, initial_values=starts)


def test_chains_leave_a_negligible_mode_and_then_go_their_own_ways():
    draws = fit_from_both(-40.0, 1.1)["x"]
    assert_moments(draws, 0.0, 1.0)
    assert len(np.unique(draws[:, 0, 0])) == 4


@pytest.mark.parametrize(("log_weight", "width"), [(-5.0, 1.1), (-0.1, 3e3), (-0.1, 1e-3)])
def test_a_mode_that_matters_keeps_its_chains_whatever_its_height(log_weight, width):
    fit = fit_from_both(log_weight, width)
    assert (fit["x"].mean(axis=(1, 2)) > 5e5).tolist() == [True, False, True, False]
    assert any("R-hat" in problem for problem in fit.problems())


def test_lost_chains_prompt_a_search_for_a_better_mode(monkeypatch):
    def three_modes():
        x = qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), (6,)))
        fits = dist.Normal(np.array([[-40.0], [-20.0], [20.0]]), 1.0).log_prob(x).sum(axis=1)
        qx.factor("modes", jax.nn.logsumexp(fits + np.array([-100.0, -50.0, 0.0])))

    def first_in_the_lesser_modes(flat, compiled, chains, generator):
        if chains != 2:
            return find_starts(flat, compiled, chains, generator)
        return given_starts(flat, compiled, 2, [{"x": np.full(6, x)} for x in (-41.0, -21.0)])

    monkeypatch.setattr(launching, "find_starts", first_in_the_lesser_modes)
    assert_moments(qx.mcmc(three_modes, chains=2, seed=0)["x"], 20.0, 1.0)


def test_no_fit_has_all_its_chains_in_the_mode_of_the_wrong_sign():
    """With independent starts, one fit in twenty-five would."""
    density = qx.log_density(mirror, {"square": 4.0, "rough": 2.0})
    assert all((qx.mcmc(density, seed=seed, draws=5)["x"] > 0).all() for seed in range(150))


def test_a_stack_of_draws_is_remembered_as_if_they_came_one_by_one():
    positions, gradients = np.random.default_rng(0).normal(size=(2, 5, 3))
    draws = Point(positions, gradients, positions[:, 0], np.zeros(5))
    history, moments = History.empty(3), Moments.empty(3)
    for number, fields in enumerate(zip(*vars(draws).values()), start=8):
        history, moments = (
            history.add(Point(*fields), jnp.array(number)),
            moments.add(Point(*fields)),
        )
    for stacked, added in ((History.of(draws, 12), history), (Moments.of(draws), moments)):
        for name, expected in vars(added).items():
            np.testing.assert_allclose(vars(stacked)[name], expected, rtol=1e-5)


def test_divergences_shrink_the_step_by_a_limited_amount():
    def model():
        x = qx.sample("x", dist.Normal(0.0, 1.0).expand([6]))
        qx.factor("cliff", -1e4 * (x[0] > 2.0))

    stats = qx.mcmc(model, seed=0, thin=1).stats
    before = stats["diverging"].cumsum(axis=1) - stats["diverging"]
    assert before[:, -1].min() > 10
    expected = stats["step_size"][:, :1] * np.maximum(0.88**before, 0.3)
    np.testing.assert_allclose(stats["step_size"], expected)
    assert not np.ptp(qx.mcmc(model, seed=0, target_accept=0.8).stats["step_size"], axis=1).any()
