"""NumPyro's runs. Whole fits are compiled ahead of time, which its own calls would do each time."""

from functools import partial

import jax
import numpy as np
import numpyro
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_feasible, init_to_uniform
from numpyro.infer.util import initialize_model
from scipy.optimize import minimize

from benchmarks.approximations.problems import ADVI_STEPS
from benchmarks.engines import DRAWS
from benchmarks.models.numpyro_models import MODELS

MOST_FOR_BFGS = 200  # Parameters. NumPyro's own optimiser takes time in their cube.
STEP_SIZES = (0.1, 0.02)  # Adam's first, which falls to a thousandth.
MUCH_DATA, JUDGED_ON_MUCH_DATA = 2**22, 250  # Bytes, and draws: the fewest that Quincunx weighs.

numpyro.enable_x64()


def ladders(problem, data):
    if problem.method == "pathfinder":
        return []
    judged = JUDGED_ON_MUCH_DATA if sum(x.nbytes for x in data.values()) > MUCH_DATA else DRAWS
    return (_advi if problem.method == "advi" else _from_mode)(problem, data, judged)


def _from_mode(problem, data, judged):
    """Once with SciPy's L-BFGS-B, and once with its own BFGS."""
    bound, is_laplace = partial(MODELS[problem.case.model], **data), problem.method == "laplace"
    kind = autoguide.AutoLaplaceApproximation if is_laplace else autoguide.AutoDelta
    guide = kind(bound, init_loc_fn=init_to_uniform)
    svi = SVI(bound, guide, numpyro.optim.Minimize(), Trace_ELBO())
    state = svi.init(jax.random.key(0))
    start, unravel = jax.flatten_util.ravel_pytree(svi.optim.get_params(state.optim_state))
    potential = initialize_model(jax.random.key(0), bound).potential_fn if is_laplace else None

    def state_at(x):
        return state._replace(optim_state=svi.optim.init(unravel(x)))

    loss_and_gradient = jax.jit(jax.value_and_grad(lambda x: svi.evaluate(state_at(x))))
    with_bfgs = jax.jit(lambda x: svi.get_params(svi.update(state_at(x))[0]))
    parameters_at = jax.jit(lambda x: svi.get_params(state_at(x)))

    def with_scipy(x):
        return parameters_at(minimize(loss_and_gradient, x, jac=True, method="L-BFGS-B").x)

    @jax.jit
    def finish(parameters, seed):
        if not is_laplace:
            return guide.median(parameters), None
        normal = guide.get_posterior(parameters)
        points = normal.sample(jax.random.key(seed), (DRAWS,))
        energies = _energies(potential, guide, points[:judged])
        draws = guide._unpack_and_constrain(points, parameters)
        return draws, -energies - normal.log_prob(points[:judged])

    def run(search, seed):
        found = search(np.random.default_rng(seed).uniform(-2, 2, len(start)))
        return jax.block_until_ready(finish(found, seed))[0].__getitem__

    searches = [with_scipy] if len(start) > MOST_FOR_BFGS else [with_scipy, with_bfgs]
    for search in searches:
        run(search, 0)
    return [[partial(run, search)] for search in searches]


def _advi(problem, data, judged):
    """One compiled program does the whole fit, for any number of steps and step size."""
    case, key = problem.case, jax.random.key(0)
    whole = MODELS[case.model]

    def subsampled(X, switched):
        """NumPyro's own subsampling takes time in proportion to all the rows. Priors are flat."""
        idx = jax.random.randint(numpyro.prng_key(), (case.batch_size,), 0, len(X))
        with numpyro.handlers.scale(scale=len(X) / len(idx)):
            whole(X[idx], switched[idx])

    # Large arrays compile slowly as constants, but other models size their plates by the data.
    arrays = jax.device_put(data) if case.batch_size else {}
    bound = subsampled if case.batch_size else partial(whole, **data)
    kind = autoguide.AutoMultivariateNormal if case.full_rank else autoguide.AutoDiagonalNormal
    guide = kind(bound, init_loc_fn=init_to_feasible)
    start = SVI(bound, guide, numpyro.optim.Adam(1.0), Trace_ELBO()).init(key, **arrays)
    _, potential_for, constrain_for, _ = initialize_model(
        key, whole, model_kwargs=data, dynamic_args=True
    )

    @jax.jit
    def fit(arrays, step_size, steps, seed):
        adam = numpyro.optim.Adam(lambda step: step_size * 1e-3 ** (step / steps))
        svi = SVI(bound, guide, adam, Trace_ELBO())
        svi.init(key, **arrays)
        state = start._replace(rng_key=jax.random.key(seed))
        state = jax.lax.fori_loop(0, steps, lambda _, x: svi.update(x, **arrays)[0], state)
        points = guide.get_posterior(svi.get_params(state)).sample(state.rng_key, (DRAWS,))
        energies = _energies(potential_for(**(arrays or data)), guide, points[:judged])
        draws = jax.vmap(guide._unpack_latent)(points)
        return jax.vmap(constrain_for(**(arrays or data)))(draws), energies

    def run(step_size, steps, seed):
        return jax.block_until_ready(fit(arrays, step_size, steps, seed))[0].__getitem__

    run(0.1, 1, 0)
    return [[partial(run, size, steps) for steps in ADVI_STEPS] for size in STEP_SIZES]


def _energies(potential, guide, points):
    return jax.lax.map(lambda x: potential(guide._unpack_latent(x)), points, batch_size=10)
