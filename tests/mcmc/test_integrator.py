"""Refined steps leave the target exact, where plain ones would diverge."""

import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean


def flat(name):
    return qx.sample(name, dist.ImproperUniform(dist.constraints.real, (), ()))


def funnel():
    """Written with a factor, so that warm-up cannot recentre it."""
    v = qx.sample("v", dist.Normal(0.0, 1.5))
    qx.factor(
        "prior", dist.Normal(0.0, qx.deterministic("scale", np.e ** (v / 2))).log_prob(flat("x"))
    )


def test_long_steps_follow_a_funnel_into_its_neck():
    options = {"chains": 8, "draws": 40_000, "thin": 1, "target_accept": 0.6, "seed": 0}
    fit, plain = qx.mcmc(funnel, **options), qx.mcmc(funnel, **options, max_tree_depth=9)
    levels = np.array([0.005, 0.05, 0.2, 0.5, 0.8, 0.99])
    assert_mean(fit["v"][..., None] < stats.norm.ppf(levels, scale=1.5), levels)
    assert_mean(np.abs(fit["x"] / fit["scale"]) < 1.0, 1.0 - 2.0 * stats.norm.cdf(-1.0))
    assert plain.stats["diverging"].sum() > 1000
    assert fit.stats["diverging"].sum() < 0.02 * plain.stats["diverging"].sum()


def test_a_jump_that_no_step_resolves_is_still_crossed():
    def model():
        x = qx.sample("x", dist.Normal(0.0, 1.0))
        qx.factor("jump", 5.5 * (x > 2.0))

    above = np.exp(5.5) * stats.norm.sf(2.0)
    x = qx.mcmc(model, draws=20_000, warmup=0, seed=0)["x"]
    assert_mean(x > 2.0, above / (above + stats.norm.cdf(2.0)))


@pytest.mark.parametrize("vectorised", [False, True])
def test_stepping_over_a_spike_is_a_divergence(vectorised):
    def model():
        parts = dist.Normal(0.0, np.array([0.01, 10.0]))
        qx.sample("x", dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), parts))

    fit = qx.mcmc(model, seed=0, vectorised=vectorised, backend="xla" if vectorised else "native")
    # About one step in 300 ends within four of the spike's deviations, and there are over 8,000.
    assert fit.stats["diverging"].sum() >= 10
