"""Quincunx, with its defaults."""

from functools import partial
from time import perf_counter

import numpy as np

import quincunx as qx
from benchmarks.engines import CHAINS, DRAWS, Fit
from benchmarks.models.quincunx_models import MODELS
from benchmarks.posteriors import POSTERIORS
from quincunx import distributions as dist


def compile_model(name, data):
    density = qx.log_density(MODELS[name], data)

    def sample(setting, seed):
        start = perf_counter()
        fit = qx.mcmc(density, chains=CHAINS, draws=DRAWS, seed=seed, progress=False)
        seconds = perf_counter() - start
        if fit.backend != "native":
            raise RuntimeError(f"{name} ran on {fit.backend!r}, not on the native back end.")
        draws = {site: fit[site] for site in POSTERIORS[name].sites}
        return Fit(seconds, int(fit.gradient_evaluations), draws)

    return sample


def compile_gradient(name, data):
    density = qx.log_density(MODELS[name], data, backend="native")
    return partial(density.value_and_grad, np.full(density.dim, 0.01))


def warm_cache():
    """The sampler's machine code is shared between models, but may depend on their dimension."""
    for dimension in {posterior.dimension for posterior in POSTERIORS.values()}:
        qx.mcmc(_standard_normal, {"dimension": dimension}, seed=0, progress=False)


def _standard_normal(dimension):
    with qx.plate("coordinate", dimension):
        qx.sample("x", dist.Normal(0.0, 1.0))
