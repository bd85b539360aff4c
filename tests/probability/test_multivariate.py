"""The vector and matrix families as latent sites, and what the contract suite leaves out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.errors import ModelError
from tests.monte_carlo import assert_mean, assert_moments

SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
FACTOR = np.linalg.cholesky(SCALE)
BELOW = (..., *np.tril_indices(4, -1))


@pytest.fixture(scope="module")
def fit():
    def priors():
        qx.sample("lkj", dist.LKJ(4, 0.75))
        with qx.plate("pair", 2):
            qx.sample("factor", dist.LKJCholesky(4, np.array([1.0, 3.0])))
        qx.sample("wishart", dist.Wishart(6.0, SCALE))
        qx.sample("centred", dist.ZeroSumNormal(2.0, (2, 3)))
        walk = qx.sample("walk", dist.GaussianRandomWalk(0.5, 3))
        qx.sample("copy", dist.Delta(walk, log_density=walk[0], event_dim=1))
        qx.sample("student", dist.MultivariateStudentT(12.0, 1.0, FACTOR))
        qx.sample("matrix", dist.MatrixNormal(-1.0, FACTOR[:2, :2], FACTOR))

    fit = qx.mcmc(priors, draws=2000, seed=0, backend="native")
    assert not fit.stats["diverging"].any()
    return fit


def test_correlation_priors(fit):
    assert_moments(fit["lkj"][BELOW], 0.0, (2 * 0.75 + 3) ** -0.5)
    assert_moments((fit["factor"] @ fit["factor"].mT)[BELOW], 0.0, np.array([[5], [9]]) ** -0.5)


def test_wishart_prior(fit):
    exact = stats.wishart(6, SCALE)
    assert_moments(fit["wishart"], exact.mean(), np.sqrt(exact.var()))


def test_normal_and_student_priors(fit):
    assert_moments(fit["centred"], 0.0, 2.0 / np.sqrt(3))
    assert max(abs(fit["centred"].sum(axis)).max() for axis in (-2, -1)) < 1e-14
    assert_moments(fit["student"], 1.0, np.sqrt(1.2 * np.diag(SCALE)))
    assert_moments(fit["matrix"], -1.0, np.sqrt(np.outer([2, 1], np.diag(SCALE))))


def test_a_latent_delta_is_its_value_and_adds_its_density(fit):
    np.testing.assert_array_equal(fit["copy"], fit["walk"])
    # The added term shifts the first step by its variance.
    assert_moments(fit["walk"], 0.25, 0.5 * np.sqrt([1, 2, 3]))


def test_nearly_singular_latent_matrices_keep_their_density():
    def model():
        qx.sample("correlation", dist.LKJ(2, 0.001))
        qx.sample("variance", dist.Wishart(0.002, np.eye(1)))

    density = qx.log_density(model, backend="native")
    value, gradient = density.value_and_grad(np.array([900.0, -900.0]))
    assert np.isfinite(value)
    np.testing.assert_allclose(gradient, [-0.002, 0.002], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nearly_singular_draws_have_a_finite_density(dtype):
    def evaluate(small):
        families = dist.LKJ(6, small), dist.Wishart(2 + small, SCALE.astype(dtype))
        draws = [d.sample(jax.random.key(0), 2000) for d in families]
        return draws, [d.log_prob(x) for d, x in zip(families, draws)]

    (correlations, covariances), log_probs = qx.jit(evaluate, backend="native")(dtype(1e-3))
    assert np.isfinite(log_probs).all()
    assert_mean(correlations[None, :, 5, :5] ** 2, 1 / 5.002)
    assert_mean(covariances[None], 2.001 * SCALE)


def test_each_batch_entry_has_its_own_matrix():
    matrices, points = np.stack([SCALE, np.eye(3)]), np.arange(12.0).reshape(4, 1, 3)
    d = dist.MultivariateNormal(0.0, matrices.astype(np.float32))
    found = qx.jit(d.log_prob, backend="native")(points.astype(np.float32))
    expected = [stats.multivariate_normal(cov=matrix).logpdf(points[:, 0]) for matrix in matrices]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found.T, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dist.LKJ(2.5), "dimension sets a shape"),
        (lambda: dist.LKJCholesky(0), "positive integer"),
        (lambda: dist.LKJ(3, sample_method="vine"), "'onion' or 'cvine'"),
        (lambda: dist.Wishart(3), "exactly one of"),
        (lambda: dist.Wishart(3, np.ones((2, 3))), "scale_matrix must be square"),
        (lambda: dist.MatrixNormal(np.zeros((3, 2)), np.eye(2), np.eye(3)), r"shape \(2, 3\)"),
        (lambda: dist.ZeroSumNormal(1.0, ()), "at least one axis"),
        (lambda: jax.jit(lambda n: dist.GaussianRandomWalk(1.0, n))(3), "concrete"),
        (lambda: dist.Delta(1.0, event_dim=1), "does not have 1 axes"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake()


@pytest.mark.parametrize("given", range(3))
def test_every_form_of_a_matrix_can_be_read(given):
    matrix = np.array([[2.0, 0.6], [0.6, 1.0]])
    forms = matrix, np.linalg.inv(matrix), np.linalg.cholesky(matrix)
    for family, first, names in (
        (dist.MultivariateNormal, 0.0, ("covariance_matrix", "precision_matrix", "scale_tril")),
        (dist.Wishart, 3.0, ("scale_matrix", "rate_matrix", "scale_tril")),
    ):
        d = family(first, **{names[given]: forms[given]})
        assert len(jax.tree.leaves(d)) == 2
        np.testing.assert_allclose([getattr(d, name) for name in names], forms, atol=1e-15)


def test_a_large_covariance_has_the_derivatives_of_the_textbook_formula():
    random = np.random.default_rng(0)
    points, values = np.sort(random.uniform(0, 5, 10)), random.normal(size=(3, 10))

    def parameters(x):
        kernel = x[0] * jnp.exp(-abs(points[:, None] - points) / x[1])
        return x[2] * points, kernel + 0.1 * np.eye(10)

    def ours(x):
        return dist.MultivariateNormal(*parameters(x)).log_prob(values)

    def textbook(x):
        return jax.scipy.stats.multivariate_normal.logpdf(values, *parameters(x))

    def derivatives(function):
        return jax.jit(lambda x: (function(x), jax.jacrev(function)(x)))

    x = np.array([1.5, 0.7, 0.3])
    for found, expected in zip(derivatives(ours)(x), derivatives(textbook)(x)):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
