"""Each case yields its compiled call."""

from functools import partial

import jax
import jax.numpy as jnp

import quincunx as qx
from benchmarks.loops import inputs
from examples.restaurant import seat_in_two_draws
from quincunx import distributions as dist


def _seat_by_counts(concentration, size):
    def seat(counts, i):
        weights = counts.at[(counts > 0).sum()].set(concentration)
        table = qx.sample("table", dist.Categorical(weights / (concentration + i)))
        return counts.at[table].add(1), table

    return qx.scan(seat, jnp.zeros(size), jnp.arange(size))[1]


def _seating(process, steps):
    def simulate(seed, concentration):
        return dist.CustomDist(process, concentration, steps).sample(jax.random.key(seed))

    yield partial(qx.jit(simulate, backend="native"), 0, inputs.CONCENTRATION)


def _volatility_model(y):
    mean = qx.sample("mean", dist.Normal(0.0, 5.0))
    persistence = qx.sample("persistence", dist.Uniform(-1.0, 1.0))
    scale = qx.sample("scale", dist.HalfNormal(1.0))

    def step(level, y_t):
        level = persistence * level + scale * qx.sample("shock", dist.Normal(0.0, 1.0))
        qx.sample("y", dist.Normal(0.0, jnp.exp((mean + level) / 2)), obs=y_t)
        return level, None

    qx.scan(step, 0, y)


def volatility(steps):
    density = qx.log_density(_volatility_model, {"y": inputs.series(steps)}, backend="native")
    yield partial(density.value_and_grad, inputs.volatility_point(steps))


def _scalar_scan(update, steps):
    def loss(gain, shocks):
        def step(state, shock):
            state = update(jnp, gain, state, shock)
            return state, state**2

        return qx.scan(step, 0, shocks)[1].sum()

    compiled = qx.jit(jax.value_and_grad(loss), backend="native")
    yield partial(compiled, inputs.GAIN, inputs.series(steps))


restaurant_by_prefix = partial(_seating, seat_in_two_draws)
restaurant_by_counts = partial(_seating, _seat_by_counts)
smoother = partial(_scalar_scan, inputs.smoother)
growth = partial(_scalar_scan, inputs.growth)
neuron = partial(_scalar_scan, inputs.neuron)
