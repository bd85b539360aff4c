"""NumPyro's NUTS, with one host device per chain.

`MCMC.run` traces on every call and does not report the steps of warm-up. So the kernel is driven
here, in a program compiled ahead of time, whose call can neither trace nor compile.
"""

from functools import cache, partial
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer import NUTS
from numpyro.infer.util import constrain_fn, initialize_model

from benchmarks.engines import BRIEF, CHAINS, DRAWS, Fit
from benchmarks.models.numpyro_models import MODELS
from benchmarks.posteriors import POSTERIORS

WARM_UP = 1000  # NumPyro has no default; this is Stan's, whose adaptation it follows.

FORWARD_MODE = {"lynx_hare"}  # Its solver's cheapest gradient.


def compile_model(name, data):
    numpyro.set_platform("cpu")
    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()

    @cache
    def program(setting):
        chain = _chain(name, data, dense=setting == "dense")
        return jax.pmap(chain).lower(_chain_seeds(0), np.full(CHAINS, BRIEF)).compile()

    def sample(setting, seed, brief=False):
        run, iterations = program(setting), np.full(CHAINS, BRIEF if brief else WARM_UP + DRAWS)
        start = perf_counter()
        values, steps, diverging = jax.block_until_ready(run(_chain_seeds(seed), iterations))
        seconds = perf_counter() - start
        draws = {site: np.asarray(values[site]) for site in POSTERIORS[name].sites}
        return Fit(seconds, int(np.asarray(steps).sum()), int(np.asarray(diverging).sum()), draws)

    return sample


def compile_gradient(name, data):
    numpyro.set_platform("cpu")
    numpyro.enable_x64()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # A fit would not pay for that.
    model = initialize_model(jax.random.key(0), MODELS[name], model_kwargs=data)
    point = jax.tree.map(lambda x: jnp.full_like(x, 0.01), model.param_info.z)
    # The data become arguments, since XLA is slow to compile large constants.
    traced = jax.make_jaxpr(jax.value_and_grad(model.potential_fn))(point)
    gradient = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr))
    arrays, leaves = jax.device_put(list(traced.consts)), jax.tree.leaves(point)
    return lambda: jax.block_until_ready(gradient(arrays, *leaves))


def _chain(name, data, *, dense):
    model = MODELS[name]

    def run(seed, iterations):
        """The count is an argument so that a brief fit needs no program of its own."""
        kernel = NUTS(model, dense_mass=dense, forward_mode_differentiation=name in FORWARD_MODE)
        initial = kernel.init(jax.random.key(seed), WARM_UP, model_kwargs=data)

        def recorded(state):
            return state.z, state.num_steps, state.diverging

        def transition(index, carry):
            state = kernel.sample(carry[0], (), data)
            return state, jax.tree.map(lambda xs, x: xs.at[index].set(x), carry[1], recorded(state))

        blank = jax.tree.map(
            lambda x: jnp.zeros_like(x, shape=(WARM_UP + DRAWS, *x.shape)), recorded(initial)
        )
        _, (positions, steps, diverging) = jax.lax.fori_loop(
            0, iterations, transition, (initial, blank)
        )
        kept = jax.tree.map(lambda position: position[WARM_UP:], positions)
        # The kernel's own `postprocess_fn` freezes a bound that depends on another parameter.
        constrain = partial(constrain_fn, model, (), data, return_deterministic=True)
        return jax.vmap(constrain)(kept), steps, diverging[WARM_UP:]

    return run


def _chain_seeds(seed):
    return seed * CHAINS + np.arange(CHAINS)
