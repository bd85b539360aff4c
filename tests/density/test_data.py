"""A model's copies of its data, and fits to a lot of them."""

import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler.loops import team
from quincunx.density.data import Arguments
from quincunx.mcmc import driver


def hierarchical(group, X, y):
    scale = qx.sample("scale", dist.HalfNormal(1.0))
    alpha = qx.sample("alpha", dist.Normal(np.zeros(20), scale))
    beta = qx.sample("beta", dist.Normal(np.zeros(X.shape[1]), 1.0))
    qx.sample("y", dist.Bernoulli(logits=alpha[group] + X @ beta), obs=y)


def simulate(rows, columns):
    random = np.random.default_rng(0)
    group, y = random.integers(20, size=rows), random.integers(2, size=rows)
    return {"group": group, "X": random.normal(size=(rows, columns)), "y": y}


@pytest.mark.parametrize(("rows", "columns"), [(150_001, 8), (30_001, 50)])
def test_a_big_density_keeps_one_copy_of_the_data_which_is_its_own(rows, columns):
    qx.log_density(hierarchical, data := simulate(rows, columns))  # Compiling takes memory too.
    gc.collect()
    tracemalloc.start()
    density = qx.log_density(hierarchical, data)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.4 * sum(x.nbytes for x in data.values())

    x = np.append(0.0, np.linspace(-0.3, 0.3, 20 + columns))
    chances = special.expit(x[1:21][data["group"]] + data["X"] @ x[21:])
    expected = stats.bernoulli.logpmf(data["y"], chances).sum() + stats.norm.logpdf(x[1:]).sum()
    errors = data["y"] - chances
    slopes = np.append(np.bincount(data["group"], errors), errors @ data["X"]) - x[1:]
    for array in data.values():
        array[...] = 0
    value, gradient = density.value_and_grad(x)
    assert value == pytest.approx(expected + stats.halfnorm.logpdf(1.0), rel=1e-13)
    np.testing.assert_allclose(gradient[1:], slopes, rtol=1e-10)


def test_a_large_copy_serves_again_only_if_the_model_left_it_alone():
    given, runs = np.append(np.nan, np.ones(2**15)), []

    def model(read, changed):
        changed += 1.0
        runs.append((read, changed))

    arguments = Arguments(model, {"read": given, "changed": given})
    arguments.run()
    arguments.run()
    assert runs[1][0] is runs[0][0]
    assert (given[-1], runs[0][1][-1], runs[1][1][-1]) == (1.0, 2.0, 2.0)


@pytest.mark.parametrize("rows", [5, 2**14])
def test_later_runs_and_traces_do_not_see_changes_to_the_arrays(rows):
    y, closed_over = np.ones(rows), np.ones(rows)

    def model(y):
        top = qx.sample("top", dist.Uniform(y.max(), 3.0))
        qx.factor("pull", top * jnp.mean(closed_over))

    density = qx.log_density(model, {"y": y})
    y[:], closed_over[:] = 0.0, 7.0
    assert density.unconstrain({"top": 2.0}) == pytest.approx([0.0])
    with jax.enable_x64(True):
        value, _ = qx.jit(density.value_and_grad)(np.zeros(1))
    assert value == pytest.approx(np.log(0.25) + 2.0)


def test_spare_cores_help_a_lone_chain_and_leave_its_draws_alone(monkeypatch):
    density, teams, helping = qx.log_density(hierarchical, simulate(40_001, 2)), [], team.helping
    monkeypatch.setattr(team, "helping", lambda *job: teams.append(job[1]) or helping(*job))

    def draws(cores):
        monkeypatch.setattr(driver, "usable_cores", lambda: list(range(cores)))
        options = {"chains": 1, "warmup": 15, "draws": 5, "max_tree_depth": 2, "progress": False}
        return qx.mcmc(density, seed=0, **options).stats["lp"]

    np.testing.assert_array_equal(draws(1), draws(3))
    assert set(teams) == {2}


def test_a_narrow_array_that_the_model_closes_over_is_widened():
    scale = np.array([0.3, 1.7], np.float32)
    density = qx.log_density(lambda: qx.sample("x", dist.Normal(0.0, scale)))
    expected = -np.sum(0.5 / scale.astype(float) ** 2 + np.log(scale.astype(float)))
    value, _ = density.value_and_grad(np.ones(2))
    assert value == pytest.approx(expected - np.log(2 * np.pi), rel=1e-14)
