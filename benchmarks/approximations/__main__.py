"""Modes and approximations beside CmdStan's and NumPyro's. Run it in the peers' environment.

    python -m benchmarks.approximations PATH/TO/posteriordb [--cases ...] [--methods ...]

Every engine returns 1,000 draws and computes importance weights. NumPyro weighs as few draws as
Quincunx ever would. Compiling is not timed, and Stan's programs are kept in build/stan. Figures
are medians over three seeds, or one if a fit is long. Quincunx is timed on a `LogDensity`, and
again "with tracing", from the model and its data. CmdStan runs on one core, and its time includes
its process and its files. NumPyro has no Pathfinder, and gets the better of BFGS and L-BFGS-B.

A mode's error is its log density's shortfall from the best engine's. An approximation's is the
larger of two root mean squares over the parameters: of the means' errors, in standard deviations,
and of those of the standard deviations' logarithms. Laplace and Pathfinder are scored against NUTS,
and ADVI against its family's optimum, as Quincunx finds it with another seed and more draws.

Engines have their defaults, but for ADVI. There each works three times as hard until its error is
at most 0.06, and only that last run is timed: Quincunx by its tolerance ("with tracing" keeps the
default), and the peers by their steps. NumPyro gets the better of two step sizes.
"""

import signal
import sys
import tempfile
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from contextlib import ExitStack, closing
from time import perf_counter

import numpy as np

from benchmarks.approximations.problems import CASES, METHODS, Problem
from benchmarks.approximations.timing import ACCURATE, Timing, Worker, moments
from benchmarks.engines import cores_in_use

ENGINES = {
    "Quincunx": ("in_quincunx", "ladders"),
    "With tracing": ("in_quincunx", "ladders_with_tracing"),
    "CmdStan": ("in_cmdstan", "ladders"),
    "NumPyro": ("in_numpyro", "ladders"),
}
PEERS = ("CmdStan", "NumPyro")
SLIGHT_ERROR = 0.05
LEAST_PATIENCE, PATIENCE = 0.5, 2.0  # No run follows one of more seconds, and times ours, than so.

LEGEND = """
An asterisk marks a peer that is less accurate: its error is over 0.06 for ADVI, or else over twice
ours plus 0.05. The ratio is the time of the fastest peer without one over ours. After ">" it is
that of the fastest with one. "Stopped" means that compiling and all runs took over {:.0f} s,
and a ratio with a question mark lacks that peer."""


class Table:
    def __init__(self, workers, options):
        self._workers, self._folder, self._limit = workers, options.folder, options.time_limit
        self.engines = [x for x in ENGINES if x not in PEERS or x in options.peers]

    def cells(self, problem):
        settings, remarks = self._measure(problem)
        ours = settings["Quincunx"][0]
        bar = 2 * ours.error + SLIGHT_ERROR
        if problem.method == "advi":
            bar = max(ours.error, ACCURATE)
        best = {
            engine: min(own, key=lambda x: (max(x.error, bar), x.seconds))
            for engine, own in settings.items()
        }
        for engine in self.engines:
            if (timing := best.get(engine)) is None:
                yield remarks.get(engine, "-")
                continue
            error = format(timing.error, ".0e" if problem.method == "optimize" else ".2f")
            mark = "\\*" if engine in PEERS and timing.error > bar else ""
            yield f"{1e3 * timing.seconds:,.1f} ({error if timing.error else 0}){mark}"
        peers = [(best[x].error > bar, best[x].seconds) for x in PEERS if x in best]
        is_worse, seconds = min(peers, default=(False, None))
        doubt = "?" if any(x in remarks for x in PEERS) else ""
        yield f"{'> ' if is_worse else ''}{seconds / ours.seconds:.1f}{doubt}" if peers else "-"

    def _measure(self, problem):
        """Each engine's timings by setting, and why any engine has none."""
        reference, patience, found, remarks = None, np.inf, {}, {}
        if problem.method != "optimize":
            reference = moments(self._ask_quincunx("reference_draws", problem, self._folder))
        for engine in self.engines:
            arguments = ENGINES[engine], problem, self._folder, reference, patience
            worker = self._workers[ENGINES[engine][0]]
            try:
                found[engine] = worker.call(self._limit, "timing", "measure", *arguments)
            except Exception as error:
                if engine == "Quincunx":
                    raise
                print(f"{engine}: {error!r}", file=sys.stderr)
                remarks[engine] = "stopped" if isinstance(error, TimeoutError) else "failed"
            patience = max(LEAST_PATIENCE, PATIENCE * found["Quincunx"][0][0].seconds)
        scored = self._scored_by_height(problem, found) if reference is None else found
        return {x: [timing for timing, _ in own] for x, own in scored.items() if own}, remarks

    def _scored_by_height(self, problem, found):
        def height(modes):
            own = [self._ask_quincunx("log_joint", problem.case, self._folder, x) for x in modes]
            return np.median(np.fmax(own or [-np.inf], -np.inf))

        heights = {x: [(t.seconds, height(modes)) for t, modes in own] for x, own in found.items()}
        top = max(value for own in heights.values() for _, value in own)
        return {x: [(Timing(t, top - value), ()) for t, value in own] for x, own in heights.items()}

    def _ask_quincunx(self, function, *arguments):
        return self._workers["in_quincunx"].call(None, "in_quincunx", function, *arguments)


def _options():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a clone of posteriordb")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--time-limit", type=float, default=45, help="seconds for one cell")
    parser.add_argument("--minutes", type=float, default=6, help="after which no row is begun")
    return parser.parse_args()


def main():
    options, began = _options(), perf_counter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are stopped.
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        workers = {x: stack.enter_context(closing(Worker(scratch))) for x, _ in ENGINES.values()}
        if "CmdStan" in options.peers:
            for model in {CASES[name].model for name in options.cases}:
                workers["in_cmdstan"].call(None, "in_cmdstan", "program_of", model)
        table = Table(workers, options)
        print(f"Milliseconds on {cores_in_use()} cores, with the error in brackets.\n")
        print(f"| Case | Method | {' | '.join(table.engines)} | Ratio |")
        print(f"| --- | --- |{' ---: |' * (len(table.engines) + 1)}")
        for name in options.cases:
            for method in (x for x in options.methods if x in CASES[name].methods):
                if perf_counter() - began > 60 * options.minutes:
                    print(f"No time was left for {method} on {name}.", file=sys.stderr)
                    continue
                try:
                    cells = " | ".join(table.cells(Problem(CASES[name], method)))
                except Exception as error:
                    cells = f"failed |{' |' * (len(table.engines) - 1)}"
                    print(f"Quincunx: {error!r}", file=sys.stderr)
                print(f"| {name} | {method} | {cells} |", flush=True)
    print(LEGEND.format(options.time_limit))


if __name__ == "__main__":
    main()
