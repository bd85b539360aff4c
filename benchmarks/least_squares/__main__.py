"""Times `qx.least_squares` beside Ceres and SciPy: `python -m benchmarks.least_squares FOLDER`.

FOLDER holds pose graphs as g2o files. It needs g++, and Debian's libceres-dev and libopenblas-dev.
docs/sparse-solvers.md says what is measured. The exit status is 1 if a cost is above Ceres's.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.least_squares import ceres
from benchmarks.processes import run_module

PROBLEMS = ["intel", "city10000", "parking-garage", "sphere2500", "bundle-50-20000"]
PROBLEMS += ["curve-100", "curve-1000000"]
COST_TOLERANCE = 1e-5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--problems",
        nargs="+",
        default=PROBLEMS,
        help="stems of g2o files, bundle-CAMERAS-POINTS or curve-POINTS",
    )
    parser.add_argument("--scipy-seconds", type=float, default=8, help="0 leaves SciPy out")
    options = parser.parse_args()

    ceres.program()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Workers inherit the one core.
    results = {
        name: measure(name, options.folder, options.scipy_seconds) for name in options.problems
    }
    print_tables(results)
    missed = [name for name, result in results.items() if not reaches_ceres(result)]
    if missed:
        print(f"\nNot converged, or above Ceres's cost: {', '.join(missed)}.")
    return int(bool(missed))


def measure(name: str, folder: Path, scipy_seconds: float) -> dict:
    print(name, file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "results.json")
        arguments = (folder.resolve(), name, output, str(scipy_seconds))
        run_module("benchmarks.least_squares.worker", Path(scratch), *arguments)
        return json.loads(output.read_text())


def reaches_ceres(result: dict) -> bool:
    ours = result["quincunx"]
    return ours["converged"] and ours["cost"] <= result["ceres"]["cost"] * (1 + COST_TOLERANCE)


def print_tables(results: dict[str, dict]) -> None:
    times, costs, ratios = [], [], []
    for name, result in results.items():
        ours, theirs, scipy = result["quincunx"], result["ceres"], result["scipy"]
        ratios.append(theirs["seconds"] / ours["seconds"])
        scipy_time = scipy_cost = "-"
        if scipy:
            scipy_time = ("" if scipy["converged"] else "stopped at ") + duration(scipy["seconds"])
            scipy_cost = f"{scipy['cost']:.8g}"
        solves = [duration(ours["seconds"]), duration(theirs["seconds"]), f"{ratios[-1]:.1f}x"]
        times.append([name, *solves, scipy_time, duration(ours["again"]), duration(ours["first"])])
        reached = [f"{each['cost']:.8g} ({each['iterations']})" for each in (ours, theirs)]
        costs.append([name, *reached, scipy_cost, theirs["solver"]])

    whole_calls = ["Whole call, code cached", "Whole call, compiling"]
    print_table(["Problem", "Quincunx", "Ceres", "Speed-up", "SciPy", *whole_calls], times)
    print_table(["Cost (iterations)", "Quincunx", "Ceres", "SciPy", "Ceres's solver"], costs)
    print(
        f"Speed-up: {geometric_mean(ratios):.2f}x in geometric mean, {min(ratios):.2f}x at least."
    )
    print(f"Processor time on one core. Ceres's OpenBLAS ran its {theirs['blas']} kernels.")


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(row), "|")
    print()


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3)
    return f"{seconds * scale:.3g} {unit}"


if __name__ == "__main__":
    sys.exit(main())
