"""Time sampling with and without validation: `python -m benchmarks.checks PATH/TO/posteriordb`."""

import sys
from time import perf_counter
from unittest import mock

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

import quincunx as qx
from benchmarks.models.quincunx_models import MODELS
from benchmarks.posteriors import CORE, load
from quincunx import distributions as dist

_ROWS = 2000
_SECONDS = 3.0

# Regressions with a parameter to check in every row, from a linear predictor and a dispersion.
REGRESSIONS = {
    "Normal, scale by row": lambda eta, k: dist.Normal(k, jnp.exp(eta)),
    "Poisson": lambda eta, k: dist.Poisson(jnp.exp(eta)),
    "Bernoulli, probs by row": lambda eta, k: dist.Bernoulli(0.1 + 0.9 * sigmoid(eta)),
    "Gamma": lambda eta, k: dist.Gamma(k, k * jnp.exp(-eta)),
    "NegativeBinomial2": lambda eta, k: dist.NegativeBinomial2(jnp.exp(eta), k),
    "Beta": lambda eta, k: dist.BetaProportion(sigmoid(eta), k),
}


def regression(family, X, y):
    beta = qx.sample("beta", dist.Normal().expand(X.shape[1:]))
    qx.sample("y", family(X @ beta, qx.sample("k", dist.LogNormal())), obs=y)


def _simulated(family):
    X = np.random.default_rng(0).normal(size=(_ROWS, 4))
    draw = qx.jit(lambda key: family(X @ np.full(4, 0.3), 3.0).sample(key))
    return {"family": family, "X": X, "y": draw(np.zeros(2, np.uint32))}


def _cost(model, data) -> float:
    """The least time per step with checks over that without, from fits that take turns."""
    with mock.patch.object(dist.Distribution, "validated", lambda self, *_, **__: self):
        unchecked = qx.log_density(model, data)
    densities, best = (qx.log_density(model, data), unchecked), [np.inf, np.inf]
    end = perf_counter() + _SECONDS
    while perf_counter() < end:
        for which, density in enumerate(densities):
            start = perf_counter()
            fit = qx.mcmc(density, chains=1, seed=0, progress=False)
            best[which] = min(best[which], (perf_counter() - start) / fit.gradient_evaluations)
    return best[0] / best[1]


def main(folder: str) -> None:
    cases = {name: (MODELS[name], load(name, folder)) for name in CORE}
    cases |= {name: (regression, _simulated(family)) for name, family in REGRESSIONS.items()}
    print("| Model | Cost of checks |\n| --- | ---: |")
    for name, (model, data) in cases.items():
        print(f"| {name} | {_cost(model, data) - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
