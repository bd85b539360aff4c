"""Time and memory on large regressions, on Linux: `python -m benchmarks.scaling`.

Each figure is from a new process. A time is the least for one gradient, called from Python on one
core. Memory is the peak of a short fit, data included, less that of the same fit to 100 rows.
"""

import argparse
import importlib
import os
import resource
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

from benchmarks.plan import OURS
from benchmarks.report import cell

PEERS = ("numpyro", "stanli", "nutpie")  # CmdStan has no gradient to call from Python.
MOST_FOR_STANLI = 20_000_000  # Rows times columns. It takes its data as text.

MODELS = {"logistic": "wells", "hierarchical": "radon", "crossed logistic": "election88"}


class Case(NamedTuple):
    kind: str
    rows: int
    effects: int  # Columns for a logistic regression, else groups: nearly all of the parameters.

    @property
    def columns(self) -> int:
        return self.effects if self.kind == "logistic" else 5


CASES = [
    *(Case(kind, rows, 100) for kind in MODELS for rows in (10**4, 10**5, 10**6)),
    Case("logistic", 10**4, 1000),
    *(Case(kind, 10 * n, n) for kind in list(MODELS)[1:] for n in (10**3, 10**4, 10**5)),
]


def simulate(case: Case) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((case.rows, case.columns))
    mean = X @ random.normal(0, case.columns**-0.5, case.columns)
    if case.kind == "logistic":
        return {"X": X, "switched": (random.logistic(mean) > 0).astype(int)}
    group = random.permutation(case.rows) % case.effects
    mean += random.normal(0, 0.5, case.effects)[group]
    if case.kind == "hierarchical":
        return {"county": group, "X": X, "log_radon": random.normal(mean)}
    others = {x: random.integers(5, size=case.rows) for x in ("age", "edu", "age_edu", "region")}
    return others | {"state": group, "X": X, "y": (random.logistic(mean) > 0).astype(int)}


def microseconds_per_gradient(engine: str, case: Case) -> float:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    adapter = importlib.import_module(f"benchmarks.engines.{engine}_engine")
    timer = timeit.Timer(adapter.compile_gradient(MODELS[case.kind], simulate(case)))
    timer.timeit(1)  # Some engines compile in their first call.
    calls, _ = timer.autorange()
    return 1e6 * min(timer.repeat(5, calls)) / calls


def megabytes(case: Case) -> tuple[float, float]:
    """What a fit adds to the peak, and the size of its data and draws."""
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS as SOURCES

    def fit(size: Case) -> tuple[float, float]:
        model, data = SOURCES[MODELS[size.kind]], simulate(size)
        draws = qx.mcmc(model, data, warmup=20, draws=20, max_tree_depth=2, seed=0, progress=False)
        held = sum(x.nbytes for x in (*data.values(), *(draws[name] for name in draws)))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10, held / 2**20

    start_up, _ = fit(Case(case.kind, 100, 10))
    peak, held = fit(case)
    return peak - start_up, held


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(case: Case, peers: list[str]) -> list[str]:
    too_big = {"stanli"} if case.rows * case.columns > MOST_FOR_STANLI else set()
    ours = in_new_process(microseconds_per_gradient, OURS, case)
    times = {x: in_new_process(microseconds_per_gradient, x, case) for x in {*peers} - too_big}
    ratio = min(times.values()) / ours if times else None
    added, held = in_new_process(megabytes, case)
    figures = [ours, *map(times.get, peers), ratio, added, added / held]
    return [case.kind, f"{case.rows:,}", f"{case.effects:,}", *map(cell, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--most-rows", type=int, default=10**6)
    options = parser.parse_args()
    times = [f"{engine}, µs" for engine in (OURS, *options.peers)]
    memory = ["Peak MiB", "Peak / data and draws"]
    headings = ["Model", "Rows", "Effects", *times, f"Best peer / {OURS}", *memory]
    print(f"| {' | '.join(headings)} |\n| --- |{' ---: |' * (len(headings) - 1)}")
    for case in sorted(x for x in CASES if x.rows <= options.most_rows):
        print(f"| {' | '.join(row(case, options.peers))} |", flush=True)


if __name__ == "__main__":
    main()
