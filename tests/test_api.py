import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_mean, assert_moments

PRIOR_MEAN = 0.0

# No version of the compiler can know this primitive.
doubling = Primitive("exotic_doubling")
doubling.def_abstract_eval(lambda x: x)
ad.deflinear(doubling, lambda cotangent: [2 * cotangent])
mlir.register_lowering(doubling, mlir.lower_fun(lambda x: 2 * x, multiple_results=False))


def location(y):
    mu = qx.sample("mu", dist.Normal(PRIOR_MEAN, 1.0))
    qx.sample("y", dist.Normal(mu, 1.0), obs=y)


def assert_is_conjugate(fit, y, prior_mean=0.0):
    assert_moments(fit["mu"], (prior_mean + np.sum(y)) / (len(y) + 1), (len(y) + 1) ** -0.5)


def exotic():
    x = qx.sample("x", dist.Normal())
    qx.sample("y", dist.Normal(doubling.bind(x), 1.0), obs=1.0)


def test_the_result():
    def model(counts):
        with qx.plate("coin", ["old", "new"]):
            p = qx.sample("p", dist.Beta(1.0, 1.0))
            qx.sample("counts", dist.Binomial(10, p), obs=counts)
        qx.deterministic("is_better", p[1] > p[0])

    fit = qx.mcmc(model, {"counts": [3, 6]}, chains=3, draws=2100, seed=0)
    assert list(fit) == ["p", "is_better"]
    assert type(fit["p"]) is np.ndarray and fit["p"].shape == (3, 2100, 2)
    np.testing.assert_array_equal(fit["is_better"], fit["p"][..., 1] > fit["p"][..., 0])
    exact = stats.beta([4, 7], [8, 5])
    assert_moments(fit["p"], exact.mean(), exact.std())
    assert fit.summary().rows == ("p[old]", "p[new]", "is_better")
    assert str(fit).startswith("3 chains of 2,100 draws on the native back end")
    assert fit.problems() == []


def test_constrained_sites():
    def model():
        qx.sample("shares", dist.Dirichlet(np.array([1.0, 2.0, 5.0])))
        qx.sample("part", dist.Uniform(0.0, qx.sample("whole", dist.Uniform(0.0, 1.0))))

    fit = qx.mcmc(model, draws=2500, seed=0)
    exact = stats.dirichlet([1, 2, 5])
    assert_moments(fit["shares"], exact.mean(), np.sqrt(exact.var()))
    assert_moments(fit["part"], 1 / 4, np.sqrt(1 / 9 - 1 / 16))


def test_a_density_gives_the_same_draws_as_its_model():
    data = {"y": [1.0, 2.0]}
    density = qx.log_density(location, data)
    np.testing.assert_array_equal(
        qx.mcmc(density, seed=0)["mu"], qx.mcmc(location, data, seed=0)["mu"]
    )
    with pytest.raises(qx.QuincunxError, match="already holds its own"):
        qx.mcmc(density, data)


def test_the_shortest_fit():
    fit = qx.mcmc(location, {"y": [1.0]}, chains=1, draws=1, warmup=0, seed=0)
    assert fit["mu"].shape == (1, 1)
    assert "cannot be judged" in str(fit)


def test_a_hundred_thousand_dimensions():
    def model():
        qx.sample("x", dist.Normal(1.0, 2.0).expand((100_000,)))

    fit = qx.mcmc(model, chains=1, warmup=100, draws=10, seed=0)
    # The coordinates of one draw are independent.
    assert stats.kstest(fit["x"][0, -1], stats.norm(1, 2).cdf).pvalue > 1e-5
    assert "shows all 100,000 rows" in str(fit)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.float32,
        np.uint8,
        jnp.asarray,
        lambda y: pd.Series(y, index=[7, 5, 6]),
        lambda y: pd.Series(y, dtype="Int64"),
    ],
)
def test_kinds_of_data(convert):
    y = [200, 201, 205]
    assert_is_conjugate(qx.mcmc(location, {"y": convert(y)}, seed=0), y)


def test_a_table_in_a_closure_must_be_converted_before_it_meets_a_parameter():
    table = pd.DataFrame({"x": [1.0, 2.0]})

    def model():
        qx.factor("f", table["x"] * qx.sample("slope", dist.Normal()))

    with pytest.raises(qx.ModelError, match=r"test_api.py:\d+ .* pandas.* to_numpy\(\)"):
        qx.mcmc(model)


def test_an_unknown_primitive_falls_back_to_xla_and_is_named():
    fit = qx.mcmc(exotic, seed=0)
    assert fit.backend == "xla"
    assert "'exotic_doubling'" in fit.fallback_reason and "'exotic_doubling'" in str(fit)
    assert_moments(fit["x"], 2 / 5, 5**-0.5)


def test_insisting_on_the_native_back_end():
    with pytest.raises(qx.QuincunxError, match="'exotic_doubling'"):
        qx.mcmc(exotic, backend="native")


def repeats_a_name():
    qx.sample("a", dist.Normal())
    qx.sample("a", dist.Normal())


def has_a_default(sigma, heights=None):
    qx.sample("h", dist.Normal(qx.sample("mu", dist.Normal()), sigma), obs=heights)


def excludes_its_data():
    qx.sample("y", dist.Uniform(0.0, qx.sample("top", dist.Beta(1.0, 1.0))), obs=3.0)


def has_no_gradient():
    x = qx.sample("x", dist.Normal())
    qx.factor("cusp", jnp.sqrt(x - x))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (repeats_a_name, None, r"'a'.*(twice|already|own name)"),
        (has_a_default, {"heights": [1.0]}, "needs 'sigma', missing from the data"),
        (has_a_default, {"sigma": 1.0}, "site 'h' .* 'heights' is missing from the data"),
        (has_a_default, {"sigma": 1.0, "hieghts": [1.0]}, "'hieghts'.* Did you mean 'heights'"),
        (excludes_its_data, None, r"No starting point .* site 'y' .* is 3"),
        (has_no_gradient, None, r"No starting point .* 'cusp' .* gradient with respect to x"),
        (lambda: qx.sample("y", dist.Normal(), obs=1.0), None, "no latent site"),
    ],
)
def test_mistakes_in_a_model(model, data, message):
    with pytest.raises(qx.ModelError, match=message):
        qx.mcmc(model, data, seed=0)


def test_a_start_is_found_in_the_prior_when_none_is_near_the_origin():
    def model():
        qx.sample("y", dist.Uniform(0.0, qx.sample("top", dist.Gamma(51.0, 0.1))), obs=30.0)

    exact = stats.gamma(50, scale=10)  # Its mass below 30 is negligible.
    assert_moments(qx.mcmc(model, seed=0)["top"], exact.mean(), exact.std())


def two_modes():
    x = qx.sample("x", dist.Normal(0.0, 100.0))
    qx.sample("y", dist.Normal(x**2, 1.0), obs=400.0)


@pytest.mark.parametrize(
    ("values", "signs"),
    [({"x": -20}, [-1, -1, -1]), ([{"x": 20}, {"x": -20}, {"x": 20}], [1, -1, 1])],
)
def test_initial_values_choose_the_mode(values, signs):
    x = qx.mcmc(two_modes, chains=3, initial_values=values, seed=0)["x"]
    assert_mean(x * np.array(signs)[:, None], 20.0)
    assert len(set(x[:, -1])) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"z": 1.0}, "site 'x' .* has no value"),
        ({"x": [1.0, 2.0]}, r"site 'x' .* has shape \(\), but its value has \(2,\)"),
        ({"x": np.nan}, "site 'x' .* must be finite"),
        ({"x": 1e100}, "cannot start at initial_values: site 'y'"),
        ([{"x": 1.0}] * 3, "has 3 entries, but chains is 4"),
        (np.zeros(1), "must be a dictionary"),
    ],
)
def test_bad_initial_values(values, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.mcmc(two_modes, initial_values=values)


def test_new_data_and_options_compile_nothing(tmp_path, monkeypatch):
    """Whatever is compiled is also written to the cache's folder."""
    first, second = np.random.default_rng(0).normal([[0.0], [5.0]], size=(2, 137))
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path))
    qx.mcmc(location, {"y": first}, seed=0)
    compiled = set(tmp_path.iterdir())
    assert compiled
    options = {"chains": 3, "draws": 1500, "warmup": 300, "target_accept": 0.9, "max_tree_depth": 8}
    assert_is_conjugate(qx.mcmc(location, {"y": second}, seed=1, **options), second)
    assert set(tmp_path.iterdir()) == compiled


def test_a_changed_global_is_noticed(monkeypatch):
    assert_is_conjugate(qx.mcmc(location, {"y": [1.0]}, seed=0), [1.0])
    monkeypatch.setitem(globals(), "PRIOR_MEAN", 10.0)
    assert_is_conjugate(qx.mcmc(location, {"y": [1.0]}, seed=0), [1.0], prior_mean=10.0)


IN_A_NEW_PROCESS = """
import jax
settings = dict(jax.config.values)

import quincunx as qx
from quincunx.mcmc.nuts import Point

def model():
    qx.sample("x", qx.distributions.Normal(1e9, 1.0))

for backend in ("xla", "native"):
    fit = qx.mcmc(model, seed=0, backend=backend)
    assert 0 < abs(fit["x"] - 1e9).max() < 10, "Single precision cannot resolve these draws."
assert {name: jax.config.values[name] for name in settings} == settings
assert jax.numpy.ones(1).dtype == "float32"
print(fit["x"][0, -1].hex())
"""


def test_a_new_process_keeps_its_jax_settings_and_gets_the_same_draws():
    fit = qx.mcmc(lambda: qx.sample("x", dist.Normal(1e9, 1.0)), seed=0)
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    command = [sys.executable, "-c", IN_A_NEW_PROCESS]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == fit["x"][0, -1].hex()


def test_the_callers_precision_does_not_change_the_draws():
    expected = qx.mcmc(location, {"y": [0.1]}, seed=0)["mu"]
    with jax.enable_x64(False):
        np.testing.assert_array_equal(qx.mcmc(location, {"y": [0.1]}, seed=0)["mu"], expected)
        assert not jax.config.jax_enable_x64
