"""What TransformedDistribution works out for itself. The contract suite has more cases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.distributions import TransformedDistribution as Transformed
from quincunx.distributions import biject_to, constraints
from quincunx.distributions import transforms as t
from quincunx.errors import ModelError, ValidationError
from tests.monte_carlo import assert_mean

LOG, LOGIT = t.ExpTransform().inv, t.SigmoidTransform().inv
FACTOR = np.array([[2.0, 0.0], [-1.0, 0.5]])
ORDERED = dist.ImproperUniform(constraints.ordered_vector, (), (3,))


def native(function):
    return qx.jit(function, backend="native")


@pytest.mark.parametrize(
    ("base", "steps", "support"),
    [
        (
            dist.Exponential(),
            [t.PowerTransform(0.5), t.AffineTransform(0, 2)],
            constraints.positive,
        ),
        (
            dist.Exponential(),
            [t.PowerTransform([-1, 2]), t.AffineTransform(0, [1, 2])],
            constraints.positive,
        ),
        (
            dist.Exponential(),
            t.AffineTransform(0, 2, domain=constraints.positive),
            constraints.nonnegative,
        ),
        (dist.Exponential(), t.AffineTransform(1, -2), constraints.less_than_eq(1)),
        (dist.Exponential(), t.ExpTransform(), constraints.greater_than_eq(1)),
        (dist.Exponential(), LOG, constraints.real),
        (dist.Uniform(2, 4), t.PowerTransform(-1), constraints.interval(0.25, 0.5)),
        (dist.Uniform(0, 4), t.PowerTransform(-1), constraints.greater_than_eq(0.25)),
        (dist.Uniform(0, 0.5), LOGIT, constraints.less_than_eq(0)),
        (
            dist.Normal(),
            [t.SigmoidTransform(), t.AffineTransform(1, -3)],
            constraints.interval(-2, 1),
        ),
        (
            dist.Normal(),
            [t.SoftplusTransform(), t.AffineTransform([1, 2], 1)],
            constraints.greater_than([1, 2]),
        ),
        (
            dist.Exponential(),
            t.AffineTransform(1, [1, -1]),
            constraints.interval([1, -np.inf], [np.inf, 1]),
        ),
        (ORDERED, [t.AffineTransform(1, 2), t.ExpTransform()], constraints.positive_ordered_vector),
        (dist.Dirichlet(np.ones(3)), t.SimplexToOrderedTransform(), constraints.ordered_vector),
        (dist.LKJ(3), t.CorrMatrixCholeskyTransform(), constraints.corr_cholesky),
    ],
)
def test_supports_are_plain_and_need_no_jax_operation(base, steps, support):
    found = []
    program = jax.make_jaxpr(lambda: found.append(Transformed(base, steps).support))()
    assert found == [support] and not program.eqns


def test_support_follows_traced_parameters():
    @native
    def evaluate(number, probes):
        power = Transformed(dist.Exponential(), t.PowerTransform(number))
        assert power.support is constraints.positive
        shifted = Transformed(dist.Exponential(), t.AffineTransform(number, 1.0))
        assert type(shifted.support) is constraints.GreaterThan
        d = Transformed(dist.Exponential(), t.AffineTransform(1.0, number))
        return d.log_prob(probes), biject_to(d.support)(probes), d.icdf(probes[:1] * 0 + 1)

    log_prob, reached, top = evaluate(np.array([-2.0, 2.0]), np.array([[-3.0], [5.0]]))
    np.testing.assert_allclose(log_prob + np.log(2), [[-2, -np.inf], [-np.inf, -2]])
    assert (reached[:, 0] < 1).all() and (reached[:, 1] > 1).all()
    assert top.tolist() == [[1, np.inf]]


@pytest.mark.parametrize(
    ("base", "steps", "batch_shape", "event_shape"),
    [
        (dist.Normal(np.zeros((5, 1))), t.SimplexTransform(), (5,), (2,)),
        (dist.Normal(np.zeros((5, 6))), t.CorrCholeskyTransform(), (5,), (4, 4)),
        (dist.Normal(np.zeros((5, 6))).to_event(), t.LowerCholeskyTransform(), (), (5, 3, 3)),
        (dist.LKJCholesky(4, np.ones(2)), t.CorrCholeskyTransform().inv, (2,), (6,)),
        (dist.Normal(), t.LowerCholeskyAffine(np.zeros((5, 2)), FACTOR), (5,), (2,)),
        (dist.Normal(), [t.AffineTransform(np.zeros(3), 1), t.OrderedTransform()], (), (3,)),
        (dist.Normal(np.zeros(3)), t.IndependentTransform(t.ExpTransform(), 1), (), (3,)),
        (dist.Exponential(np.ones(3)), t.CorrCholeskyTransform(), (), (3, 3)),
        (dist.Normal(), [], (), ()),
    ],
)
def test_shapes(base, steps, batch_shape, event_shape):
    d = Transformed(base, steps)
    assert (d.batch_shape, d.event_shape) == (batch_shape, event_shape)
    assert d.support.event_dim == len(event_shape)
    draws = jax.eval_shape(lambda: d.sample(jax.random.key(0), 7))
    assert draws.shape == (7, *batch_shape, *event_shape)
    assert jax.eval_shape(d.log_prob, draws).shape == (7, *batch_shape)


def test_densities_through_a_change_of_rank():
    factor = np.linalg.cholesky([[1, 0.5, 0.2], [0.5, 1, 0.1], [0.2, 0.1, 1]])
    matrix = Transformed(dist.Wishart(4, np.eye(3)), t.CholeskyTransform())
    only_positive = Transformed(dist.Exponential(np.ones(1)), t.CorrCholeskyTransform())
    values = np.array([[[1, 0], [0.6, 0.8]], [[1, 0], [-0.6, 0.8]]])
    first, second = native(lambda: (matrix.log_prob(factor), only_positive.log_prob(values)))()
    jacobian = 8 * np.prod(np.diag(factor) ** [3, 2, 1])
    expected = stats.wishart(4, np.eye(3)).logpdf(factor @ factor.T) + np.log(jacobian)
    np.testing.assert_allclose(first, expected)
    np.testing.assert_allclose(second, [-np.arctanh(0.6) - np.log(0.64), -np.inf])


def test_a_base_is_drawn_afresh_for_each_entry_that_the_transform_adds():
    steps = [t.AffineTransform(np.array([0.0, 1.0]), 0.5), t.ExpTransform()]
    d = Transformed(dist.Normal(), steps)
    noise = np.log(native(lambda: d.sample(jax.random.key(0), 2000))()) - [0, 1]
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(noise.T)[0, 1]) < 4.5 / np.sqrt(2000)


def test_ends_of_the_support():
    stretched = Transformed(dist.Uniform(), t.AffineTransform(0.1, 0.3))  # 0.4 maps back past 1.
    wide = Transformed(dist.Normal(0, 1000), t.SigmoidTransform())

    @native
    def evaluate(ends):
        at_draws = wide.log_prob(wide.sample(jax.random.key(0), 100))
        at_ends = jax.vmap(jax.value_and_grad(wide.log_prob))(ends)
        return stretched.log_prob(np.array([0.1, 0.4])), at_draws, *at_ends

    at_closed_ends, at_draws, at_open_ends, slopes = evaluate(np.array([0.0, 1.0]))
    np.testing.assert_allclose(at_closed_ends, -np.log(0.3))
    assert np.isfinite(at_draws).all()
    assert (at_open_ends.tolist(), slopes.tolist()) == ([-np.inf] * 2, [0, 0])


def test_tails_swap_in_the_elements_that_fall():
    d = Transformed(dist.Normal(), [t.ExpTransform(), t.PowerTransform([2, -2]), LOG])
    lower, upper, quantile = native(lambda: (d.log_cdf(80.0), d.log_sf(80.0), d.icdf(0.1)))()
    assert (abs(lower) < 1e-300).all()
    np.testing.assert_allclose(upper, special.log_ndtr(-40), rtol=1e-13)
    np.testing.assert_allclose(quantile, 2 * special.ndtri(0.1), rtol=1e-13)


def test_moments_are_exact_or_refused():
    scalar = Transformed(
        dist.Exponential(2), [t.AffineTransform(1, -3), t.AffineTransform(0, 2).inv]
    )
    vector = Transformed(dist.Normal([1, 2], [1, 4]), t.LowerCholeskyAffine(1, FACTOR))
    found = native(lambda: (scalar.mean, scalar.variance, vector.mean, vector.variance))()
    np.testing.assert_allclose(np.hstack(found), [-0.25, 9 / 16, 3, 1, 4, 5])
    for d in (Transformed(scalar, t.ExpTransform()), Transformed(vector, vector.transforms)):
        with pytest.raises(NotImplementedError, match="no formula"):
            jax.eval_shape(lambda d=d: d.variance)


@pytest.mark.parametrize(
    ("base", "steps", "message"),
    [
        (dist.Normal(), t.AffineTransform(0, [1, 0]), r"must be non-zero, but scale\[1\] is 0"),
        (dist.Normal(), t.AffineTransform(0, 0).inv, "AffineTransform's scale must be non-zero"),
        (dist.Normal(), t.LowerCholeskyAffine(0, FACTOR.T), "scale_tril must be lower triangular"),
        (
            dist.Normal(),
            t.PowerTransform(2),
            "positive, but Normal gives it values that reach -inf",
        ),
        (dist.Exponential(), [t.AffineTransform(-1, 1), LOG], "reach -1"),
        (dist.Uniform(0, 2), LOGIT, "reach 2"),
        (dist.Uniform([0, -1], 2), LOG, r"reach ExpTransform.inv .* bound\[1\] is -1"),
        (dist.Dirichlet(np.ones(3)), t.ExpTransform(), "Jacobian does not apply"),
        (dist.LKJ(3), t.CholeskyTransform(), "Jacobian does not apply"),
        (dist.Normal(np.zeros(3)), t.OrderedTransform().inv, "needs values that are increasing"),
        (dist.Poisson(1), t.ExpTransform(), "Only continuous"),
        (dist.Delta(1), t.ExpTransform(), "Only continuous"),
        (dist.Normal(), t.OrderedTransform(), "needs vectors"),
        (dist.Normal(np.zeros(2)), t.AffineTransform(np.zeros(3), 1), "do not fit"),
        (dist.Normal(np.zeros(1)).to_event(), t.AffineTransform(np.zeros(3), 1), "not a bijection"),
    ],
)
def test_mistakes(base, steps, message):
    with pytest.raises((ModelError, ValidationError), match=message):
        Transformed(base, steps)


def test_traced_parameters_and_bounds_are_checked():
    @native
    def evaluate(loc, scale):
        return Transformed(dist.Uniform(), [t.AffineTransform(loc, scale), LOG]).log_prob(0.0)

    assert evaluate(2.0, -2.0) == pytest.approx(-np.log(2))
    with pytest.raises(ValidationError, match="scale must be non-zero"):
        evaluate(1.0, 0.0)
    with pytest.raises(ValidationError, match="bound is -1"):
        evaluate(1.0, -2.0)


def test_masked_entries_are_not_checked_and_get_no_gradient():
    scale = np.array([[2.0, -4.0, 1.0], [0.0, np.nan, 1.0]])
    y = np.array([[1.0, -2.0, 3.0], [np.nan, 0.0, -1.0]])

    def model(y):
        factor = qx.sample("factor", dist.ImproperUniform(constraints.real, (2, 3)))
        steps = t.AffineTransform(0.0, scale + factor)
        base = dist.Exponential(np.ones(3)).to_event()
        qx.sample("y", Transformed(base, steps).mask(np.array([True, False])), obs=y)

    value, gradient = qx.log_density(model, {"y": y}).value_and_grad(np.zeros(6))
    np.testing.assert_allclose(value, -4 - np.log(8))
    np.testing.assert_allclose(gradient, [-0.25, 0.125, 2, 0, 0, 0])


def test_a_latent_site_is_sampled_in_its_bases_coordinates():
    def model():
        spread = qx.sample("spread", Transformed(dist.Exponential(), t.PowerTransform(-0.5)))
        with qx.plate("group", 2):
            qx.sample("effect", Transformed(dist.Normal(), t.AffineTransform(1.0, spread)))
        qx.sample("shares", Transformed(dist.Normal(jnp.zeros(1)), t.StickBreakingTransform()))

    density, x = qx.log_density(model, backend="native"), np.array([-2.0, 0.5, -1.0, 800.0])
    value, gradient = density.value_and_grad(x)
    np.testing.assert_allclose(value, -2 - np.exp(-2) + stats.norm.logpdf(x[1:]).sum())
    np.testing.assert_allclose(gradient, [1 - np.exp(-2), *-x[1:]])
    np.testing.assert_allclose(density.constrain(x)["effect"], 1 + np.e * x[1:3])


def test_the_logarithm_of_a_gamma_variable_does_not_underflow():
    d, exact = (
        Transformed(dist.Gamma(0.001, 2.0).expand([1]), LOG),
        stats.loggamma(0.001, -np.log(2)),
    )

    @native
    def evaluate(x):
        results = d.log_prob(x), d.log_cdf(x), d.icdf(jnp.exp(d.log_cdf(x))), d.mean, d.variance
        return results, d.sample(jax.random.key(0), 2000)

    x = np.array([-3000.0, -1.0])
    results, draws = evaluate(x)
    expected = exact.logpdf(x), exact.logcdf(x), x, *exact.stats()
    np.testing.assert_allclose(np.hstack(results), np.hstack(expected), rtol=1e-9)
    assert stats.kstest(draws.ravel(), exact.cdf).pvalue > 1e-4
    fit = qx.mcmc(lambda: qx.sample("log", d), seed=0, backend="native")
    assert_mean(fit["log"], exact.mean())
