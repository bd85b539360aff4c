"""An invalid value raises one error however the code is run, and a fit rejects it instead."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from tests.monte_carlo import assert_mean

GOOD, BAD = np.array([1.0, 2.0, 0.5, 0.2]), np.array([1.0, 2.0, 0.5, -0.2])


def score(scale):
    return dist.Normal(0.0, scale).log_prob(1.0).sum()


def observe(y):
    qx.sample("y", dist.Exponential(2.0), obs=y)


def spread(scale):
    qx.sample("y", dist.Normal(0.0, scale), obs=np.ones(4))


def density_of(model):
    return lambda x: handlers.trace(model).get_trace(x)["y"].log_prob().sum()


def place(function):
    return f"test_checks.py:{function.__code__.co_firstlineno + 1}"


MISTAKES = {
    "parameter": (score, f"{place(score)}: Normal's scale must be positive, but scale[3] is -0.2."),
    "site": (
        density_of(spread),
        f"site 'y' ({place(spread)}): Normal's scale must be positive, but scale[3] is -0.2.",
    ),
    "observation": (
        density_of(observe),
        f"site 'y' ({place(observe)}): Exponential's observations must be non-negative, "
        "but y[3] is -0.2.",
    ),
}


def second_of_two(x):
    return jnp.stack([GOOD, x])


def in_a_while_loop(f):
    def step(state):
        return state[0] + 1, state[1] + f(state[2]), state[3], state[3]

    return lambda x: lax.while_loop(lambda state: state[0] < 2, step, (0, 0.0, GOOD, x))[1]


def native(f):
    return qx.jit(f, backend="native")


WAYS = {
    "eager": lambda f: f,
    "JAX array": lambda f: lambda x: f(jnp.asarray(x)),
    "list": lambda f: lambda x: f(list(x)),
    "grad": jax.grad,
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x,)),
    "vmap": lambda f: lambda x: jax.vmap(f)(second_of_two(x)),
    "qx.jit": native,
    "qx.jit on XLA": lambda f: qx.jit(f, backend="xla"),
    "qx.jit of hessian": lambda f: native(jax.jacfwd(jax.jacrev(lambda x: f(x) ** 2))),
    "qx.jit of vmap": lambda f: native(lambda x: jax.vmap(jax.grad(f))(second_of_two(x))),
    "qx.jit of scan": lambda f: native(jax.grad(lambda x: lax.map(f, second_of_two(x)).sum())),
    "qx.jit of while": lambda f: native(in_a_while_loop(f)),
}
WAYS_THROUGH_XLA = {
    "jit": jax.jit,
    "jit of vmap": lambda f: jax.jit(lambda x: jax.vmap(jax.grad(f))(second_of_two(x))),
    "scan": lambda f: lambda x: lax.map(f, second_of_two(x)),
    "while": in_a_while_loop,
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("way", WAYS)
def test_the_same_error_each_way(mistake, way):
    function, message = MISTAKES[mistake]
    transformed = WAYS[way](function)
    with pytest.raises(qx.ValidationError) as caught:
        transformed(BAD)
    assert str(caught.value) == message
    assert np.isfinite(transformed(GOOD)).all()


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("way", WAYS_THROUGH_XLA)
def test_jax_passes_on_the_same_message(mistake, way):
    function, message = MISTAKES[mistake]
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError)) as caught:
        jax.block_until_ready(WAYS_THROUGH_XLA[way](function)(BAD))
    assert f"ValidationError: {message}" in str(caught.value)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: dist.Normal(0.0, x).sample(jax.random.key(0)), r"scale\[3\] is -0.2"),
        (lambda x: dist.Normal(0.0, x).variance, r"scale\[3\] is -0.2"),
        (lambda x: dist.Normal(0.0, x).cdf(1.0), r"scale\[3\] is -0.2"),
        (lambda x: dist.Normal().icdf(x / 4), r"between 0 and 1, but q\[3\] is -0.05"),
        (lambda x: dist.Normal(jnp.log(x)).log_prob(0.0), r"finite, but loc\[3\] is nan"),
        (lambda x: dist.Uniform(x / 2, x).mean, r"greater than -0.1, but high\[3\] is -0.2"),
        (lambda x: dist.HalfNormal(validate_args=True).log_prob(x), r"value\[3\] is -0.2"),
    ],
)
def test_every_use_of_a_distribution_is_checked(use, message):
    compiled = native(use)
    assert np.isfinite(compiled(GOOD)).all()
    with pytest.raises(qx.ValidationError, match=message):
        compiled(BAD)


def test_a_distribution_that_jax_has_rebuilt_is_checked_again():
    flipped = jax.tree.map(jnp.negative, dist.Normal(0.0, GOOD))
    with pytest.raises(qx.ValidationError, match=r"scale\[0\] is -1"):
        native(lambda d: d.log_prob(0.0))(flipped)


def test_work_on_constants_alone_is_checked():
    with pytest.raises(qx.ValidationError, match=r"scale\[3\] is -0.2"):
        native(lambda x: x + score(jnp.asarray(BAD) * 1))(0.0)


def test_a_branch_that_is_not_taken_is_not_checked():
    guarded = native(lambda x: lax.cond((x > 0).all(), score, lambda x: 0.0, x))
    assert guarded(BAD) == 0.0
    on_data = native(lambda x: lax.cond(x > 0, lambda: x * score(jnp.asarray(BAD) * 1), lambda: x))
    assert on_data(-1.0) == -1.0
    with pytest.raises(qx.ValidationError, match=r"scale\[3\] is -0.2"):
        on_data(1.0)


def test_the_default_is_minus_infinity_outside_the_support_and_checks_can_be_dropped():
    assert native(dist.HalfNormal().log_prob)(BAD)[3] == -np.inf
    unchecked = jax.make_jaxpr(lambda x: dist.Normal(0.0, x, validate_args=False).log_prob(1.0))
    assert "check" not in str(unchecked(BAD))


def signed_rate():
    qx.sample("y", dist.Exponential(qx.sample("rate", dist.Normal())), obs=0.0)


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_a_fit_rejects_counts_and_names_a_failed_check(backend):
    fit = qx.mcmc(signed_rate, seed=0, backend=backend, draws=3000)
    assert fit["rate"].min() > 0
    # The density is proportional to x exp(-x^2 / 2).
    assert_mean(fit["rate"], stats.rayleigh.mean())
    count = np.count_nonzero(fit.stats["rejected"])
    (reason,) = pickle.loads(pickle.dumps(fit)).rejections
    assert count > 0 and reason.startswith("site 'y' (test_checks.py:")
    assert "Exponential's rate must be positive, but rate is -" in reason
    assert f"{count:,} of 12,000 draws followed a proposal" in fit.problems()[0]
    assert reason in fit.problems()[0]


@jax.jit
def shared_helper(scale):
    return lax.map(score, scale * jnp.ones((2, 1))).sum()


def test_code_that_raises_elsewhere_is_rejected_in_a_fit():
    def model():
        qx.factor("f", shared_helper(qx.sample("scale", dist.Uniform(-1.0, 30.0))) * 0.001)

    shared_helper(np.float64(1.0))
    density = qx.log_density(model)
    fit = qx.mcmc(density, seed=0)
    assert fit["scale"].min() > 0
    assert fit.rejections[0].startswith(f"{place(score)}: Normal's scale must be positive")
    # Other samplers, too, must be free to propose anything.
    assert np.isnan(jax.jit(density.value_and_grad)(np.array([-9.0]))[0])


def halves(*components):
    return dist.MixtureGeneral(dist.Categorical(np.array([0.5, 0.5])), components)


def scaled_exponential(r):
    scale = dist.transforms.AffineTransform(0.0, jnp.maximum(r, 0.0))
    return dist.TransformedDistribution(dist.Exponential(), scale)


UNSELECTED = {
    "outside a component": lambda r: halves(dist.Normal(), dist.Gamma(1.0, r)).log_prob(-1.0),
    "a component's bound": lambda r: halves(dist.Normal(), dist.Uniform(0.0, r)).log_prob(0.3),
    "a transform": lambda r: halves(dist.Normal(), scaled_exponential(r)).log_prob(0.3),
    "at an atom": lambda r: halves(dist.Delta(0.0), dist.Normal(0.0, r)).log_prob(0.0),
    "by hand": lambda r: jnp.logaddexp(0.0, dist.Gamma(1.0, r).log_prob(-1.0)),
    "at the end of a tail": lambda r: dist.Exponential(r).log_sf(0.0),
    "all censored": lambda r: dist.Censored(dist.Exponential(r), high=0.0).log_prob(0.0),
    "the mean": lambda r: dist.Normal(0.0, r).mean,
}


@pytest.mark.parametrize("name", UNSELECTED)
def test_a_check_fails_even_if_the_result_has_no_use_for_the_parameter(name):
    density = qx.log_density(
        lambda: qx.factor("f", UNSELECTED[name](qx.sample("r", dist.Normal())))
    )
    assert np.isfinite(density.value_and_grad([0.5])[0])
    assert np.isnan(density.value_and_grad([-0.5])[0])
    with pytest.raises(qx.ValidationError):
        native(UNSELECTED[name])(-0.5)


def test_an_invalid_component_is_rejected_at_a_site_unless_it_is_masked():
    def model(mask):
        rates = jnp.stack([1.0, qx.sample("r", dist.Normal())])
        mixed = halves(dist.Normal(), dist.Gamma(1.0, rates))
        qx.sample("y", mixed.mask(mask), obs=np.array([-1.0, -0.3]))

    whole, part = (qx.log_density(model, {"mask": [True, keeps]}) for keeps in (True, False))
    assert np.isnan(whole.value_and_grad([-0.5])[0])
    assert part.value_and_grad([-0.5])[1] == 0.5


def test_a_wall_of_minus_infinity_is_named():
    def model():
        qx.factor("wall", jnp.where(qx.sample("x", dist.Normal()) < 0, -np.inf, 0.0))

    (reason,) = qx.mcmc(model, seed=0).rejections
    assert reason.startswith("site 'wall'") and reason.endswith("Its log density is -inf.")


def test_a_fit_with_nothing_to_reject_says_nothing():
    fit = qx.mcmc(lambda: qx.sample("x", dist.Normal()), seed=0)
    assert not fit.stats["rejected"].any() and fit.rejections == []
