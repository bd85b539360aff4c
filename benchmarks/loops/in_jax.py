"""Each case yields a compiled call for each way of writing it, with NumPyro for models."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import lax
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy

from benchmarks.loops import inputs


def _compiled(function, *arguments):
    compiled, on_device = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*on_device))


def _choose(key, weights):
    """NumPyro's Categorical, which beats jax.random's categorical and choice."""
    return dist.Categorical(weights / weights.sum()).sample(key)


def restaurant_by_prefix(steps):
    def simulate(key, concentration):
        def seat(tables, now):
            customer, keys = now
            is_seated = jnp.arange(steps) < customer
            counts = jnp.zeros(steps, int).at[tables].add(is_seated.astype(int))
            is_new = jax.random.uniform(keys[0]) < concentration / (concentration + customer)
            table = lax.cond(
                is_new, lambda: (counts > 0).sum(), lambda: _choose(keys[1], counts).astype(int)
            )
            return tables.at[customer].set(table), None

        customers = jnp.arange(steps), jax.random.split(key, (steps, 2))
        return lax.scan(seat, jnp.zeros(steps, int), customers)[0]

    yield _compiled(simulate, jax.random.key(0), inputs.CONCENTRATION)


def restaurant_by_counts(steps):
    def simulate(key, concentration):
        def seat(counts, key):
            table = _choose(key, counts.at[(counts > 0).sum()].set(concentration))
            return counts.at[table].add(1.0), table

        return lax.scan(seat, jnp.zeros(steps), jax.random.split(key, steps))[1]

    yield _compiled(simulate, jax.random.key(0), inputs.CONCENTRATION)


def _volatility_model(y, is_all_in_loop):
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0))
    persistence = numpyro.sample("persistence", dist.Uniform(-1.0, 1.0))
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))

    def observe(level, y):
        numpyro.sample("y", dist.Normal(0.0, jnp.exp((mean + level) / 2)), obs=y)

    def step(level, y_t):
        level = persistence * level + scale * numpyro.sample("shock", dist.Normal(0.0, 1.0))
        observe(level, y_t)
        return level, None

    if is_all_in_loop:
        scan(step, 0.0, y)
    else:
        shocks = scale * numpyro.sample("shock", dist.Normal(0.0, 1.0).expand([len(y)]))
        observe(lax.scan(lambda level, x: (persistence * level + x,) * 2, 0.0, shocks)[1], y)


def volatility(steps):
    def log_density(x, y, is_all_in_loop):
        values = {"mean": x[0], "persistence": x[1], "scale": x[2], "shock": x[3:]}
        return -potential_energy(_volatility_model, (y, is_all_in_loop), {}, values)

    for choice in (True, False):
        function = jax.value_and_grad(partial(log_density, is_all_in_loop=choice))
        yield _compiled(function, inputs.volatility_point(steps), inputs.series(steps))


def _scalar_scan(update, steps):
    def loss(gain, shocks):
        def step(state, shock):
            state = update(jnp, gain, state, shock)
            return state, state**2

        return lax.scan(step, 0.0, shocks)[1].sum()

    yield _compiled(jax.value_and_grad(loss), inputs.GAIN, inputs.series(steps))


smoother = partial(_scalar_scan, inputs.smoother)
growth = partial(_scalar_scan, inputs.growth)
neuron = partial(_scalar_scan, inputs.neuron)
