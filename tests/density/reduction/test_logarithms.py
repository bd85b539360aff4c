"""Log links."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from quincunx import distributions as dist
from quincunx.dataflow import Graph, steps_behind
from tests.density.reduction.harness import Pair

rng = np.random.default_rng(0)
x, exposure, count = rng.normal(size=100), rng.gamma(2.0, size=100), rng.poisson(1.0, 100)
exposure[count == 0] = 0.0


def poisson(p):
    """Checked as a site checks it."""
    rate = exposure * jnp.exp(p[0] + p[1] * x)
    return dist.Poisson(rate).validated(for_density=True).log_prob(count)


LINKS = {
    "poisson": poisson,
    "scale": lambda p: dist.Normal(0.0, jnp.exp(p[0] + p[1] * x)).log_prob(count),
    "scaled": lambda p: jnp.log(jnp.exp(p[0] + x) * (p[1] + 1.0)),
}


def long_logarithms(function):
    traced = jax.make_jaxpr(function)(np.zeros(2))
    steps = steps_behind(Graph(traced.jaxpr, traced.consts).results)
    operands = (step.args[0] for step in steps if step.equation.primitive.name == "log")
    return sum(x.size > 1 and not x.is_data for x in operands)


@pytest.mark.parametrize("name", LINKS)
def test_no_logarithm_is_left_and_limits_are_kept(name):
    pair = Pair(lambda p: LINKS[name](p).sum(), 2)
    assert (long_logarithms(pair.plain), long_logarithms(pair.short)) == (1, 0)
    pair.assert_agree()
    for p in ([-800.0, 0.0], [800.0, 0.0], [np.nan, 0.0], [0.0, -1.0], [0.0, -2.0]):
        plain, short = pair(np.array(p))
        np.testing.assert_allclose(short[0], plain[0], rtol=1e-12)
