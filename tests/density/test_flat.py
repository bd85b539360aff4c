import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from quincunx.density.failure import explain_failure
from quincunx.density.flat import FlatModel

DATA = {"sigma": [15.0, 10.0, 16.0], "y": [28, 8, -3]}


def schools(sigma, y=None):
    mu = qx.sample("mu", dist.Normal(0, 5))
    tau = qx.sample("tau", dist.HalfCauchy(5))
    with qx.plate("school", ["a", "b", "c"]):
        z = qx.sample("z", dist.Normal())
        theta = qx.deterministic("theta", mu + tau * z)
        qx.sample("y", dist.Normal(theta, sigma), obs=y)


def schools_log_density(x):
    mu, log_tau, z = x[0], x[1], x[2:]
    tau = np.exp(log_tau)
    prior = stats.norm(0, 5).logpdf(mu) + stats.halfcauchy(0, 5).logpdf(tau) + log_tau
    rows = stats.norm.logpdf(z) + stats.norm(mu + tau * z, DATA["sigma"]).logpdf(DATA["y"])
    return prior + rows.sum()


def triangle():
    a = qx.sample("a", dist.Uniform(0, 1))
    qx.sample("b", dist.ImproperUniform(dist.constraints.interval(0, 1 - a), (), ()))
    with qx.plate("row", 2):
        qx.sample("p", dist.Dirichlet(np.ones(3)))


def test_value_and_gradient_include_the_jacobian():
    x = np.array([0.3, -0.4, 1.0, -0.5, 0.2])
    value, gradient = jax.jit(FlatModel(schools, DATA).value_and_grad)(x)
    assert value == pytest.approx(schools_log_density(x), rel=1e-13)
    np.testing.assert_allclose(gradient, optimize.approx_fprime(x, schools_log_density), atol=1e-5)


def test_layout_and_constrained_values():
    flat = FlatModel(schools, DATA)
    assert (flat.dim, flat.latent_names) == (5, ("mu", "tau", "z"))
    assert flat.site_names == ("mu", "tau", "z", "theta")
    assert flat.labels["mu"] == ()
    assert flat.labels["theta"][0].labels == ("a", "b", "c")
    values = jax.jit(flat.constrain)(np.array([1.0, np.log(2), 0.0, 1.0, 2.0]))
    np.testing.assert_allclose(values["theta"], [1, 3, 5])


def test_bounds_that_depend_on_other_parameters():
    flat = FlatModel(triangle)
    assert flat.dim == 6
    values = {"a": 0.75, "b": 0.05, "p": np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])}
    x = jax.jit(flat.unconstrain)(values)
    np.testing.assert_allclose(x[:2], special.logit([0.75, 0.2]))
    jax.tree.map(np.testing.assert_allclose, jax.jit(flat.constrain)(x), values)
    simplexes = 2 * np.log(2 * np.sqrt(3)) + np.log(values["p"]).sum()
    expected = np.log(0.75 * 0.25) + np.log(0.25 * 0.2 * 0.8) + simplexes
    assert jax.jit(flat.value_and_grad)(x)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mu": 0.0}, r"site 'tau' .* no value"),
        ({"mu": 0.0, "tau": -1.0}, r"site 'tau' .* tau is -1"),
        ({"mu": 0.0, "tau": 1.0, "z": [1.0]}, r"site 'z' .* shape \(3,\)"),
    ],
)
def test_unconstrain_refuses_bad_values(values, message):
    with pytest.raises(qx.QuincunxError, match=message):
        FlatModel(schools, DATA).unconstrain(values)


def test_prior_points_follow_the_prior_or_are_uniform_without_one():
    def model():
        centre = qx.sample("centre", dist.Normal(55, 1))
        qx.sample("size", dist.LogNormal(centre, 1))
        qx.sample("free", dist.ImproperUniform(dist.constraints.positive, (), ()))

    keys = jax.random.split(jax.random.key(0), 2000)
    centre, log_size, free = np.asarray(jax.jit(jax.vmap(FlatModel(model).prior_point))(keys)).T
    assert stats.kstest(centre, stats.norm(55).cdf).pvalue > 1e-4
    assert stats.kstest(log_size - centre, stats.norm.cdf).pvalue > 1e-4
    assert stats.kstest(free, stats.uniform(-2, 4).cdf).pvalue > 1e-4


def test_the_model_runs_once_on_private_numpy_copies():
    seen = []

    def model(items, array, count, ragged):
        seen.append((type(items), type(array), array.dtype, type(count), type(ragged[1])))
        items -= 1
        qx.sample("x", dist.Normal(items[0], 1))

    items = np.array([1, 2])
    flat = FlatModel(
        model,
        {"items": items, "array": jnp.ones(2, "float32"), "count": 3, "ragged": [[1], [2, 3]]},
    )
    jax.eval_shape(lambda x: (flat.value_and_grad(x), flat.constrain(x)), np.zeros(1))
    assert seen == [(np.ndarray, np.ndarray, np.float64, int, np.ndarray)]
    assert items.tolist() == [1, 2]


def test_deterministic_sites_are_not_differentiated():
    def model():
        x = qx.sample("x", dist.Normal())
        qx.deterministic("outside", jax.pure_callback(np.sin, jax.typeof(x), x))
        qx.deterministic("constant", 3)

    flat = FlatModel(model)
    assert jax.jit(flat.value_and_grad)(np.array([2.0]))[1] == -2.0
    assert jax.jit(flat.constrain)(np.array([2.0]))["constant"] == 3


def test_handlers_inside_the_model_count_and_those_outside_do_not():
    conditioned = handlers.condition(handlers.seed(schools, 0), {"y": DATA["y"], "mu": 0.0})
    with handlers.condition(data={"tau": 1.0}), qx.plate("stray", 7):
        flat = FlatModel(conditioned, {"sigma": DATA["sigma"]})
    assert (flat.dim, flat.latent_names) == (4, ("tau", "z"))


def test_nothing_is_compiled_and_no_global_setting_changes():
    script = """
import jax, numpy as np
from benchmarks.models.quincunx_models import garch, gp_poisson, hmm
from quincunx.density.flat import FlatModel

events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *a, **k: events.append(name))
y = np.arange(5.0)
fits = {hmm: {"y": y}, garch: {"sigma1": 1.0, "y": y}, gp_poisson: {"x": y, "k": y}}
for model, data in fits.items():
    flat = FlatModel(model, data)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        jax.make_jaxpr(lambda x: (flat.value_and_grad(x), flat.constrain(x)))(np.zeros(flat.dim))
assert not any("backend_compile" in name for name in events)
jax.numpy.ones(3) + 1
assert any("backend_compile" in name for name in events)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def repeated():
    for _ in range(2):
        qx.sample("x", dist.Normal())


def in_a_scan():
    jax.lax.scan(lambda x, _: (qx.sample("x", dist.Normal(x)), None), 0.0, length=3)


def branching():
    if qx.sample("x", dist.Normal()) > 0:
        qx.factor("bonus", 1.0)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (schools, {"y": [1, 2, 3]}, "needs 'sigma', missing from the data"),
        (schools, {"sigmas": 1.0, "y": 1.0}, "have 'sigmas'.* Did you mean 'sigma'"),
        (schools, {"sigma": 1.0, "Y": 1.0}, "have 'Y'.* Did you mean 'y'"),
        (handlers.seed(schools, 0), {"sigma": 1.0, "obs": 1.0}, "have 'obs'.* Did you mean 'y'"),
        (schools, {"sigma": 1.0}, "site 'y' .* 'y' is missing from the data"),
        (lambda y=None, **rest: schools(1.0, y), {"yy": 1.0}, "'y' is missing from the data"),
        (schools, [1.0, 2.0], "must be a dictionary"),
        (None, None, "without calling it"),
        (repeated, None, r"site 'x' \(test_flat.py:\d+\) repeats a name"),
        (lambda: qx.sample("y", dist.Normal(), obs=1), None, "no latent site .* 'y'"),
        (in_a_scan, None, "site 'x' .* inside a JAX transformation"),
        (branching, None, r"test_flat.py:\d+ needs a concrete value"),
        (
            lambda: qx.sample("x", dist.ImproperUniform(dist.constraints.greater_than([0, 1]))),
            None,
            r"site 'x' .* bounds have shape \(2,\)",
        ),
    ],
)
def test_mistakes(model, data, message):
    with pytest.raises(qx.ModelError, match=message):
        FlatModel(model, data)


def test_an_explicit_none_makes_an_observation_latent():
    assert FlatModel(schools, {"sigma": 1.0, "y": None}).latent_names == ("mu", "tau", "z", "y")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            lambda x: qx.sample("y", dist.Normal(0, x - 1), obs=[1, 2]),
            r"log density of nan: Normal's scale must be positive, but scale\[0\] is -1\.$",
        ),
        (
            lambda x: qx.sample("y", dist.Uniform(x, x + 1), obs=[0.5, 55]),
            r"of -inf: Uniform's observations must be between 0 and 1, but y\[1\] is 55\.$",
        ),
        (
            lambda x: qx.sample("y", dist.Poisson(x), obs=[0, 3]),
            r"y\[1\] is 3, to which its Poisson gives a log density of -inf",
        ),
        (lambda x: qx.factor("y", jnp.log(x + np.array([1, 0]))), r"factor y\[1\] is -inf"),
        (lambda x: qx.factor("y", dist.Normal(0, x).log_prob(1)), r"scale\[0\] is 0"),
        (
            lambda x: qx.factor("y", jnp.sqrt(x + np.array([1, 0]))),
            r"gradient with respect to x\[1\] is inf",
        ),
    ],
)
def test_explain_failure(statement, message):
    def model():
        statement(qx.sample("x", dist.Normal().expand((2,))))

    explanation = explain_failure(FlatModel(model), np.zeros(2))
    assert re.match(r"site 'y' \(test_flat.py:\d+\) has a .*" + message, explanation)
