import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from quincunx import distributions as dist
from quincunx.distributions import biject_to, constraints, transforms
from quincunx.errors import ModelError

# Each constraint, with an independent test of membership and a vector that is not a member.
SETS = {
    "real_vector": (constraints.real_vector, np.isfinite, [0, np.nan]),
    "positive": (constraints.positive, lambda y: y > 0, [0, -1]),
    "greater_than": (constraints.greater_than(2), lambda y: y > 2, [2, np.inf]),
    "less_than": (constraints.less_than(-1), lambda y: y < -1, [-1, 0]),
    "unit_interval": (constraints.unit_interval, lambda y: (y > 0) & (y < 1), [-0.1, 1.1]),
    "interval": (constraints.interval(-3, -1), lambda y: (y > -3) & (y < -1), [-4, 0]),
    "open_ended": (constraints.interval(4, np.inf), lambda y: y > 4, [3, np.nan]),
    "simplex": (constraints.simplex, lambda y: (y > 0) & np.isclose(y.sum(), 1), [0.5, 0.6]),
    "ordered": (constraints.ordered_vector, lambda y: np.diff(y) > 0, [1, 1]),
    "positive_ordered": (
        constraints.positive_ordered_vector,
        lambda y: np.diff(y, prepend=0) > 0,
        [-1, 1],
    ),
    "independent": (constraints.independent(constraints.positive, 1), lambda y: y > 0, [1, -1]),
}


@pytest.mark.parametrize("name", SETS)
def test_bijection_lands_inside_inverts_and_knows_its_jacobian(name):
    constraint, is_member, outsider = SETS[name]
    transform = biject_to(constraint)
    x = np.random.default_rng(0).normal(size=(2, 4))

    @jax.jit
    def evaluate(x):
        y, log_det = transform.forward(x)
        return y, log_det, *transform.inverse(y), jax.jacfwd(transform)(x[0])

    y, log_det, back, log_det_back, jacobian = map(np.asarray, evaluate(x))
    assert y.shape == transform.forward_shape(x.shape)
    assert x.shape == transform.inverse_shape(y.shape)
    assert log_det.shape == x.shape[: 2 - constraint.event_dim]
    assert all(is_member(row).all() for row in y)
    assert constraint(y).all()
    assert not constraint(outsider).any()
    np.testing.assert_allclose(back, x, atol=1e-12)
    np.testing.assert_allclose(log_det_back, -log_det, atol=1e-12)
    np.testing.assert_allclose(log_det[0].sum(), np.linalg.slogdet(jacobian[:4])[1], atol=1e-12)


def test_simplex_map_is_an_isometry_onto_centred_logarithms():
    log_y = np.log(jax.jit(transforms.SimplexTransform())(np.eye(4)))
    centred = log_y - log_y.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(centred @ centred.T, np.eye(4), atol=1e-14)


def test_sigmoid_log_determinant_is_right_at_zero_and_far_out():
    x = np.array([-800.0, 0.0, 800.0])
    log_det = jax.value_and_grad(lambda x: transforms.SigmoidTransform().forward(x)[1])
    value, slope = jax.jit(jax.vmap(log_det))(x)
    np.testing.assert_allclose(value, [-800, np.log(0.25), -800])
    np.testing.assert_allclose(slope, [1, 0, -1], atol=1e-15)


def test_integers_have_no_bijection():
    with pytest.raises(ModelError, match="no bijection"):
        biject_to(constraints.boolean)


def test_exponential_of_an_affine_normal_is_log_normal():
    steps = [transforms.AffineTransform(np.array([0.0, 1.0]), 0.5), transforms.ExpTransform()]
    d = dist.TransformedDistribution(dist.Normal(), steps)
    reference = stats.lognorm(0.5, 0, np.exp([0.0, 1.0]))
    values = np.array([[0.5], [3.0], [-1.0]])
    np.testing.assert_allclose(jax.jit(d.log_prob)(values), reference.logpdf(values))
    noise = np.log(jax.jit(lambda: d.sample(jax.random.key(0), 2000))()) - [0, 1]
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(noise.T)[0, 1]) < 4.5 / np.sqrt(2000)


def test_support_follows_a_decreasing_transform_with_a_traced_scale():
    @jax.jit
    def evaluate(scale):
        d = dist.TransformedDistribution(dist.Exponential(), transforms.AffineTransform(1.0, scale))
        return d.log_prob(jnp.array([-3.0, 2.0])), biject_to(d.support)(jnp.array([-9.0, 9.0]))

    log_prob, reached = evaluate(-2.0)
    np.testing.assert_allclose(log_prob, [-2 - np.log(2), -np.inf])
    assert (np.asarray(reached) < 1).all()


def test_vector_transforms_set_the_event_shape():
    d = dist.TransformedDistribution(dist.Normal(np.zeros((5, 1))), transforms.SimplexTransform())
    assert (d.batch_shape, d.event_shape) == ((5,), (2,))
    # With two components the log odds are the coordinate times sqrt(2).
    expected = stats.norm(0, np.sqrt(2)).logpdf(special.logit(0.3)) - np.log(0.3 * 0.7)
    np.testing.assert_allclose(jax.jit(d.log_prob)(np.array([0.3, 0.7])), [expected] * 5)
    assert jax.eval_shape(d.sample, jax.random.key(0)).shape == (5, 2)


def test_refuses_a_transform_that_repeats_one_draw_across_an_event():
    spread = transforms.AffineTransform(np.zeros(3), 1.0)
    with pytest.raises(ModelError, match="not a bijection"):
        dist.TransformedDistribution(dist.Normal(np.zeros(1)).to_event(), spread)
