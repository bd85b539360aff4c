"""Quincunx's runs, and the references that all engines are scored against."""

from functools import cache, partial

import jax
import numpy as np

import quincunx as qx
from benchmarks.approximations.problems import data_of
from benchmarks.engines import DRAWS
from benchmarks.models.quincunx_models import MODELS, flat
from quincunx import distributions as dist
from quincunx import handlers

TOLERANCES = (0.09, 0.03, 0.01)  # For ADVI. The last is its default.


def ladders(problem, data):
    run = partial(_run, problem, qx.log_density(_model(problem.case), data), None)
    run(0)
    return [[partial(run, tolerance=x) for x in TOLERANCES] if problem.method == "advi" else [run]]


def ladders_with_tracing(problem, data):
    """The plain call, on the model and its data."""
    run = partial(_run, problem, _model(problem.case), data)
    run(0)
    return [[run]]


def reference_draws(problem, folder):
    """From the family's optimum for ADVI, else from the posterior."""
    case = problem.case
    if problem.method != "advi":
        return _posterior_draws(case, folder)
    draws = (4 if case.simulated else 10) * DRAWS
    options = {"tolerance": 0.01 if case.simulated else 0.002, "draws": draws}
    read = _run(problem, _model(case), data_of(case, folder), 0, **options)
    return {site: read(site) for site in case.sites}


def log_joint(case, folder, values):
    with jax.enable_x64(True), handlers.trace() as sites, handlers.substitute(data=values):
        MODELS[case.model](**data_of(case, folder))
        return sum(float(x.log_prob().sum()) for x in sites.values() if x.distribution is not None)


@cache
def _posterior_draws(case, folder):
    draws = DRAWS // 2 if case.simulated else 10 * DRAWS
    fit = qx.mcmc(MODELS[case.model], data_of(case, folder), draws=draws, seed=0, progress=False)
    return {site: np.concatenate(fit[site]) for site in case.sites}


def _run(problem, model, data, seed, **options):
    options |= {"seed": seed, "progress": False}
    if problem.method == "optimize":
        return qx.optimize(model, data, **options).__getitem__
    if problem.case.full_rank:
        options["full_rank"] = True
    fit = qx.approximate(model, data, method=problem.method, **{"draws": DRAWS} | options)
    return lambda site: fit[site][0]


def _model(case):
    def subsampled(X, switched):
        alpha = qx.sample("alpha", flat(dist.constraints.real))
        beta = qx.sample("beta", flat(dist.constraints.real, (X.shape[1],)))
        with qx.plate("household", len(X), subsample_size=case.batch_size) as idx:
            qx.sample("switched", dist.Bernoulli(logits=alpha + X[idx] @ beta), obs=switched[idx])

    return subsampled if case.batch_size else MODELS[case.model]
