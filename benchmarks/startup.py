"""The wait for the compiler, beside NumPyro: `python -m benchmarks.startup POSTERIORDB_FOLDER`.

Run it on Linux in the peers' environment, with bytecode compiled, and nothing else meanwhile.
NumPyro runs through `MCMC.run` without a progress bar, and again with that whole call compiled.
Ratios are to the quicker of the two. An edit adds one parameter, and its fit has no warm-up.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from benchmarks.posteriors import CORE
from benchmarks.processes import run_module
from benchmarks.report import cell
from benchmarks.startup_worker import OURS, PLAIN, REFITS, WHOLE

# The slower measurements take these by default, to keep the run within four minutes.
FEW = ("eight_schools", "irt_2pl")
REFITTED = ("radon",)
TOO_SLOW_FOR_NUMPYRO = {"diamonds"}  # Its draws take minutes, which would hide its start-up.

# The most that each of our times should be, as a share of NumPyro's.
TARGETS = {"Caches empty": 1.0, "Model new": 1 / 3, "Model cached": 1 / 4, "Edited": 1 / 5}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of posteriordb")
    parser.add_argument("--posteriors", nargs="+", choices=CORE, help="for every measurement")
    options = parser.parse_args()
    folder, chosen = options.folder.resolve(), options.posteriors
    few = chosen or FEW

    print("## Seconds from a new process to four chains of 1,000 draws\n")
    compare({name: first_fits(folder, name, name in few) for name in chosen or CORE})

    print("\n## Seconds from an edit in a running process to the first draw\n")
    edits = {engine: measure("edits", engine, folder, *few) for engine in (OURS, WHOLE, PLAIN)}
    edits = {"Edited": edits.pop(OURS)} | edits
    compare({name: {label: x[name] for label, x in edits.items()} for name in few})

    print(f"\n## {REFITS} fits of one draw to new data\n")
    rows = []
    for name in chosen or REFITTED:
        seconds, programs, growth = measure("refits", OURS, folder, name)
        rows.append([name, cell(1000 * seconds), str(programs), f"{growth:.1f}"])
    show(["Posterior", "Median ms", "Programs compiled", "Growth of peak memory, MiB"], rows)


def first_fits(folder, posterior, in_both_ways):
    def seconds(engine, scratch=None):
        start = time.time()
        return measure("first_fit", engine, folder, posterior, scratch=scratch) - start

    with tempfile.TemporaryDirectory() as scratch:
        times = {"Caches empty": seconds(OURS, scratch)}
        for path in Path(scratch).rglob("graph-*"):  # The sampler stays.
            path.unlink()
        times |= {label: seconds(OURS, scratch) for label in ("Model new", "Model cached")}
    peers = (WHOLE, PLAIN) if in_both_ways else (WHOLE,)
    return times | {x: seconds(x) for x in peers if posterior not in TOO_SLOW_FOR_NUMPYRO}


def measure(*arguments, scratch=None):
    """What a new process reports. Its caches are in `scratch`, or else start empty."""
    with tempfile.TemporaryDirectory() as own:
        output = Path(own, "result.json")
        run_module("benchmarks.startup_worker", Path(scratch or own), output, *arguments)
        return json.loads(output.read_text())


def compare(times):
    """By posterior, then by column."""
    labels = list(dict.fromkeys(label for row in times.values() for label in row))
    rows = [[name, *(cell(row.get(x)) for x in labels)] for name, row in times.items()]
    if compared := [row for row in times.values() if WHOLE in row]:
        best = geometric_mean(min(row[x] for x in (WHOLE, PLAIN) if x in row) for row in compared)
        ours = [x for x in labels if x in TARGETS]
        shares = {x: geometric_mean(row[x] for row in compared) / best for x in ours}
        for title, figures in (("Geometric mean / NumPyro's best", shares), ("Target", TARGETS)):
            rows.append([title, *(f"{figures[x]:.2f}" if x in ours else "" for x in labels)])
    show(["Posterior", *labels], rows)


def show(headings, rows):
    for row in (headings, ["---", *["---:"] * (len(headings) - 1)], *rows):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
