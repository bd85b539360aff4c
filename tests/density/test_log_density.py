import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist

Y = np.array([0.5, -1.0, 2.5])


def model(y):
    mu = qx.sample("mu", dist.Normal(0.0, 3.0))
    sigma = qx.sample("sigma", dist.Exponential(2.0))
    qx.deterministic("residuals", y - mu)
    qx.deterministic("is_positive", mu > 0)
    qx.sample("y", dist.Normal(mu, sigma), obs=y)


def exact(mu, log_sigma):
    sigma = np.exp(log_sigma)
    prior = stats.norm.logpdf(mu, 0, 3) + stats.expon.logpdf(sigma, scale=0.5) + log_sigma
    z = (Y - mu) / sigma
    gradient = [z.sum() / sigma - mu / 9, np.sum(z**2 - 1) - 2 * sigma + 1]
    return prior + stats.norm.logpdf(Y, mu, sigma).sum(), gradient


@pytest.fixture(scope="module", params=["native", "xla"])
def density(request):
    density = qx.log_density(model, {"y": Y}, backend=request.param)
    assert density.backend == request.param
    return density


@pytest.mark.parametrize(
    "x", [[1, -2], (0.3, 0.7), np.float32([0.5, 0.25]), np.array([0.3, 9, 0.7])[::2]], ids=str
)
def test_value_and_gradient_in_double_precision(density, x):
    with jax.enable_x64(False):
        value, gradient = density.value_and_grad(x)
    expected, slope = exact(*np.float64(x))
    assert value == pytest.approx(expected, rel=1e-13)
    np.testing.assert_allclose(gradient, slope, rtol=1e-13)


def test_results_are_not_overwritten_by_later_calls(density):
    _, gradient = density.value_and_grad([0.3, 0.7])
    density.value_and_grad([5.0, 5.0])
    np.testing.assert_allclose(gradient, exact(0.3, 0.7)[1], rtol=1e-13)


def test_constrain_and_unconstrain(density):
    values = density.constrain([0.3, 0.7])
    assert list(values) == ["mu", "sigma", "residuals", "is_positive"]
    assert values["sigma"] == pytest.approx(np.exp(0.7), rel=1e-15)
    assert values["is_positive"].dtype == bool and values["is_positive"]
    np.testing.assert_allclose(values["residuals"], Y - 0.3, rtol=1e-15)
    np.testing.assert_allclose(density.unconstrain(values), [0.3, 0.7], rtol=1e-15)


def test_jax_can_transform_the_methods(density):
    points = np.array([[0.3, 0.7], [-1.0, 0.0]])
    values, _ = jax.jit(jax.vmap(density.value_and_grad))(points)
    np.testing.assert_allclose(values, [exact(*x)[0] for x in points], rtol=1e-13)
    round_trip = jax.jit(lambda x: density.unconstrain(density.constrain(x)))
    np.testing.assert_allclose(round_trip(points[0]), points[0], rtol=1e-15)


def test_a_point_that_is_not_finite_gives_nan(density):
    assert np.isnan(density.value_and_grad([np.nan, 0.0])[0])


@pytest.mark.parametrize("method", ["value_and_grad", "constrain"])
@pytest.mark.parametrize("x", [0.0, [0.0], [[0.0, 0.0]]], ids=str)
def test_a_point_of_the_wrong_shape(density, method, x):
    with pytest.raises(qx.ModelError, match=r"needs a vector of shape \(2,\)"):
        getattr(density, method)(x)


def test_repr(density):
    assert f"mu, sigma: dimension 2 on the {density.backend} back end" in repr(density)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_later_changes_to_the_data_are_not_seen(backend):
    y = Y.copy()
    density = qx.log_density(model, {"y": y}, backend=backend)
    y[:] = 100.0
    assert density.value_and_grad([0.3, 0.7])[0] == pytest.approx(exact(0.3, 0.7)[0], rel=1e-13)


def test_densities_that_share_code_keep_their_own_data():
    def scaled(weights):
        qx.factor("f", jnp.dot(weights, qx.sample("x", dist.Normal().expand((20,)))))

    weights = np.random.default_rng(0).normal(size=(2, 20))
    densities = [qx.log_density(scaled, {"weights": row}) for row in weights]
    np.testing.assert_allclose([d.value_and_grad(np.zeros(20))[1] for d in densities], weights)
