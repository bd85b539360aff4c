"""Time `summary`, `save` and `load` beside ArviZ's and NumPyro's, on 4 chains of 1,000 draws.

    python -m benchmarks.results

ArviZ's summary has the same rank-normalised diagnostics as ours. NumPyro's does less: one ESS and
one R-hat, of the draws as they are. `save` returns once the file is on the disk, so ArviZ's
`to_netcdf` is timed both with that wait and without it.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import arviz
import numpy as np
import numpyro.diagnostics
import xarray
from scipy import signal

import quincunx as qx

CHAINS, DRAWS = 4, 1000
SECONDS_FOR_EACH = 2.0
STATISTICS = {"diverging": bool, "n_steps": int, "tree_depth": int, "lp": float, "energy": float}


def make_draws(parameters):
    """Two scalars and an array, autocorrelated from antithetic to slow as NUTS's draws are."""
    random = np.random.default_rng(0)
    values = random.normal(size=(CHAINS, DRAWS, parameters))
    for index, correlation in enumerate([0.7, 0.4, -0.3, 0.0, 0.2]):
        part = values[..., index::5]
        part[...] = signal.lfilter([1.0], [1.0, -correlation], part, axis=1)
    draws = {"tau": np.exp(values[..., 0]), "mu": values[..., 1], "theta": values[..., 2:]}
    stats = {name: random.random((CHAINS, DRAWS)).astype(kind) for name, kind in STATISTICS.items()}
    return {name: x.copy() for name, x in draws.items()}, stats


def least_seconds(job, prepare=lambda: None):
    """Of as many runs as fit in a few seconds, and of at least one."""
    times, start = [], time.perf_counter()
    while time.perf_counter() - start < SECONDS_FOR_EACH:
        prepare()
        before = time.perf_counter()
        job()
        times.append(time.perf_counter() - before)
    return min(times)


def compare(parameters, folder):
    """Yield each job, who did it, and the seconds. Ours come first."""
    draws, stats = make_draws(parameters)

    def fit():  # A new one each time, since a fit remembers its summary.
        return qx.Posterior(draws, stats, backend="native", labels={}, gradient_evaluations=0)

    tree, ours, theirs = fit().to_arviz(), folder / "ours.nc", folder / "theirs.nc"
    tables = {}

    def arviz_summary():
        tables["arviz"] = arviz.summary(tree, round_to="none", ci_prob=0.9, ci_kind="eti")

    def to_netcdf_and_wait():
        tree.to_netcdf(theirs)
        with theirs.open("rb") as file:
            os.fsync(file.fileno())

    def clear():
        for path in folder.iterdir():
            path.unlink()

    yield "summary", "Quincunx", least_seconds(lambda: fit().summary())
    yield "summary", "ArviZ", least_seconds(arviz_summary)
    for column in ("mean", "sd", "r_hat", "ess_bulk"):
        np.testing.assert_allclose(fit().summary()[column], tables["arviz"][column], rtol=1e-6)
    yield "summary", "NumPyro, no ranks", least_seconds(lambda: numpyro.diagnostics.summary(draws))

    yield "save", "Quincunx", least_seconds(lambda: fit().save(ours), clear)
    yield "save", "ArviZ", least_seconds(to_netcdf_and_wait, clear)
    yield "save", "ArviZ, no wait", least_seconds(lambda: tree.to_netcdf(theirs), clear)

    fit().save(ours)
    yield "load", "Quincunx", least_seconds(lambda: qx.load(ours))
    yield "load", "ArviZ", least_seconds(lambda: xarray.load_datatree(theirs))
    np.testing.assert_array_equal(qx.load(ours)["theta"], draws["theta"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parameters", type=int, nargs="+", default=[10, 10_000])
    parser.add_argument("--folder", help="on the disk to time; by default the temporary one")
    arguments = parser.parse_args()
    print("| Parameters | Job | Library | Milliseconds | Times ours |\n" + "| --- " * 5 + "|")
    for parameters in arguments.parameters:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            ours = {}
            for job, library, seconds in compare(parameters, Path(folder)):
                ratio = seconds / ours.setdefault(job, seconds)
                cells = f"{parameters:,} | {job} | {library} | {1e3 * seconds:,.1f} | {ratio:.1f}"
                print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
