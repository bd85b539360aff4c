"""Each sampler compiles for a problem, and returns a function that fits it.

That gives the draws by site, on the host, and the number of divergences among them.
"""

from functools import partial

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree


def quincunx(problem, data, precision):
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS

    density = qx.log_density(MODELS[problem.model], data, backend="xla")

    def fit(draws=problem.draws, seed=1):
        options = {"chains": problem.chains, "precision": precision, "progress": False}
        fit = qx.mcmc(density, draws=draws, seed=seed, vectorised=True, **options)
        return dict(fit), int(fit.stats["diverging"].sum())

    fit(draws=2, seed=0)
    return fit


def numpyro_nuts(problem, data, precision):
    """What `MCMC(chain_method="vectorized")` runs, in a program that is compiled ahead of time."""
    from numpyro.infer import NUTS

    def chain(potential, key, start):
        kernel = NUTS(potential_fn=potential)

        def transition(state, _):
            state = kernel.sample(state, (), {})
            return state, (state.z, state.diverging)

        state = kernel.init(key, problem.warmup, start)
        _, path = lax.scan(transition, state, length=problem.warmup + problem.draws)
        return [x[problem.warmup :] for x in path]

    def sample(potential, key, starts):
        return jax.vmap(partial(chain, potential))(jax.random.split(key, len(starts)), starts)

    return _on_numpyro_model(sample, problem, data, precision)


def blackjax_chees(problem, data, precision):
    import blackjax
    import optax

    def sample(potential, key, starts):
        def log_density(x):
            return -potential(x)

        adaptation = blackjax.chees_adaptation(
            log_density,
            len(starts),
            adaptation_info_fn=lambda *_: None,
            mass_matrix_estimation="diagonal",
        )
        keys, optimiser = jax.random.split(key, problem.draws + 1), optax.adam(0.1, b1=0, b2=0.95)
        (states, tuned), _ = adaptation.run(keys[0], starts, 0.1, optimiser, problem.warmup)
        step = jax.vmap(blackjax.dynamic_hmc(log_density, **tuned).step)

        def transition(states, key):
            states, info = step(jax.random.split(key, len(starts)), states)
            return states, (states.position, info.is_divergent)

        return [x.swapaxes(0, 1) for x in lax.scan(transition, states, keys[1:])[1]]

    return _on_numpyro_model(sample, problem, data, precision)


def _on_numpyro_model(sample, problem, data, precision):
    """`sample(potential, key, starts)` gives flat positions and divergences, by chain and draw."""
    from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

    from benchmarks.models.numpyro_models import MODELS

    jax.config.update("jax_enable_x64", precision == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")  # As Quincunx's float32 has it.
    model, key = MODELS[problem.model], jax.random.key(1)
    types = jax.eval_shape(lambda: initialize_model(key, model, model_kwargs=data).param_info.z)
    origin, unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), types))
    # The data become arguments, since XLA is slow to compile large constants.
    energy = jax.make_jaxpr(lambda x: potential_energy(model, (), data, unravel(x)))(origin)
    sites, shapes = jax.make_jaxpr(
        lambda x: constrain_fn(model, (), data, unravel(x)), return_shape=True
    )(origin)

    def run(energy_data, site_data, key, starts):
        def potential(x):
            return jax.core.eval_jaxpr(energy.jaxpr, energy_data, x)[0]

        positions, diverging = sample(potential, key, starts)
        values = jax.vmap(jax.vmap(partial(jax.core.eval_jaxpr, sites.jaxpr, site_data)))(positions)
        return jax.tree.structure(shapes).unflatten(values), diverging.sum()

    starts = np.random.default_rng(0).uniform(-2, 2, (problem.chains, len(origin)))  # As NumPyro's.
    arguments = jax.device_put((list(energy.consts), list(sites.consts), key, starts))
    program = jax.jit(run).lower(*arguments).compile()
    return lambda: jax.device_get(program(*arguments))


OURS = "Quincunx"
SAMPLERS = {OURS: quincunx, "BlackJAX ChEES": blackjax_chees, "NumPyro NUTS": numpyro_nuts}
