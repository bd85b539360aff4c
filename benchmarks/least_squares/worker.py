"""Measures one problem, in a new process: `worker FOLDER NAME OUTPUT SCIPY_SECONDS`."""

import json
import sys
import time
from pathlib import Path

import quincunx as qx
from benchmarks.least_squares import ceres, problems, with_scipy
from benchmarks.least_squares.residuals import OPTIONS, RECORDS

SECONDS = 1.5  # Each solver repeats a problem for this long, and its quickest solve counts.


def solve(problem: problems.Problem) -> dict:
    arguments = (RECORDS[problem.kind](**problem.fields), problem.start)
    options = OPTIONS[problem.kind] | {"progress": False}
    first, solution = _timed(lambda: qx.least_squares(*arguments, **options))
    again, _ = _timed(lambda: qx.least_squares(*arguments, **options))

    prepared, times = qx.LeastSquares(*arguments, **options), []
    deadline = time.process_time() + SECONDS
    while time.process_time() < deadline:
        if not solution.solver.startswith("dense"):
            # Ceres analyses the sparsity in every solve, and we only in a problem's first.
            prepared = qx.LeastSquares(*arguments, **options)
        times.append(_timed(prepared.solve)[0])
    result = {name: getattr(solution, name) for name in ("cost", "iterations", "converged")}
    return result | {"seconds": min(times), "first": first, "again": again}


def _timed(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


if __name__ == "__main__":
    folder, name, output, limit = sys.argv[1:]
    problem = problems.load(name, Path(folder))
    results = {"quincunx": solve(problem), "ceres": ceres.solve(problem, SECONDS)}
    results["scipy"] = with_scipy.solve(problem, float(limit)) if float(limit) else None
    Path(output).write_text(json.dumps(results, default=float))
