import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.optimize import target

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.xdist_group("approximations")]


def flat(name, *shape):
    return qx.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def rates(shape):
    with qx.plate("kind", ["a", "b"]):
        rate = qx.sample("rate", dist.Gamma(shape, 2.0))
        qx.deterministic("wait", 1 / rate)


def gamma(*shape):
    return {"shape": np.array(shape)}


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_finds_the_mode_of_the_sites_own_values(backend):
    mode = qx.optimize(rates, gamma(3.0, 7.0), backend=backend)
    assert mode.converged and mode.backend == backend
    np.testing.assert_allclose(mode["rate"], [1.0, 3.0], rtol=1e-6)
    np.testing.assert_allclose(mode["wait"], [1.0, 1 / 3], rtol=1e-6)
    assert mode.log_density == pytest.approx(stats.gamma.logpdf([1, 3], [3, 7], scale=0.5).sum())


def test_the_jacobian_gives_the_mode_of_the_logarithm():
    mode = qx.optimize(rates, gamma(3.0, 7.0), jacobian=True)
    np.testing.assert_allclose(mode["rate"], [1.5, 3.5], rtol=1e-6)


def test_follows_a_mode_to_its_bound_and_no_other():
    mode = qx.optimize(rates, gamma(1.0, 1.0001))
    np.testing.assert_allclose(mode["rate"], [0.0, 0.00005], atol=1e-8)


def test_leaves_a_plateau_near_a_bound():
    def model():
        qx.sample("y", dist.Normal(qx.sample("x", dist.HalfNormal(1.0)), 1.0), obs=3.0)

    assert qx.optimize(model, initial_values={"x": 1e-30})["x"] == pytest.approx(1.5)


@pytest.mark.parametrize("shape", [0.5, 0.9999])
def test_a_pole_is_not_a_mode(shape):
    with pytest.warns(qx.ConvergenceWarning, match=r"'rate\[1\]'.*unbounded"):
        mode = qx.optimize(rates, gamma(3.0, shape))
    assert not mode.converged and "NOT a mode" in str(mode)


def test_a_centred_funnel_has_no_mode():
    def schools():
        mu, tau = qx.sample("mu", dist.Normal(0, 5)), qx.sample("tau", dist.HalfCauchy(5))
        theta = qx.sample("theta", dist.Normal(mu, tau).expand([4]))
        qx.sample("y", dist.Normal(theta, 12.0), obs=np.array([28.0, 8.0, -3.0, 7.0]))

    density = qx.log_density(schools)
    with pytest.warns(qx.ConvergenceWarning, match="'tau'.*unbounded"):
        assert not qx.optimize(density).converged
    with pytest.raises(qx.ModelError, match="positive definite"):
        qx.approximate(density, method="laplace", seed=0)


def test_prefers_a_proper_mode_to_the_funnel_that_a_distant_start_falls_into():
    def model(y):
        mean, spread, noise = flat("mean"), jnp.exp(flat("spread")), jnp.exp(flat("noise"))
        effects = qx.sample("effects", dist.Normal(mean, spread).expand([y.shape[1]]))
        qx.sample("y", dist.Normal(effects, noise), obs=y)

    random = np.random.default_rng(0)
    y = 1000 * random.normal(random.normal(5.0, size=6), 0.5, size=(8, 6))
    effects = y.mean(axis=0)
    for _ in range(100):  # Each conditional mode in turn.
        pooling = np.mean((y - effects) ** 2) / effects.var()
        effects = (y.sum(axis=0) + pooling * effects.mean()) / (len(y) + pooling)
    density = qx.log_density(model, {"y": y})
    for seed in range(3):
        np.testing.assert_allclose(qx.optimize(density, seed=seed)["effects"], effects, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iterations": "many", "progress": True}, "max_iterations"),
        ({"initial_values": [{"rate": [1.0, 1.0]}] * 2}, "2 dictionaries, but must have a single"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.optimize(rates, gamma(3.0, 7.0), **options)


def test_says_when_the_iterations_run_out():
    with pytest.warns(qx.ConvergenceWarning, match="max_iterations"):
        assert not qx.optimize(rates, gamma(3.0, 700.0), max_iterations=1).converged


def regression(X, y):
    qx.sample("y", dist.Normal(X @ flat("beta", 3), 1.0), obs=y)


_YEARS = np.arange(2000.0, 2020.0)
_Y = np.random.default_rng(0).normal(size=20)


def test_copes_with_collinear_columns_of_very_different_scales():
    mode = qx.optimize(regression, {"X": np.vander(_YEARS, 3), "y": _Y})
    np.testing.assert_allclose(mode["beta"], np.polyfit(_YEARS, _Y, 2), rtol=1e-5)


def test_names_the_parameters_along_a_ridge():
    X = np.column_stack([np.cos(_YEARS), np.sin(_YEARS), np.sin(_YEARS)])
    with pytest.warns(qx.ConvergenceWarning, match=r"level.*'beta\[[12]\]' with 'beta\[[12]\]' "):
        assert qx.optimize(regression, {"X": X, "y": _Y}).pareto_k is None


@pytest.mark.parametrize("has_ridge", [False, True])
def test_measures_a_wide_hessian_only_if_a_second_climb_ends_elsewhere(has_ridge):
    def wide(X, y):
        qx.sample("y", dist.Normal(X @ flat("beta", 40), 1.0), obs=y)

    random = np.random.default_rng(1)
    X, y = random.normal(size=(2000, 40)), random.normal(size=2000)
    if has_ridge:
        X[:, 0] = X[:, 1] + X[:, 2]
        with pytest.warns(qx.ConvergenceWarning, match="level"):
            qx.optimize(wide, {"X": X, "y": y})
    else:
        mode = qx.optimize(wide, {"X": X, "y": y})
        np.testing.assert_allclose(mode["beta"], np.linalg.lstsq(X, y)[0], atol=1e-7)
        assert mode.gradient_evaluations < 2 * 40


def test_says_how_many_observations_are_missing():
    mode = qx.optimize(regression, {"X": np.vander(_YEARS, 3), "y": np.append(_Y[1:], np.nan)})
    assert mode.missing == {"y": 1} and "left out: 1 of y" in repr(mode)


def test_the_mode_of_many_rows_does_not_depend_on_the_cores(monkeypatch):
    def counts(x, y):
        qx.sample("y", dist.Poisson(jnp.exp(qx.sample("b", dist.Normal()) * x)), obs=y)

    random = np.random.default_rng(0)
    x = random.normal(size=300_000)
    y = random.poisson(np.exp(0.3 * x))
    density = qx.log_density(counts, {"x": x, "y": y})
    assert density.compiled("native").gradient.binary.most_parts > 1
    modes = []
    for cores in ([0], [0, 1, 2]):
        monkeypatch.setattr(target, "usable_cores", cores.copy)
        modes.append(float(qx.optimize(density)["b"]))
    assert modes[0] == modes[1]
    assert x @ (y - np.exp(modes[0] * x)) - modes[0] == pytest.approx(0.0, abs=1e-3)


def test_an_asymptote_is_not_a_mode():
    def separated(x):
        qx.sample("y", dist.Bernoulli(logits=flat("a") + flat("b") * x), obs=x > 0)

    with pytest.warns(qx.ConvergenceWarning, match="creeping up"):
        assert not qx.optimize(separated, {"x": _Y}).converged


@pytest.mark.parametrize("dim", [2, 120])  # With and without the whole Hessian.
def test_leaves_a_saddle_whatever_the_scales(dim):
    scales = np.logspace(-6, 6, dim)

    def wells():
        z = flat("x", dim) / scales
        qx.factor("wells", -((z[0] ** 2 - 1) ** 2) - jnp.sum(z[1:] ** 2))

    density = qx.log_density(wells)
    for start in (np.zeros(dim), 3 * scales):
        mode = qx.optimize(density, initial_values={"x": start})
        np.testing.assert_allclose(np.abs(mode["x"] / scales), np.eye(dim)[0], atol=1e-5)


def test_steps_back_from_nan_and_reports_an_edge():
    def cut(edge):
        x = qx.sample("x", dist.Normal(3.0, 1.0))
        qx.factor("cut", jnp.where(x < edge, 0.0, jnp.nan))

    assert qx.optimize(cut, {"edge": 3.1})["x"] == pytest.approx(3.0)
    with pytest.warns(qx.ConvergenceWarning, match="NaN just beyond"):
        assert not qx.optimize(cut, {"edge": 2.5}).converged


def test_a_mode_prints_pickles_and_can_be_judged():
    mode = qx.optimize(rates, gamma(3000.0, 7001.0))
    assert list(mode) == ["rate", "wait"] and ["rate[b]", "3500"] in map(
        str.split, str(mode).splitlines()
    )
    assert mode.pareto_k < 0.7
    copy = pickle.loads(pickle.dumps(mode))
    assert (copy.pareto_k, copy.log_density) == (mode.pareto_k, mode.log_density)
    with pytest.raises(qx.QuincunxError, match="Did you mean 'rate'"):
        mode["rat"]


@pytest.mark.parametrize("call", [qx.optimize, qx.approximate])
def test_refuses_discrete_sites_that_are_not_summed_out(call):
    def counts():
        qx.sample("n", dist.Poisson(qx.sample("rate", dist.Exponential(1.0))))

    with pytest.raises(qx.ModelError, match=r"not summed out: 'n'\. Use mcmc"):
        call(counts)
