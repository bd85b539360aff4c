"""Builds and runs the Ceres program beside this file."""

import hashlib
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.least_squares.problems import Problem

# Ceres is timed with each of these, and the fastest counts.
LINEAR_SOLVERS = {
    "planar": ["SPARSE_NORMAL_CHOLESKY/SUITE_SPARSE", "SPARSE_NORMAL_CHOLESKY/EIGEN_SPARSE"],
    "spatial": ["SPARSE_NORMAL_CHOLESKY/SUITE_SPARSE"],
    "bundle": ["DENSE_SCHUR/LAPACK", "SPARSE_SCHUR/SUITE_SPARSE", "ITERATIVE_SCHUR"],
    "curve": ["DENSE_NORMAL_CHOLESKY", "DENSE_QR"],
}


def program() -> Path:
    """Eigen's alignment must be the library's, so no flag asks for wider vectors."""
    source = Path(__file__).with_suffix(".cc")
    command = ["g++", "-std=c++17", "-O3", "-DNDEBUG", "-I/usr/include/eigen3", str(source)]
    command += ["-lceres", "-lglog", "-lopenblas"]
    digest = hashlib.sha256(source.read_bytes() + repr(command).encode()).hexdigest()
    path = platformdirs.user_cache_path("quincunx-benchmarks", ensure_exists=True) / digest[:16]
    if not path.exists():
        subprocess.run([*command, "-o", path], check=True)
    return path


def solve(problem: Problem, seconds: float) -> dict:
    """With its best linear solver. It times `ceres::Solve`, once the problem is built."""
    records = np.hstack([x.reshape(len(x), -1) for x in problem.fields.values()])
    with tempfile.NamedTemporaryFile() as file:
        for table in map(np.atleast_2d, (*problem.start.values(), records)):
            np.append(table.shape, table).tofile(file)
        file.flush()
        results = []
        for solver in LINEAR_SOLVERS[problem.kind]:
            command = [program(), problem.kind, file.name, solver, str(seconds)]
            results.append(json.loads(subprocess.check_output(command)) | {"solver": solver})
    return min(results, key=lambda result: (not result["converged"], result["seconds"]))
