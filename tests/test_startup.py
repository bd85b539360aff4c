"""What a first fit loads, and what later ones compile and keep."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from jax.extend.core import JaxprEqn

import quincunx as qx
from quincunx import distributions as dist
from quincunx import garbage
from quincunx.compiler import native
from quincunx.density.flat import FlatModel
from quincunx.model.custom import distribution as custom

ROWS, GROUPS = 400, 4

A_FIRST_FIT = """
import gc, sys
import quincunx as qx

qx.mcmc(lambda: qx.sample("x", qx.distributions.Normal()), draws=1, warmup=0, seed=0)
slow = {"scipy.linalg", "scipy.sparse", "scipy.special", "xarray", "pandas", "arviz_stats"}
assert not slow & set(sys.modules), slow & set(sys.modules)
assert gc.isenabled()

import scipy.linalg.cython_lapack  # The sampler has loaded it without its package.
assert scipy.linalg.cython_lapack.__pyx_capi__
"""


seen = []  # Weak references to the copies of `y` that the model has been given.


def grouped(group, x, y, noise):
    seen.append(weakref.ref(y))
    spread = qx.sample("spread", dist.HalfNormal(1.0))
    with qx.plate("group", GROUPS):
        slope = qx.sample("slope", dist.Normal(0.0, spread))
    with qx.plate("row", ROWS):
        qx.sample("y", dist.Normal(slope[group] * x, noise), obs=y)


def new_data(seed):
    """And the slopes that least squares finds in it."""
    random = np.random.default_rng(seed)
    group, x, noise = np.arange(ROWS) % GROUPS, random.normal(size=ROWS), random.uniform(0.1, 0.4)
    y = random.normal(random.normal(size=GROUPS)[group] * x, noise)
    slopes = np.bincount(group, x * y) / np.bincount(group, x * x)
    return {"group": group, "x": x, "y": y, "noise": noise}, slopes


def fit_new_data(seed):
    data, slopes = new_data(seed)
    fit = qx.mcmc(grouped, data, chains=1, draws=20, seed=seed)
    deviation = data["noise"] / np.sqrt(ROWS / GROUPS)  # Of the posterior.
    np.testing.assert_allclose(fit["slope"][0].mean(axis=0), slopes, atol=4 * deviation)


def copies_alive():
    return sum(reference() is not None for reference in seen)


def equations_alive():
    gc.collect()
    return sum(type(x) is JaxprEqn for x in gc.get_objects())


def test_a_first_fit_imports_nothing_slow():
    subprocess.run([sys.executable, "-c", A_FIRST_FIT], check=True)


def test_new_data_compiles_nothing_and_leaves_nothing_behind(monkeypatch):
    fit_new_data(0)
    monkeypatch.setattr(native, "build", lambda *_: pytest.fail("A program was compiled."))
    copies, equations = copies_alive(), equations_alive()
    for seed in range(1, 7):
        fit_new_data(seed)
        assert copies_alive() <= copies  # With no help from this test's collections.
    assert equations_alive() <= equations


def test_large_data_is_freed_though_each_density_outlives_the_next_trace(monkeypatch):
    monkeypatch.setattr(garbage, "_BYTES_WORTH_A_FULL_COLLECTION", 8 * ROWS)
    latest, copies = {}, []
    for seed in range(3):
        latest["density"] = qx.log_density(grouped, new_data(seed)[0])
        copies.append(copies_alive())
    assert copies[2] <= copies[1]


def test_only_our_bounded_caches_keep_the_data_that_a_custom_distribution_closes_over():
    def model(y):
        seen.append(weakref.ref(y))
        shifted = dist.CustomDist(lambda: qx.sample("z", dist.Normal(y)))
        qx.factor("f", shifted.log_prob(qx.sample("x", dist.Normal()) + y).sum())

    FlatModel(model, {"y": np.arange(3.0)})
    custom._compiled.cache_clear()
    custom._chart_of.cache_clear()
    gc.collect()
    assert seen[-1]() is None


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_after_an_error(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError):
            qx.log_density(lambda: 1 / 0)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
