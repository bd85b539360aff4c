"""PyMC models under nutpie's sampler, compiled by Numba unless `OPTIONS` says otherwise."""

from functools import partial
from time import perf_counter

import numpy as np
import nutpie
import pymc as pm

from benchmarks.engines import BRIEF, CHAINS, DRAWS, Fit, cores_in_use
from benchmarks.models.pymc_models import MODELS
from benchmarks.posteriors import POSTERIORS

ADAPTATIONS = {"diagonal": "diag", "low rank": "low_rank"}

# PyMC's own ODE solver is SciPy's, which calls Python for every slope. Diffrax is the faster route.
OPTIONS = {"lynx_hare": {"backend": "jax", "gradient_backend": "jax"}}


def compile_model(name, data):
    with pm.Model() as model:
        MODELS[name](**data)
    compiled = nutpie.compile_pymc_model(model, **OPTIONS.get(name, {}))

    def sample(setting, seed, brief=False):
        start = perf_counter()
        trace = nutpie.sample(
            compiled,
            chains=CHAINS,
            cores=cores_in_use(),
            **({"tune": BRIEF, "draws": BRIEF} if brief else {"draws": DRAWS}),
            seed=seed,
            adaptation=ADAPTATIONS[setting],
            progress_bar=False,
            return_raw_trace=True,  # Conversion to ArviZ is not sampling.
        )
        seconds = perf_counter() - start
        values, statistics = trace.get_arrow_trace()
        draws = {site: _column(values, site)[:, -DRAWS:] for site in POSTERIORS[name].sites}
        divergences = _column(statistics, "diverging")[:, -DRAWS:].sum()
        return Fit(seconds, int(_column(statistics, "n_steps").sum()), int(divergences), draws)

    return sample


def compile_gradient(name, data):
    """PyMC's own function, from the same graph and the same compiler as nutpie's."""
    with pm.Model() as model:
        MODELS[name](**data)
    gradient = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")
    gradient.set_extra_values({})
    return partial(gradient, np.full(sum(x.size for x in model.initial_point().values()), 0.01))


def _column(chains, name):
    return np.array([chain.column(name).to_pylist() for chain in chains])
