"""One sampler's fit of one problem, in a process of its own. It writes its figures as JSON."""

import json
import sys
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.gpu.problems import SIZES
from benchmarks.gpu.samplers import SAMPLERS
from quincunx import ConvergenceWarning
from quincunx.results.diagnostics import diagnostics


def measure(sampler, problem, data, precision):
    began = perf_counter()
    fit = SAMPLERS[sampler](problem, data, precision)
    compiled = perf_counter()
    draws, divergences = fit()
    seconds = perf_counter() - compiled

    moments, r_hats, sizes = {}, [], []
    for site in problem.sites:
        rows = np.moveaxis(draws[site].reshape(problem.chains, problem.draws, -1), 2, 0)
        r_hat, bulk, _ = diagnostics(rows := np.ascontiguousarray(rows, float))
        errors = rows.std(axis=(1, 2)) / np.sqrt(bulk)
        moments[site] = {"mean": rows.mean(axis=(1, 2)).tolist(), "mcse_mean": errors.tolist()}
        r_hats.append(r_hat.max())
        sizes.append(bulk.min())
    return {
        "compiling": compiled - began,
        "seconds": seconds,
        "ess": float(np.nan_to_num(np.min(sizes))),  # A parameter that never moved has none.
        "r_hat": float(np.max(r_hats)),
        "divergences": int(divergences),
        "moments": moments,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    output, folder, size, precision, name, sampler = sys.argv[1:]
    problem = SIZES[size][name]
    figures = measure(sampler, problem, problem.data(Path(folder)), precision)
    Path(output).write_text(json.dumps(figures))
