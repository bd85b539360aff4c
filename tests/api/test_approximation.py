import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.optimize.target import Target
from tests.monte_carlo import MOST_ERRORS, assert_mean, assert_moments

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.xdist_group("approximations")]

SCALES = np.array([1e-4, 1.0, 1e4])
CORRELATION = np.array([[1.0, 0.9, -0.5], [0.9, 1.0, -0.3], [-0.5, -0.3, 1.0]])


def normal(correlation):
    root = SCALES[:, None] * np.linalg.cholesky(correlation)
    qx.sample("x", dist.MultivariateNormal(2 * SCALES, scale_tril=root))


@pytest.fixture(scope="module")
def correlated():
    return qx.log_density(normal, {"correlation": CORRELATION})


def test_laplace_is_exact_for_a_normal(correlated):
    fit = qx.approximate(correlated, method="laplace", draws=50, seed=0)
    assert (fit.method, fit.size, fit.pareto_k) == ("laplace", (1, 50), -np.inf)
    exact = stats.multivariate_normal(np.full(3, 2.0), CORRELATION).logpdf(fit["x"][0] / SCALES)
    np.testing.assert_allclose(fit.stats["log_q"][0], exact, atol=1e-6)
    np.testing.assert_allclose(fit.stats["lp"][0], exact, atol=1e-9)


@pytest.mark.parametrize(
    ("method", "backend"), [("laplace", "native"), ("pathfinder", "native"), ("pathfinder", "xla")]
)
def test_recovers_a_correlated_normal(correlated, method, backend):
    fit = qx.approximate(correlated, method=method, backend=backend, seed=0)
    z = (fit["x"] / SCALES - 2.0) @ np.linalg.inv(np.linalg.cholesky(CORRELATION)).T
    assert_moments(z, 0.0, 1.0)
    assert_mean(z * np.roll(z, 1, axis=-1), 0.0)


@pytest.mark.parametrize("method", ["laplace", "pathfinder"])
def test_a_seed_fixes_the_draws_whatever_the_bursts(correlated, method, monkeypatch):
    first, other = (qx.approximate(correlated, method=method, seed=x)["x"] for x in (1, 2))
    monkeypatch.setattr(Target, "_pace", lambda target, *_: setattr(target, "budget", 7))
    again = qx.approximate(correlated, method=method, seed=1)["x"]
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_pathfinder_weighs_modes_by_their_mass_and_not_by_their_paths():
    def two_modes():
        x = qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), ()))
        left, right = dist.Normal(-20.0, 1.0).log_prob(x), dist.Normal(20.0, 2.0).log_prob(x)
        qx.factor("modes", jnp.logaddexp(left + np.log(0.2), right + np.log(0.8)))

    starts = [{"x": x} for x in (-19.0, -18.0, -22.0, 23.0)]
    fit = qx.approximate(two_modes, seed=0, initial_values=starts)
    assert abs((fit["x"] > 0).mean() - 0.8) < MOST_ERRORS * np.sqrt(0.8 * 0.2 / 1000)


def test_draws_without_a_density_are_left_out_or_reported():
    def cut():
        x = qx.sample("x", dist.Normal(0.0, 1.0))
        qx.factor("cut", jnp.where(x < 1.0, 0.0, jnp.nan))

    density, exact = qx.log_density(cut), stats.truncnorm(-np.inf, 1.0)
    assert_moments(qx.approximate(density, seed=0)["x"], exact.mean(), exact.std())
    with pytest.warns(qx.ConvergenceWarning, match="no density at 1.. of 1,000 draws"):
        qx.approximate(density, method="laplace", seed=0)


@pytest.mark.parametrize("method", ["laplace", "pathfinder"])
def test_warns_of_tails_that_it_misses(method):
    def heavy():
        qx.sample("x", dist.Cauchy().expand([8]))

    with pytest.warns(qx.ConvergenceWarning, match="Pareto k"):
        fit = qx.approximate(heavy, method=method, seed=0)
    assert fit.pareto_k > 0.7 and len(np.unique(fit["x"][0, :, 0])) > 100


@pytest.mark.parametrize(("method", "judged"), [("laplace", 250), ("pathfinder", 1000)])
def test_much_data_are_read_for_few_draws(method, judged, monkeypatch):
    def counts(x, y):
        qx.sample("y", dist.Poisson(jnp.exp(x * qx.sample("b", dist.Normal()))), obs=y)

    monkeypatch.setattr("quincunx.api.targets._MUCH_DATA", 1000)
    random = np.random.default_rng(0)
    x, y = random.normal(size=2000), random.poisson(size=2000)
    fit = qx.approximate(counts, {"x": x, "y": y}, method=method, draws=200, seed=0)
    b = fit["b"][0]
    exact = stats.poisson.logpmf(y, np.exp(np.outer(b, x))).sum(axis=1) + stats.norm.logpdf(b)
    np.testing.assert_allclose(fit.stats["lp"][0], exact, rtol=1e-10)
    assert judged < fit.gradient_evaluations < 3 * judged


def test_laplace_refuses_a_peak_without_curvature():
    with pytest.raises(qx.ModelError, match="no curvature"):
        qx.approximate(qx.from_function(lambda x: -(x**4), 1.0), method="laplace")


@pytest.mark.parametrize("seed", range(3))
def test_laplace_finds_one_faulty_direction_among_many_sound_ones(seed):
    def with_peak(peak):
        return qx.from_function(lambda x: -peak(x[7]) - jnp.delete(x**2, 7).sum(), np.ones(30))

    with pytest.raises(qx.ModelError, match=r"no curvature along '\w*\[7\]'"):
        qx.approximate(with_peak(lambda x: x**4), method="laplace", seed=seed)
    with pytest.warns(qx.ConvergenceWarning, match=r"kink at its mode along '\w*\[7\]'"):
        qx.approximate(with_peak(lambda x: jnp.hypot(x, 1e-7)), method="laplace", seed=seed)


def test_laplace_measures_a_smooth_hessian_only_once():
    dim, judged = 300, 1000
    density = qx.from_function(lambda x: -(x**2).sum(), np.ones(dim))
    fit = qx.approximate(density, method="laplace", seed=0)
    assert 2 * dim < fit.gradient_evaluations - judged < 3 * dim


def test_laplace_states_its_size_limit(correlated, monkeypatch):
    monkeypatch.setattr("quincunx.variational.laplace.MOST_DIMENSIONS", 2)
    with pytest.raises(qx.ModelError, match="up to 2 parameters, but the model has 3"):
        qx.approximate(correlated, method="laplace")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nuts"}, "method must be one of 'pathfinder', 'advi', 'laplace'"),
        ({"path": 2}, "no option 'path'. Did you mean 'paths'"),
        ({"paths": 0}, "paths must be an integer"),
        ({"draws": 0.5}, "draws must be an integer"),
    ],
)
def test_bad_options(correlated, options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.approximate(correlated, **options)
