"""Each case yields its call, compiled by Numba without checks of input, with PyMC for models."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs

from benchmarks.loops import inputs

_scan = partial(pytensor.scan, return_updates=False)
_compile = partial(pytensor.function, mode="NUMBA", trust_input=True)


def _simulation(rng, concentration, next_rng, tables):
    compiled = _compile([pytensor.In(rng, mutable=True), concentration], [next_rng, tables])
    arguments = np.random.default_rng(0), np.array(inputs.CONCENTRATION)
    return lambda: compiled(*arguments)[1]


def restaurant_by_prefix(steps):
    """PyTensor has true slices, so its Categorical is only as long as the tables in use."""
    rng, concentration = pt.random.rng("rng"), pt.dscalar()

    def seat(customer, tables, rng):
        counts = pt.bincount(tables[:customer])
        rng, chance = rng.uniform()
        rng, old = rng.categorical(counts / customer)
        is_new = chance < concentration / (concentration + customer)
        return tables[customer].set(pt.switch(is_new, counts.shape[0], old)), rng

    tables, next_rng = _scan(seat, pt.arange(1, steps), [pt.zeros(steps, "int64"), rng])
    yield _simulation(rng, concentration, next_rng, tables[-1])


def restaurant_by_counts(steps):
    rng, concentration = pt.random.rng("rng"), pt.dscalar()

    def seat(counts, rng):
        weights = counts[(counts > 0).sum()].set(concentration)
        rng, table = rng.categorical(weights / weights.sum())
        return counts[table].inc(1.0), rng, table

    _, next_rng, tables = _scan(seat, outputs_info=[pt.zeros(steps), rng, None], n_steps=steps)
    yield _simulation(rng, concentration, next_rng, tables)


def volatility(steps):
    with pm.Model() as model:
        mean = pm.Normal("mean", 0.0, 5.0)
        persistence = pm.Uniform("persistence", -1.0, 1.0)
        scale = pm.HalfNormal("scale", 1.0)
        shocks = scale * pm.Normal("shock", 0.0, 1.0, shape=steps)
        levels = _scan(lambda shock, level, p: p * level + shock, shocks, pt.zeros(()), persistence)
        pm.Normal("y", 0.0, pt.exp((mean + levels) / 2), observed=inputs.series(steps))
    (value,), x = join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    value = pm.pytensorf.rewrite_pregrad(value)
    yield partial(_compile([x], [value, pt.grad(value, x)]), inputs.volatility_point(steps))


def _scalar_scan(update, steps):
    gain, shocks = pt.dscalar(), pt.dvector()
    states = _scan(lambda shock, state: update(pt, gain, state, shock), shocks, pt.zeros(()))
    loss = (states**2).sum()
    compiled = _compile([gain, shocks], [loss, pt.grad(loss, gain)])
    yield partial(compiled, np.array(inputs.GAIN), inputs.series(steps))


smoother = partial(_scalar_scan, inputs.smoother)
growth = partial(_scalar_scan, inputs.growth)
neuron = partial(_scalar_scan, inputs.neuron)
