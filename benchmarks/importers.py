"""Time NumPyro's and PyMC's models through Quincunx and through their own samplers.

Usage: python -m benchmarks.importers PATH/TO/posteriordb [POSTERIOR ...]
"""

import importlib
import multiprocessing
import os
import sys
import time
import warnings
from contextlib import suppress
from multiprocessing.pool import Pool
from pathlib import Path
from statistics import geometric_mean

from benchmarks.engines import Fit
from benchmarks.plan import SEEDS
from benchmarks.posteriors import GROUPS, load
from benchmarks.processes import UNSET
from benchmarks.report import cell
from benchmarks.scores import load_reference, mismatch, score

# Each library's default sampler and its importer. `pm.sample` uses nutpie wherever it is installed.
PAIRS = {"numpyro": "from_numpyro", "nutpie": "from_pymc"}
ENGINES = [engine for pair in PAIRS.items() for engine in pair]

COMPILING_LIMIT = 60  # Seconds for all the engines at once, on one posterior.
SAMPLING_LIMIT = 25  # Seconds for one engine.
LONG_FIT = 0.7  # Seconds. After a fit that is longer, the other seeds are left out.

_sample = None  # In a worker, the sampler that it compiled last.


def main(folder: Path, posteriors: list[str]) -> int:
    for variable in UNSET:
        os.environ.pop(variable, None)
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["benchmarks.report"])  # Or each worker imports it.
    _print_row("Posterior", "NumPyro", "from_numpyro", "Ratio", "PyMC", "from_pymc", "Ratio")
    _print_row("---", *["---:"] * 6)
    ratios, problems, workers = {peer: [] for peer in PAIRS}, [], {}
    with suppress(KeyboardInterrupt):
        for name in posteriors:
            outcomes = _measure(name, folder, workers)
            rates = {x: _rate(x, name, outcomes[x], folder, problems) for x in ENGINES}
            cells = []
            for peer, importer in PAIRS.items():
                ratio = rates[peer] and rates[importer] and rates[importer] / rates[peer]
                ratios[peer] += [ratio] if ratio else []
                cells += [cell(rates[x]) if rates[x] else outcomes[x] for x in (peer, importer)]
                cells.append(cell(ratio))
            _print_row(name, *cells)
    for worker in workers.values():
        worker.terminate()
    numpyro, pymc = (cell(geometric_mean(x) if x else None) for x in ratios.values())
    _print_row("Geometric mean", "", "", numpyro, "", "", pymc)
    print(
        f"\nSmallest bulk ESS per second, once compiled. Out of time is over {SAMPLING_LIMIT} s of "
        f"sampling, and not compiled is over {COMPILING_LIMIT} s. The means leave those out.",
        *problems,
        sep="\n",
    )
    return 1 if problems else 0


def _measure(name: str, folder: Path, workers: dict[str, Pool]) -> dict[str, list[Fit] | str]:
    """Each engine's fits, or why it has none. They compile together, and then sample in turn.

    A worker serves the next posterior too, unless it has had to be stopped.
    """
    workers |= {engine: multiprocessing.Pool(1) for engine in ENGINES if engine not in workers}
    outcomes = {}

    def wait(engine, job, seconds, if_late):
        try:
            outcomes[engine] = job.get(seconds)
        except Exception as error:
            is_late = isinstance(error, multiprocessing.TimeoutError)
            outcomes[engine] = if_late if is_late else "failed"
            print(f"{engine} on {name}: {error!r}", file=sys.stderr)
            workers.pop(engine).terminate()

    deadline = time.monotonic() + COMPILING_LIMIT
    jobs = {x: worker.apply_async(_compile, (x, name, folder)) for x, worker in workers.items()}
    for engine, job in jobs.items():
        wait(engine, job, max(0, deadline - time.monotonic()), "not compiled")
    time.sleep(0.3)  # A BLAS that has just been loaded keeps every core busy for a moment.
    for engine, worker in list(workers.items()):
        wait(engine, worker.apply_async(_fit), SAMPLING_LIMIT, "out of time")
    return outcomes


def _compile(engine: str, name: str, folder: Path) -> None:
    global _sample
    adapter = importlib.import_module(f"benchmarks.engines.{engine}_engine")
    _sample = adapter.compile_model(name, load(name, folder))
    with warnings.catch_warnings(action="ignore"):  # A brief fit does not converge.
        _sample("diagonal", seed=0, brief=True)


def _fit() -> list[Fit]:
    fits = []
    for seed in SEEDS:
        fits.append(_sample("diagonal", seed))
        if fits[-1].seconds > LONG_FIT:
            break
    return fits


def _rate(
    engine: str, name: str, outcome: list[Fit] | str, folder: Path, problems: list[str]
) -> float | None:
    if isinstance(outcome, str):
        if engine not in PAIRS or outcome == "failed":
            problems.append(f"{engine} on {name}: {outcome}.")
        return None
    found, reference = score(name, outcome), load_reference(name, folder)
    if reference and (problem := mismatch(found.moments, reference)):
        problems.append(f"{engine} on {name}: {problem}")
    return found.ess_per_second


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or list(GROUPS["core"])))
