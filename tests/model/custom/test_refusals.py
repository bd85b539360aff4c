"""Programs with no derivable density must say why, and never give a number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from tests.model.custom.programs import draw, log_normal, noise, series


def using(function):
    return lambda: function(noise())


def hidden_state():
    def step(x, _):
        x = 0.5 * x + noise()
        return x, jnp.maximum(x, 0.0)

    return qx.scan(step, 0.0, None, 3)[1]


def overwritten():
    def step(x, i):
        return x.at[i].set(x[i] + noise()), None

    return qx.scan(step, jnp.zeros(2), np.array([0, 0, 1]))[0]


def with_factor():
    qx.factor("tilt", x := noise())
    return x


def with_observation():
    qx.sample("y", dist.Normal(x := noise()), obs=1.0)
    return x


def until_positive():
    return qx.while_loop(lambda x: x <= 0, lambda _: noise(), 0.0)


REFUSED = {
    "abs": (using(jnp.abs), r"abs \(test_refusals.py:\d+\) is one-to-one on only some"),
    "square": (using(lambda x: (1 + 2 * x) ** 2), "integer_pow .* one-to-one"),
    "log of a negative": (using(jnp.log), "log .* one-to-one"),
    "sin": (using(jnp.sin), r"sin \(test_refusals.py:\d+\) cannot be undone"),
    "sum": (lambda: noise() + noise(), "add .* several random operands"),
    "total": (lambda: noise(3).sum(), "reduce_sum .* cannot be undone"),
    "used twice": (using(lambda x: x * x), "mul .* several random operands"),
    "own sign": (using(lambda x: jnp.where(x > 0, x, 0.1 * x)), "where .* several random"),
    "mixture": (lambda: jnp.where(draw(dist.Bernoulli(0.5)), noise(), 0.0), "where"),
    "sort": (lambda: jnp.sort(noise(3)), "sort .* cannot be undone"),
    "reuse": (using(lambda x: jnp.stack([x, 2 * x])), "decides several elements"),
    "shared": (using(lambda x: x + np.arange(3)), "decides several elements"),
    "thresholds": (using(lambda x: x > np.arange(5)), "decides several elements"),
    "two bins": (using(lambda x: jnp.stack([x > 0, x > 1])), "decides several elements"),
    "clipped copy": (using(lambda x: jnp.stack([x, jnp.maximum(x, 0)])), "decides several"),
    "diagonal": (using(lambda x: jnp.stack([x, x + draw(dist.Poisson(1.0))])), "no density"),
    "hidden": (using(lambda x: draw(dist.Normal(x))), "'draw' .* depends on site 'noise'"),
    "censored parent": (
        using(lambda x: jnp.stack([jnp.maximum(x, 0), draw(dist.Normal(x))])),
        "depends on site 'noise'",
    ),
    "part of a vector": (
        lambda: draw(dist.Dirichlet(np.ones(3)))[:2],
        "only part of the Dirichlet",
    ),
    "scaled simplex": (lambda: 2 * draw(dist.Dirichlet(np.ones(3))), "Jacobian of mul"),
    "tall matrix": (lambda: np.ones((3, 2)) @ noise(2), "square matrix"),
    "hidden start": (lambda: series(lambda x: x + noise(), noise()), "add .* several random"),
    "hidden state": (hidden_state, "add .* several random"),
    "thinned": (lambda: series(lambda x: x + noise(), 0.0)[::2], "leaves out"),
    "last state": (
        lambda: qx.scan(lambda x, _: (x + noise(), None), 0.0, None, 3)[0],
        "last state",
    ),
    "one draw for all steps": (using(lambda z: series(lambda x: x + z, 0.0)), "earlier draw"),
    "overwritten": (overwritten, "leaves out"),
    "while": (until_positive, "while"),
    "factor": (with_factor, "'tilt' .* is a factor"),
    "observed": (with_observation, "'y' .* is observed"),
    "masked": (handlers.mask(noise, False), "masked"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_the_obstacle_and_the_remedy(name):
    fn, obstacle = REFUSED[name]
    custom = dist.CustomDist(fn)
    with pytest.raises(qx.ModelError, match=f"{obstacle}.*log_prob="):
        custom.log_prob(np.ones(custom.event_shape))


@pytest.mark.parametrize(
    ("fn", "good", "bad", "obstacle"),
    [
        (lambda a: jnp.where(noise() > 0, a, 2.0) ** 2, 1.0, -1.0, "one-to-one"),
        (lambda a: jnp.where(a > 0, draw(dist.Uniform()), a) ** 2, 1.0, -1.0, "one-to-one"),
        (lambda a: (a - 1) * draw(dist.Bernoulli(0.5)) + 1, 2.0, 1.0, "mul .* zero"),
        (lambda s: 1 + s * noise(), 2.0, 0.0, "mul .* zero"),
        (lambda a: (a + draw(dist.Uniform())) ** 2, 0.5, -0.5, "integer_pow .* one-to-one"),
    ],
)
def test_refusals_that_depend_on_a_parameter(fn, good, bad, obstacle):
    assert np.isfinite(qx.jit(dist.CustomDist(fn, good).log_prob)(1.0))
    with pytest.raises(qx.ModelError, match=obstacle):
        qx.jit(dist.CustomDist(fn, bad).log_prob)(1.0)


def test_invalid_parameters_inside_have_the_usual_errors():
    with pytest.raises(qx.ValidationError, match=r"scale\[1\] is -1"):
        dist.CustomDist(log_normal, 0.0, np.array([1.0, -1.0]))
    custom = dist.CustomDist(lambda sigma: log_normal(0.0, -sigma), 1.0)
    message = r"site 'draw' \(programs.py:\d+\): Normal's scale must be positive, but scale is -1"
    with pytest.raises(qx.ValidationError, match=message):
        custom.log_prob(1.0)
    with pytest.raises(qx.ValidationError, match="Normal's scale must be positive"):
        qx.jit(custom.sample)(jax.random.key(0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dist.CustomDist(dist.Normal()), "must be a function"),
        (lambda: dist.CustomDist(noise, log_prob=0.0), "must be a function"),
        (lambda: dist.CustomDist(noise, support="positive"), "constraints"),
        (lambda: dist.CustomDist(lambda: noise() or 1), "Python's if"),
        (lambda: dist.CustomDist(lambda: (noise(), noise())), "must return one array"),
        (lambda: dist.CustomDist(log_normal, 0.0, 1.0, param_ndims=[0]), "each of the 2"),
        (lambda: dist.CustomDist(log_normal, 0.0, 1.0, param_ndims=1), r"has shape \(\)"),
        (
            lambda: dist.CustomDist(log_normal, np.ones(2), np.ones(3), param_ndims=0),
            "do not match",
        ),
        (lambda: dist.CustomDist(lambda: jax.vmap(lambda _: noise())(jnp.ones(2))), "qx.map"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(qx.ModelError, match=message):
        build()
