"""Time NumPyro's and PyMC's models through Quincunx and through their own samplers.

Usage: python -m benchmarks.importers PATH/TO/posteriordb [POSTERIOR ...]
"""

import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.posteriors import GROUPS
from benchmarks.processes import fit_in_new_process
from benchmarks.report import cell
from benchmarks.scores import load_reference, mismatch, score

ENGINES = ("numpyro", "from_numpyro", "pymc", "from_pymc")  # Each library, then its importer.
TIME_LIMIT = 30  # Seconds for one engine on one posterior, compiling included.


def main(folder: Path, posteriors: list[str]) -> int:
    _print_row("Posterior", *ENGINES[:2], "Ratio", *ENGINES[2:], "Ratio")
    _print_row("---", *["---:"] * 6)
    ratios, problems = ([], []), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in posteriors:
            rates = [_rate(x, name, folder, Path(scratch), problems) for x in ENGINES]
            cells = []
            for theirs, ours, found in zip(rates[::2], rates[1::2], ratios):
                found += [ours / theirs] if ours and theirs else []
                cells += map(cell, (theirs, ours, ours and theirs and ours / theirs))
            _print_row(name, *cells)
    numpyro, pymc = (cell(geometric_mean(found) if found else None) for found in ratios)
    _print_row("Geometric mean", "", "", numpyro, "", "", pymc)
    print(f"\nSmallest bulk ESS per second. A dash took over {TIME_LIMIT} s.", *problems, sep="\n")
    return 1 if problems else 0


def _rate(engine: str, name: str, folder: Path, scratch: Path, problems: list[str]) -> float | None:
    fits = fit_in_new_process(engine, name, ("diagonal",), folder, scratch, TIME_LIMIT).fits
    if not fits.get("diagonal"):
        if engine.startswith("from_"):
            problems.append(f"{engine} on {name}: out of time.")
        return None
    found, reference = score(name, fits["diagonal"]), load_reference(name, folder)
    if reference and (problem := mismatch(found.moments, reference)):
        problems.append(f"{engine} on {name}: {problem}")
    return found.ess_per_second


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or list(GROUPS["core"])))
