"""What is empty gives a result or a clear error, and what is huge never ends the process."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx import memory
from quincunx.results.diagnostics import least_ess


def regression(x, y=None):
    slope = qx.sample("slope", dist.Normal(3.0, 2.0))
    with qx.plate("row", len(x)):
        qx.sample("y", dist.Normal(slope * x, 1.0), obs=y)


EMPTY = {"x": np.zeros(0), "y": np.zeros(0)}


def test_empty_data_leave_the_prior():
    fit = qx.mcmc(regression, EMPTY, seed=0)
    assert (ess := least_ess(dict(fit))) > 400
    assert abs(fit["slope"].mean() - 3.0) < 4.5 * 2.0 / np.sqrt(ess)
    assert qx.optimize(regression, EMPTY, seed=0)["slope"] == pytest.approx(3.0, abs=1e-5)
    assert qx.predict(regression, EMPTY, fit, seed=0)["y"].shape == (4, 1000, 0)


@pytest.mark.parametrize("call", ["mcmc", "approximate", "predict"])
def test_zero_draws(call):
    with pytest.raises(qx.QuincunxError, match="draws must be an integer of at least 1"):
        getattr(qx, call)(regression, EMPTY, draws=0)


@pytest.mark.parametrize("call", ["mcmc", "approximate", "optimize"])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: None, "no latent site to infer"),
        (lambda: qx.sample("y", dist.Normal(0.0, 1.0), obs=1.0), "no latent site to infer"),
        (lambda: qx.sample("x", dist.Normal(0.0, 1.0).expand([0])), "no element is free in 'x'"),
    ],
)
def test_no_latent_variable(call, model, message):
    with pytest.raises(qx.ModelError, match=message):
        getattr(qx, call)(model)


def many_unknowns(count=10**12):
    qx.sample("x", dist.Normal(0.0, 1.0).expand([count]))


def long_scan():
    x = qx.sample("x", dist.Normal(0.0, 1.0))
    qx.factor("end", qx.scan(lambda y, _: (jnp.sin(x * y), None), x, length=10**13)[0])


def long_sum():
    x = qx.sample("x", dist.Normal(0.0, 1.0))
    qx.factor("total", jnp.cumsum(x * jnp.arange(10**13)).sum())


def huge_site():
    qx.deterministic("table", qx.sample("x", dist.Normal(0.0, 1.0)) * jnp.ones((10**7, 10**7)))


@pytest.mark.parametrize("model", [many_unknowns, long_scan, long_sum, huge_site])
def test_a_model_beyond_any_memory_is_refused(model):
    with pytest.raises(qx.QuincunxError, match=r"would take .* of memory, but only"):
        qx.mcmc(model)


def test_a_result_beyond_any_address_is_refused():
    with pytest.raises(qx.QuincunxError, match=r"would take .* of memory, but only"):
        qx.jit(lambda x: x * jnp.ones((2**31, 2**31)))(1.0)


def test_chains_that_will_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    with pytest.raises(qx.QuincunxError, match="4 chains of 100,000 parameters would take"):
        qx.mcmc(many_unknowns, {"count": 100_000}, draws=1)


WIDE_ROWS_ON_A_SMALL_STACK = """
import threading
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp, numpy as np, quincunx as qx

jax.config.update("jax_enable_x64", True)
X = np.random.default_rng(0).integers(-2, 3, (256, 2**15)).astype(float)
weights = list(X[:6])
products = qx.jit(lambda weights: [jnp.dot(jnp.dot(X, w) % 5, X) for w in weights])
products(weights)
threading.stack_size(2**20)
results = ThreadPoolExecutor().submit(products, weights).result()
np.testing.assert_array_equal(results, [X @ w % 5 @ X for w in weights])
"""


def test_wide_rows_do_not_overflow_a_threads_stack():
    subprocess.run([sys.executable, "-c", WIDE_ROWS_ON_A_SMALL_STACK], check=True)


def test_endless_recursion_is_an_ordinary_error():
    def model():
        qx.scan(lambda x, _: (model(), None), 0.0, length=2)

    with pytest.raises(RecursionError):
        qx.mcmc(model)
