"""Reductions as a model meets them."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import native
from quincunx.density.flat import FlatModel
from quincunx.density.reduction.reduce import reduced


def survey(county, X, y, age, vote):
    alpha = qx.sample("alpha", dist.Normal(np.zeros(8), 1.0))
    beta = qx.sample("beta", dist.Normal(np.zeros(X.shape[1]), 1.0))
    mean = qx.deterministic("mean", alpha[county] + X @ beta)
    qx.sample("y", dist.Normal(mean, 0.7), obs=y)
    qx.sample("vote", dist.Bernoulli(logits=beta[0] * age), obs=vote)


def simulate(seed, rows=500, columns=2, ages=20):
    rng = np.random.default_rng(seed)
    return {
        "county": rng.integers(0, 8, rows),
        "X": rng.normal(size=(rows, columns)),
        "y": rng.normal(size=rows),
        "age": rng.integers(0, ages, rows) / 10,
        "vote": rng.integers(0, 2, rows),
    }


def expected(p, county, X, y, age, vote):
    mean, chance = p[county] + X @ p[8:], stats.logistic.cdf(p[8] * age)
    terms = stats.norm.logpdf(y, mean, 0.7) + stats.bernoulli.logpmf(vote, chance)
    return stats.norm.logpdf(p).sum() + terms.sum()


POINT = np.linspace(-1.0, 1.0, 10)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_the_gradient_reads_no_rows_and_sites_keep_theirs(backend):
    data = simulate(0)
    density = qx.log_density(survey, data, backend=backend)
    arrays = jax.tree.leaves(density.compiled(backend).gradient.data)
    assert sum(x.size for x in arrays) < len(data["y"])
    assert density.value_and_grad(POINT)[0] == pytest.approx(expected(POINT, **data), rel=1e-13)
    mean = POINT[data["county"]] + data["X"] @ POINT[8:]
    np.testing.assert_allclose(density.constrain(POINT)["mean"], mean, atol=1e-14)


def test_new_data_compile_nothing(monkeypatch):
    qx.log_density(survey, simulate(0, ages=17))
    monkeypatch.setattr(native, "build", lambda *_: pytest.fail("It compiled."))
    data = simulate(1, ages=30)  # More distinct rows, in the same size class.
    value, _ = qx.log_density(survey, data).value_and_grad(POINT)
    assert value == pytest.approx(expected(POINT, **data), rel=1e-13)


@pytest.mark.parametrize(("rows", "columns"), [(200_000, 20), (20_000, 150)])
def test_memory_is_a_fraction_of_the_data(rows, columns):
    data = simulate(0, rows, columns)
    tracemalloc.start()
    FlatModel(survey, data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * sum(x.nbytes for x in data.values())  # The model's own copy is half of that.


@pytest.mark.parametrize("has_label", [False, True])
def test_a_derivative_rule_can_index_the_data_it_was_given_under_jit(has_label):
    def decay():
        rate = qx.sample("rate", dist.HalfNormal(1.0))
        level = odeint(lambda u, t, rate: -rate * u, 1.0, np.arange(4.0), rate)
        shift = qx.sample("z", dist.Bernoulli(0.5)) if has_label else 0.0
        qx.sample("y", dist.Normal(level[np.arange(400) % 4] + shift, 1.0), obs=np.ones(400))

    flat = FlatModel(decay)
    assert jax.eval_shape(flat.value_and_grad, np.zeros(1))[1].shape == (1,)


def test_a_small_sum_is_left_as_it_is():
    def function(mu):
        return jnp.sum(jnp.square(np.arange(40.0) - mu))

    assert reduced(function, 0.0) is function
