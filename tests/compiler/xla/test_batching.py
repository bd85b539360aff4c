import jax
import jax.numpy as jnp
import pytest
from jax import lax

from quincunx import distributions as dist
from quincunx.compiler.xla.batching import suits_vmap


def checked(x):
    return dist.Normal(0.0, x).log_prob(1.0)


def halved(x):
    return lax.while_loop(lambda x: x > 1.0, lambda x: x / 2, x)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (checked, True),
        (halved, True),
        (lambda x: dist.Gamma(x).sample(jax.random.key(0)), True),
        (lambda x: lax.map(checked, jnp.full(3, x)), True),
        (lambda x: lax.cond(x > 0, jnp.log, jnp.exp, x), True),
        (lambda x: lax.cond(x > 0, checked, jnp.exp, x), False),
        (lambda x: lax.cond(x < 9, halved, jnp.exp, x), False),
        (lambda x: lax.while_loop(lambda x: x > 0, checked, x), False),
        (lambda x: jax.pure_callback(abs, jax.typeof(x), x), False),
    ],
)
def test_only_what_cannot_go_astray_suits_vmap(function, expected):
    assert suits_vmap(jax.make_jaxpr(function)(1.0).jaxpr) is expected
