import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import checks, handlers
from quincunx import distributions as dist
from quincunx.errors import ModelError, ValidationError


def test_expand_and_to_event_move_axes_and_sum_over_events():
    d = dist.Normal(np.arange(3.0), 2.0).expand((4, 2, 3)).to_event(2)
    assert (d.batch_shape, d.event_shape, d.support.event_dim) == ((4,), (2, 3), 2)
    assert jax.eval_shape(lambda key: d.sample(key, (5,)), jax.random.key(0)).shape == (5, 4, 2, 3)
    expected = 2 * stats.norm(np.arange(3.0), 2.0).logpdf(1.0).sum()
    np.testing.assert_allclose(jax.jit(d.log_prob)(np.ones((2, 3))), [expected] * 4)


def test_work_on_a_scalar_parameter_stays_scalar_and_valid_data_are_not_checked_again():
    def score(scale):
        with checks.raising(False), handlers.trace() as sites:  # As in a fit.
            qx.sample("y", dist.HalfNormal(scale).expand((100,)), obs=np.ones(100))
            return sites["y"].log_prob()

    per_row = [e.primitive.name for e in jax.make_jaxpr(score)(1.0).eqns if e.outvars[0].aval.shape]
    assert per_row == ["mul", "square", "mul", "add"]


@pytest.mark.parametrize("wrap", [lambda d: d, jax.jit], ids=["concrete", "traced"])
def test_a_masked_nan_leaves_the_gradient_alone(wrap):
    def score(mu, y, mask):
        return dist.Normal(mu, 1.0).mask(mask).log_prob(y).sum()

    assert wrap(jax.grad(score))(0.0, np.array([1.0, np.nan]), np.array([True, False])) == 1.0


def test_a_masked_invalid_parameter_leaves_every_gradient_alone():
    def score(mu, scales):
        with handlers.trace():  # Outside a model the constructor checks, before any mask.
            return dist.Normal(mu, scales).to_event(1).mask([True, False]).log_prob(1.0).sum()

    by_mu, by_scale = jax.jit(jax.grad(score, (0, 1)))(0.0, np.array([[0.5], [0.0]]))
    assert by_mu == 4.0
    np.testing.assert_array_equal(by_scale, [[6.0], [0.0]])


def test_expanding_and_masking_keep_tails_and_quantiles():
    d, exact = dist.Normal(np.arange(3.0), 2.0).expand((2, 3)).mask(False), stats.norm([0, 1, 2], 2)
    found = jax.jit(lambda: (d.cdf(0.5), d.log_sf(0.5), d.icdf(0.3)))()
    for ours, theirs in zip(found, (exact.cdf(0.5), exact.logsf(0.5), exact.ppf(0.3))):
        np.testing.assert_allclose(ours, [theirs, theirs], rtol=1e-13, strict=True)
    with pytest.raises(ModelError, match="Only scalar distributions have a CDF"):
        d.to_event(1).cdf(0.5)


def test_the_number_of_draws_may_be_a_numpy_integer():
    assert dist.Normal(np.zeros(2)).sample(jax.random.key(0), np.int64(3)).shape == (3, 2)


def test_distributions_are_pytrees():
    batch = jax.vmap(lambda rate: dist.Exponential(rate))(jnp.array([1.0, 2.0]))
    assert batch.batch_shape == (2,)
    np.testing.assert_allclose(jax.jit(lambda d: d.log_prob(1.0))(batch), [-1, np.log(2) - 2])


def test_float32_parameters_give_float32_results():
    d = dist.Gamma(np.float32(2.0), 3.0)
    draw = jax.eval_shape(d.sample, jax.random.key(0))
    assert draw.dtype == jax.eval_shape(d.log_prob, draw).dtype == np.float32


@pytest.mark.parametrize("convert", [list, np.array, jnp.array])
def test_error_names_the_line_argument_index_and_value(convert):
    with pytest.raises(ValidationError) as caught:
        dist.Normal(0, convert([1.0, 1.0, 1.0, -0.2]))
    assert str(caught.value) == (
        f"test_distribution.py:{caught.tb.tb_lineno}: "
        "Normal's scale must be positive, but scale[3] is -0.2."
    )


def test_validate_args_turns_checks_up_or_off():
    with pytest.raises(ValidationError, match=r"whole number from 0 to 3, but value\[1\] is 4"):
        dist.Binomial([5, 3], 0.5, validate_args=True).expand((7, 2)).log_prob([4, 4])
    assert dist.Normal(0, -1, validate_args=False).scale == -1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dist.Bernoulli(), "exactly one of probs, logits"),
        (lambda: dist.Bernoulli(0.5, 0.0), "exactly one of probs, logits"),
        (lambda: dist.Normal(np.zeros(3), np.ones(2)), r"loc has \(3,\) and scale has \(2,\)"),
        (lambda: dist.Normal(None, 1), "loc must be a number"),
        (lambda: dist.Normal("0", 1), "loc must be a number"),
        (lambda: dist.Dirichlet(1.0), "must be a vector"),
        (lambda: dist.Dirichlet(np.ones(3)).log_prob([0.5, 0.5]), r"event shape \(3,\)"),
        (lambda: dist.MultivariateNormal(np.zeros(2), np.eye(3)), "as wide as loc"),
        (lambda: dist.Normal(np.zeros(3)).expand((4,)), "cannot be expanded"),
        (lambda: dist.Normal().to_event(1), "cannot move 1 axes"),
        (lambda: dist.Normal().mask([0.5]), r"mask\[0\] is 0.5"),
        (lambda: dist.Normal().log_prob(np.ma.array([1], mask=[True])), "masked array"),
        (lambda: dist.ImproperUniform(dist.constraints.simplex), "event_shape of length 1"),
        (lambda: dist.ImproperUniform(dist.constraints.real).sample(None), "cannot be sampled"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ModelError, ValidationError), match=message):
        mistake()


def test_improper_uniform_is_flat_inside_its_support():
    d = dist.ImproperUniform(dist.constraints.positive, (), (2,))
    np.testing.assert_array_equal(jax.jit(d.log_prob)(np.array([[1, 9], [1, -1]])), [0, -np.inf])
