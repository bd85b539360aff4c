"""All else that takes `backend="xla"`, mostly on a regression whose posterior is known."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.api import devices
from quincunx.mcmc import threads
from quincunx.results import each_draw
from tests.monte_carlo import assert_moments

GENERATOR = np.random.default_rng(0)
X, Y = GENERATOR.normal(size=(30, 2)), GENERATOR.normal(size=30)
COVARIANCE = np.linalg.inv(np.eye(2) + X.T @ X)
MEAN, SD = COVARIANCE @ X.T @ Y, np.sqrt(np.diag(COVARIANCE))


def regression(sample=qx.sample, normal=dist.Normal):
    beta = sample("beta", normal(0.0, 1.0).expand([2]).to_event(1))
    sample("y", normal(X @ beta, 1.0), obs=Y)


DENSITIES = {
    "model": lambda: qx.log_density(regression, backend="xla"),
    "numpyro": lambda: qx.from_numpyro(
        lambda: regression(numpyro.sample, numpyro.distributions.Normal), backend="xla"
    ),
    "function": lambda: qx.from_function(
        lambda x: -0.5 * (jnp.sum(x["beta"] ** 2) + jnp.sum((Y - X @ x["beta"]) ** 2)),
        {"beta": np.zeros(2)},
        backend="xla",
    ),
}


@pytest.mark.parametrize("source", DENSITIES)
def test_optimize(source, device):
    density = DENSITIES[source]()
    mode = qx.optimize(density, seed=0)
    assert mode.backend == "xla"
    assert all(
        x.devices() == {device} for x in jax.tree.leaves(density.compiled("xla").gradient.data)
    )
    np.testing.assert_allclose(mode["beta"], MEAN, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "options"), [("laplace", {}), ("pathfinder", {}), ("advi", {"full_rank": True})]
)
def test_approximate(method, options):
    fit = qx.approximate(regression, method=method, seed=0, backend="xla", **options)
    assert (fit.backend, fit.device) == ("xla", devices.default_device().device_kind)
    assert_moments(fit["beta"], MEAN, SD)


def test_predictions_and_the_log_likelihood_take_draws_side_by_side(monkeypatch, tmp_path):
    monkeypatch.setattr(each_draw, "_over_block", lambda *_: pytest.fail("They took turns."))
    fit = qx.approximate(regression, method="laplace", seed=0, backend="xla")
    means = fit["beta"] @ X.T
    assert_moments(qx.predict(regression, None, fit, seed=0, backend="xla")["y"] - means, 0.0, 1.0)
    np.testing.assert_allclose(fit.to_arviz()["log_likelihood"]["y"], stats.norm.logpdf(Y, means))


def test_a_prediction_fails_a_check_only_where_that_is_reached():
    def model(is_guarded):
        scale = qx.sample("scale", dist.Normal())
        is_used = (scale > 0.0) | (not is_guarded)
        score = qx.cond(is_used, lambda: dist.Normal(0.0, scale).log_prob(0.0), lambda: 0.0)
        qx.deterministic("score", score)

    draws = qx.predict(lambda: model(True), seed=0, backend="xla")
    expected = np.nan_to_num(stats.norm.logpdf(0.0, 0.0, draws["scale"]))
    np.testing.assert_allclose(draws["score"], expected)
    with pytest.raises(qx.ValidationError, match="scale must be positive"):
        qx.predict(lambda: model(False), seed=0, backend="xla")
    with pytest.raises(qx.ValidationError, match=r"site 'y'.*scale must be positive"):
        qx.predict(
            lambda: qx.sample("y", dist.Normal(0.0, qx.sample("scale", dist.Normal()))),
            seed=0,
            backend="xla",
        )


def test_jit_and_least_squares():
    np.testing.assert_allclose(qx.jit(lambda beta: X @ beta, backend="xla")(MEAN), X @ MEAN)
    solution = qx.least_squares(lambda beta: X @ beta - Y, np.zeros(2), backend="xla")
    assert solution.backend == "xla"
    np.testing.assert_allclose(solution.value, np.linalg.lstsq(X, Y)[0], atol=1e-8)


def test_threads_keep_the_callers_default_device(device, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: [0, 1])
    monkeypatch.setattr(threads, "_pin", lambda _: None)
    both, found = threading.Barrier(2), []

    def job():
        both.wait(60)
        found.append(jax.default_device.value)
        yield

    threads.run_in_turns([job(), job()], lambda: None)
    assert found == [device, device]
