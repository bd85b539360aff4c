"""The automatic length of warm-up, and automatic thinning."""

from types import SimpleNamespace

import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.mcmc.chain import COLUMNS
from quincunx.mcmc.reviews import Review
from quincunx.mcmc.schedule import Schedule
from quincunx.mcmc.settings import Options
from tests.monte_carlo import assert_moments, ess


def scheduled(*, arrival=0, departure=2000, correlation=0.0, steps=7, **options):
    """Of four autoregressions, one is far below until `arrival` and one above from `departure`."""
    options, random = Options(4, **options), np.random.default_rng(0)
    schedule = Schedule.of(options, has_frame=False)
    positions = random.normal(size=(4, 2000, 2))
    for step in range(1, 2000):
        positions[:, step, 0] += correlation * positions[:, step - 1, 0]
    statistics = random.normal(size=(4, 2000, len(COLUMNS)))
    statistics[..., COLUMNS["n_steps"]] = steps
    statistics[0, :arrival, COLUMNS["lp"]] -= 50.0
    statistics[1, departure:, COLUMNS["lp"]] += 50.0

    def observe(window):
        review = Review(window, chains=4, dim=2)
        for chain in range(4):
            block = SimpleNamespace(
                count=len(window),
                positions=positions[chain, window],
                statistics=statistics[chain, window],
            )
            review.keep(block, chain, slice(None))
        return review

    schedule.follow(options, observe, lambda _: None)
    return schedule


@pytest.mark.parametrize(("arrival", "warmup"), [(0, 250), (90, 400), (150, 640), (2000, 1024)])
def test_warm_up_lasts_until_the_last_chain_has_arrived(arrival, warmup):
    assert scheduled(arrival=arrival).warmup == warmup


def test_warm_up_goes_on_if_a_chain_finds_a_better_mode_late():
    assert scheduled(departure=200).warmup > 250


@pytest.mark.parametrize(("correlation", "thin"), [(-0.3, 1), (0.2, 1), (0.97, 4)])
def test_slow_chains_are_thinned(correlation, thin):
    assert scheduled(correlation=correlation).thin == thin


def test_the_longest_trajectories_are_not_repeated():
    assert scheduled(correlation=0.97, steps=500).thin == 1


def test_options_that_are_given_stand():
    schedule = scheduled(arrival=2000, correlation=0.97, warmup=300, thin=1)
    assert (schedule.warmup, schedule.thin) == (300, 1)


def test_a_curved_posterior_is_thinned_for_more_effective_draws():
    def banana():
        x = qx.sample("x", dist.Normal(0.0, 1.0))
        qx.sample("y", dist.Normal(x**2, 0.2))

    automatic, every = (qx.mcmc(banana, seed=0, thin=thin) for thin in (None, 1))
    assert automatic.thin > 1
    assert ess(automatic["x"]) > 1.5 * ess(every["x"])
    assert_moments(automatic["x"], 0.0, 1.0)
