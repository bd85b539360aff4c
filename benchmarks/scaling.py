"""Time and memory on large regressions, on Linux: `python -m benchmarks.scaling`.

A time is the least processor time for one gradient, called from Python on one core. Memory is what
a short fit of four chains adds to a process that has fitted the same model to 300 rows, with the
user's own arrays counted in.
"""

import argparse
import importlib
import math
import os
import re
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.plan import OURS
from benchmarks.report import cell

PEERS = ("numpyro", "stanli", "nutpie")  # CmdStan has no gradient to call from Python.
MOST_FOR_STANLI = 20_000_000  # Rows times columns. It takes its data as text.
FAR_BEHIND = 5  # A peer that is so many times slower than the best is not tried on more rows.
SECONDS_PER_TIMING = 0.4
USUAL_WARMUP = 250  # A much shorter one would leave out the memory that recentring takes.

MODELS = {"logistic": "wells", "hierarchical": "radon", "crossed logistic": "election88"}


class Case(NamedTuple):
    kind: str
    rows: int
    effects: int  # Columns for a logistic regression, else groups: nearly all of the parameters.

    @property
    def columns(self) -> int:
        return self.effects if self.kind == "logistic" else 5

    @property
    def draws(self) -> int:
        """The default number, unless that would take over a few seconds."""
        return max(20, min(1000, 5 * 10**8 // (self.rows * (self.columns + 10))))


class Timing(NamedTuple):
    microseconds: float
    gradient_norm: float  # Engines order their parameters differently, but must agree on this.


CASES = [
    *(Case(kind, rows, 100) for kind in MODELS for rows in (10**4, 10**5, 10**6)),
    Case("logistic", 10**4, 1000),
    Case("logistic", 10**6, 5),
    *(Case(kind, 10 * n, n) for kind in list(MODELS)[1:] for n in (10**4, 10**5)),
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


def time_gradient(engine: str, case: Case) -> Timing:
    adapter = importlib.import_module(f"benchmarks.engines.{engine}_engine")
    gradient = adapter.compile_gradient(MODELS[case.kind], simulate(case))
    _, *pieces = gradient()  # Some engines compile in their first call.
    timer = timeit.Timer(gradient, timer=time.process_time)
    once = timer.timeit(1)
    calls = math.ceil(1e-3 / once)
    least = min(timer.repeat(max(3, round(SECONDS_PER_TIMING / (calls * once))), calls))
    return Timing(1e6 * least / calls, math.hypot(*map(np.linalg.norm, pieces)))


def megabytes(case: Case) -> tuple[float, float]:
    """What a fit adds to the peak, and the size of its data and draws."""
    import quincunx as qx
    from benchmarks.models.quincunx_models import MODELS as SOURCES

    def fit(size: Case, count: int) -> tuple[float, float]:
        model, data = SOURCES[MODELS[size.kind]], simulate(size)
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of making the data.
        short = {"warmup": min(count, USUAL_WARMUP), "draws": count, "max_tree_depth": 1}
        draws = qx.mcmc(model, data, seed=0, progress=False, **short)
        held = sum(x.nbytes for x in (*data.values(), *(draws[name] for name in draws)))
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
        return int(peak) / 2**10, held / 2**20

    start_up, _ = fit(Case(case.kind, 300, min(case.effects, 100)), 20)
    peak, held = fit(case, case.draws)
    return peak - start_up, held


def new_process(*, on_one_core: bool = False) -> ProcessPoolExecutor:
    """A library counts its cores when it is imported, and NumPy is before any task runs."""
    cores, pool = os.sched_getaffinity(0), ProcessPoolExecutor(1, get_context("spawn"))
    os.sched_setaffinity(0, [min(cores)] if on_one_core else cores)
    pool.submit(int).result()
    os.sched_setaffinity(0, cores)
    return pool


def time_engines(case: Case, processes: dict[str, ProcessPoolExecutor]) -> dict[str, float]:
    too_big = {"stanli"} if case.rows * case.columns > MOST_FOR_STANLI else set()
    timings = {
        engine: process.submit(time_gradient, engine, case).result()
        for engine, process in processes.items()
        if engine not in too_big
    }
    for engine, timing in timings.items():
        if not math.isclose(timing.gradient_norm, timings[OURS].gradient_norm, rel_tol=1e-6):
            raise SystemExit(f"The gradients of {OURS} and {engine} differ on {case}: {timings}")
    return {engine: timing.microseconds for engine, timing in timings.items()}


def print_rows(cases: list[Case], processes: dict[str, ProcessPoolExecutor]) -> None:
    behind = set()  # Engines, and the numbers of effects at which they are.
    for case in cases:
        running = {x: pool for x, pool in processes.items() if (x, case.effects) not in behind}
        times = time_engines(case, running)
        best = min((x for engine, x in times.items() if engine != OURS), default=math.nan)
        behind |= {(x, case.effects) for x in PEERS if times.get(x, 0) > FAR_BEHIND * best}
        with new_process() as process:
            added, held = process.submit(megabytes, case).result()
        ratio = None if math.isnan(best) else best / times[OURS]
        figures = [*map(times.get, processes), ratio, held, added, added / held]
        texts = [case.kind, f"{case.rows:,}", f"{case.effects:,}", *map(cell, figures)]
        print(f"| {' | '.join(texts)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--most-rows", type=int, default=10**6)
    options = parser.parse_args()
    engines = (OURS, *options.peers)
    times = [*(f"{engine}, µs" for engine in engines), f"Best peer / {OURS}"]
    memory = ["Data and draws, MiB", "Peak, MiB", "Peak / data and draws"]
    headings = ["Model", "Rows", "Effects", *times, *memory]
    print(f"| {' | '.join(headings)} |\n| --- |{' ---: |' * (len(headings) - 1)}")
    cases = sorted(x for x in CASES if x.rows <= options.most_rows)
    with ExitStack() as stack:
        processes = {x: stack.enter_context(new_process(on_one_core=True)) for x in engines}
        for kind in options.models:
            print_rows([x for x in cases if x.kind == kind], processes)


if __name__ == "__main__":
    main()
