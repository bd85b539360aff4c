"""NumPyro's NUTS, with one host device per chain.

`MCMC.run` traces on every call and does not report the steps of warm-up. So the kernel is driven
here, in a program compiled ahead of time, whose call can neither trace nor compile.
"""

from functools import cache, partial
from time import perf_counter

import jax
import numpy as np
import numpyro
from numpyro.infer import NUTS
from numpyro.infer.util import constrain_fn, initialize_model

from benchmarks.engines import CHAINS, DRAWS, Fit
from benchmarks.models.numpyro_models import MODELS
from benchmarks.posteriors import POSTERIORS

WARM_UP = 1000  # NumPyro has no default; this is Stan's, whose adaptation it follows.

# Dense mass matrix or not, iterations of warm-up, draws.
SETTINGS = {
    "diagonal": (False, WARM_UP, DRAWS),
    "dense": (True, WARM_UP, DRAWS),
    "diagonal, cut short": (False, 40, 10),
}

FORWARD_MODE = {"lynx_hare"}  # Its solver's cheapest gradient.


def compile_model(name, data):
    numpyro.set_platform("cpu")
    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()

    @cache
    def program(setting):
        chain = _chain(name, data, *SETTINGS[setting])
        return jax.pmap(chain).lower(_chain_seeds(0)).compile()

    def sample(setting, seed):
        run = program(setting)
        start = perf_counter()
        values, steps = jax.block_until_ready(run(_chain_seeds(seed)))
        seconds = perf_counter() - start
        draws = {site: np.asarray(values[site]) for site in POSTERIORS[name].sites}
        return Fit(seconds, int(np.asarray(steps).sum()), draws)

    return sample


def compile_gradient(name, data):
    numpyro.set_platform("cpu")
    numpyro.enable_x64()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # A fit would not pay for that.
    model = initialize_model(jax.random.key(0), MODELS[name], model_kwargs=data)
    point = jax.tree.map(lambda x: jax.numpy.full_like(x, 0.01), model.param_info.z)
    # The data become arguments, since XLA is slow to compile large constants.
    traced = jax.make_jaxpr(jax.value_and_grad(model.potential_fn))(point)
    gradient = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr))
    arrays, leaves = jax.device_put(list(traced.consts)), jax.tree.leaves(point)
    return lambda: jax.block_until_ready(gradient(arrays, *leaves))


def _chain(name, data, dense, warm_up, draws):
    model = MODELS[name]

    def run(seed):
        kernel = NUTS(model, dense_mass=dense, forward_mode_differentiation=name in FORWARD_MODE)
        initial = kernel.init(jax.random.key(seed), warm_up, model_kwargs=data)

        def transition(state, _):
            state = kernel.sample(state, (), data)
            return state, (state.z, state.num_steps)

        _, (positions, steps) = jax.lax.scan(transition, initial, length=warm_up + draws)
        kept = jax.tree.map(lambda position: position[warm_up:], positions)
        # The kernel's own `postprocess_fn` freezes a bound that depends on another parameter.
        constrain = partial(constrain_fn, model, (), data, return_deterministic=True)
        return jax.vmap(constrain)(kept), steps

    return run


def _chain_seeds(seed):
    return seed * CHAINS + np.arange(CHAINS)
