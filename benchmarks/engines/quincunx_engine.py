"""Quincunx, with its defaults."""

from functools import partial
from time import perf_counter

import numpy as np

import quincunx as qx
from benchmarks.engines import BRIEF, CHAINS, DRAWS, Fit
from benchmarks.models.quincunx_models import MODELS
from benchmarks.posteriors import POSTERIORS


def compile_model(name, data):
    return sampler(name, qx.log_density(MODELS[name], data))


def sampler(name, density):
    def sample(setting, seed, brief=False):
        # A brief fit warms up in full, since warm-up chooses which of the samplers is compiled.
        start = perf_counter()
        fit = qx.mcmc(
            density, chains=CHAINS, draws=BRIEF if brief else DRAWS, seed=seed, progress=False
        )
        seconds = perf_counter() - start
        if fit.backend != "native":
            raise RuntimeError(f"{name} ran on {fit.backend!r}, not on the native back end.")
        draws = {site: fit[site] for site in POSTERIORS[name].sites}
        divergences = fit.stats["diverging"].sum()
        return Fit(seconds, int(fit.gradient_evaluations), int(divergences), draws)

    return sample


def compile_gradient(name, data):
    density = qx.log_density(MODELS[name], data, backend="native")
    return partial(density.value_and_grad, np.full(density.dim, 0.01))
