"""Shapes, batches and randomness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx import handlers
from tests.model.custom.programs import (
    TRANSITIONS,
    autoregression,
    before,
    draw,
    log_normal,
    markov_chain,
    noise,
    series,
)

KEY = jax.random.key(0)
SIGNIFICANCE = 1e-4
THREE, FOUR = np.linspace(0.1, 0.3, 3), np.linspace(0.1, 0.7, 4)


class Line(NamedTuple):
    slope: float
    inputs: np.ndarray


def pair(mu):
    return jnp.stack([x := draw(dist.Normal(mu)), draw(dist.Normal(x))])


def lagged(weights):
    def step(lags, _):
        return jnp.append(x := jnp.sum(weights * lags) + noise(), lags[:-1]), x

    return qx.scan(step, jnp.zeros(3), None, 3)[1]


def in_a_plate(mu):
    with qx.plate("row", 5):
        return draw(dist.Normal(mu))


SHAPES = {
    "elementwise": (log_normal, [THREE, 1.0], (3,), ()),
    "broadcast": (log_normal, [FOUR[:, None], [1.0, 2.0, 3.0]], (4, 3), ()),
    "loop for scalars": (autoregression, [FOUR, 1.0, 50], (4,), (50,)),
    "as long as the batch": (autoregression, [FOUR, FOUR, 4], (4,), (4,)),
    "length from a float": (
        lambda r, dt: autoregression(r, dt, int(1 / dt)),
        [THREE, 0.25],
        (3,),
        (4,),
    ),
    "stacked": (pair, [THREE], (3,), (2,)),
    "matrix": (markov_chain, [TRANSITIONS, 3], (), (3,)),
    "matrices": (markov_chain, [np.stack([TRANSITIONS] * 2), 6], (2,), (6,)),
    "weights": (lagged, [THREE], (), (3,)),
    "shared draw": (lambda cuts: noise() > cuts, [np.arange(5.0)], (), (5,)),
    "shared series": (
        lambda c: series(lambda x: x + noise(), 0.0)[:, None] > c,
        [THREE],
        (),
        (5, 3),
    ),
    "running sum": (lambda mu: jnp.cumsum(draw(dist.Normal(mu))), [THREE], (), (3,)),
    "centred": (lambda mu: draw(dist.Normal(mu - mu.mean())), [THREE], (), (3,)),
    "vectors": (lambda p: draw(dist.Dirichlet(p)), [np.ones((4, 3))], (4,), (3,)),
    "plate": (in_a_plate, [THREE], (3,), (5,)),
    "pytree": (
        lambda x, f: f(x.slope * x.inputs + noise(3)),
        [Line(FOUR, THREE), jnp.exp],
        (4,),
        (3,),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_batch_and_event_shapes(name):
    fn, params, batch, event = SHAPES[name]
    custom = dist.CustomDist(fn, *params)
    assert (custom.batch_shape, custom.event_shape) == (batch, event)
    assert jax.eval_shape(lambda: custom.sample(KEY, (2,))).shape == (2, *batch, *event)


def test_param_ndims_settles_the_shapes():
    assert dist.CustomDist(lambda mu: mu + noise(), THREE, param_ndims=0).batch_shape == (3,)
    assert dist.CustomDist(log_normal, THREE, 1.0, param_ndims=[1, None]).event_shape == (3,)


def test_every_member_and_step_has_its_own_noise_and_its_own_density():
    custom = dist.CustomDist(autoregression, FOUR, 2.0, 3).expand((2, 4))
    paths = qx.jit(lambda: custom.sample(KEY, 500))()
    shocks = (paths - FOUR[:, None] * before(paths)) / 2
    assert len(np.unique(shocks.round(12))) == shocks.size
    assert stats.kstest(shocks.ravel(), "norm").pvalue > SIGNIFICANCE
    np.testing.assert_allclose(
        qx.jit(custom.log_prob)(paths), (stats.norm.logpdf(shocks) - np.log(2)).sum(-1)
    )


def test_draws_in_a_while_loop():
    def trials(p):
        def again(state):
            return state[0] + 1, draw(dist.Uniform()) < p

        return qx.while_loop(lambda state: ~state[1], again, (0, False))[0]

    counts = qx.jit(lambda: dist.CustomDist(trials, 0.3).sample(KEY, 4000))()
    expected = 4000 * np.diff(stats.geom.cdf([0, 1, 2, 3, 4, np.inf], 0.3))
    assert stats.chisquare(np.bincount(np.minimum(counts, 5))[1:], expected).pvalue > SIGNIFICANCE


def test_closures_over_traced_values_have_pathwise_gradients():
    def drawn(mu, key):
        return dist.CustomDist(lambda: log_normal(mu, 0.5)).sample(key)

    values, slopes = qx.jit(jax.vmap(jax.value_and_grad(drawn)))(THREE, jax.random.split(KEY, 3))
    np.testing.assert_allclose(slopes, values)


def test_inner_sites_stay_out_of_the_model():
    def model():
        with qx.plate("row", 3):
            qx.sample("y", dist.CustomDist(log_normal, THREE, 1.0))

    @qx.jit
    def run():
        conditioned = handlers.condition(model, {"draw": 0.0})
        sites = handlers.trace(handlers.seed(conditioned, 0)).get_trace()
        assert list(sites) == ["y"]
        return sites["y"].value, sites["y"].log_prob()

    value, log_prob = run()
    assert len(set(value)) == 3
    np.testing.assert_allclose(log_prob, stats.lognorm.logpdf(value, 1, scale=np.exp(THREE)))


def test_a_new_instance_compiles_nothing_unless_its_function_has_changed(caplog):
    def use(rho, shift):
        custom = dist.CustomDist(lambda rho: autoregression(rho, 1.0, 2) + shift, rho)
        custom.sample(KEY)
        return custom.log_prob(np.zeros(2))

    use(0.1, 0.0)
    with jax.log_compiles():
        use(0.2, 0.0)
    assert "Compiling" not in caplog.text
    assert use(0.5, 3.0) == pytest.approx(stats.norm.logpdf([3, 1.5]).sum())


def test_programs_with_checks_and_while_loops_are_known_again():
    def program(limit):
        def steps():
            step = dist.Exponential(1.0)
            return qx.while_loop(lambda x: x < 1, lambda x: x + draw(step), 0, max_steps=limit)

        return dist.CustomDist(steps).program

    assert program(9) == program(9) != program(10)


@pytest.mark.parametrize(
    ("fn", "support"),
    [
        (lambda: log_normal(0.0, 1.0), dist.constraints.positive),
        (lambda: 1 - 2 * draw(dist.Uniform(0.0, 2.0)), dist.constraints.interval(-3, 1)),
        (lambda: draw(dist.Binomial(4, 0.5)) + 1, dist.constraints.integer_interval(1, 5)),
        (
            lambda: series(lambda x: x * log_normal(0, 1), 1.0),
            dist.constraints.independent(dist.constraints.positive, 1),
        ),
    ],
)
def test_support(fn, support):
    assert dist.CustomDist(fn).support == support
