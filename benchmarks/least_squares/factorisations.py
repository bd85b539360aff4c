"""Times one sparse factorisation and solve in the libraries that could replace ours.

    pip install qdldl feral-solver cvxopt
    OMP_NUM_THREADS=1 RAYON_NUM_THREADS=1 python -m benchmarks.least_squares.factorisations FOLDER

The matrices are normal equations with the pose graphs' structure and random values. Each library
has analysed its matrix beforehand, and a figure is the least processor time of five.
"""

import sys
import time
import timeit
from pathlib import Path

import cvxopt.cholmod
import feral
import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks.least_squares import ceres, problems
from benchmarks.least_squares.__main__ import duration, print_table
from quincunx.least_squares.linear import Pattern, Structure, analyse

GRAPHS = ["intel", "city10000", "parking-garage", "sphere2500", "torus3D"]


def with_superlu(matrix, right):
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    order = np.argsort(splu(matrix, "MMD_AT_PLUS_A", **options).perm_c)
    ordered = matrix[order][:, order].tocsc()
    return lambda: splu(ordered, "NATURAL", **options).solve(right)


def with_qdldl(matrix, right):
    upper = sparse.triu(matrix, format="csc")
    solver = qdldl.Solver(upper, upper=True)
    return lambda: (solver.update(upper, upper=True), solver.solve(right))


def with_feral(matrix, right):
    lower, solver = sparse.tril(matrix, format="csc"), feral.Solver()
    lower = feral.CscMatrix(
        len(right), lower.indptr.astype(int), lower.indices.astype(int), lower.data
    )
    return lambda: (solver.factor(lower), solver.solve(right))


def with_cholmod(matrix, right):
    lower = sparse.tril(matrix, format="coo")
    lower = cvxopt.spmatrix(lower.data, lower.row.tolist(), lower.col.tolist())
    factor, cholmod = cvxopt.cholmod.symbolic(lower), cvxopt.cholmod
    return lambda: (cholmod.numeric(lower, factor), cholmod.solve(factor, cvxopt.matrix(right)))


LIBRARIES = {
    "SuperLU": with_superlu,
    "qdldl": with_qdldl,
    "feral": with_feral,
    "CHOLMOD": with_cholmod,
}


def measure(problem: problems.Problem) -> list[float]:
    edges = np.column_stack([problem.fields["i"], problem.fields["j"]])
    size = problem.fields["weights"].shape[1]
    pattern = Pattern(edges, (size, size), size)
    structure = Structure(np.full(edges.max() + 1, size), [pattern])
    stacked, ones = (
        np.random.default_rng(0).normal(size=structure.shapes[0]),
        np.ones(structure.dim),
    )
    solver = analyse(structure)
    solver.linearise([stacked], [stacked[:, :, 0]])

    columns = np.repeat(structure.columns(pattern), size, axis=0).ravel()
    jacobian = sparse.csr_array((stacked.ravel(), (np.arange(len(columns)) // (2 * size), columns)))
    matrix = (jacobian.T @ jacobian + sparse.diags_array(ones)).tocsc()
    solves = [prepare(matrix, ones) for prepare in LIBRARIES.values()]
    solves.append(lambda: solver.step(ones))  # After the first, it assembles the matrix too.
    for solve in solves:
        solve()
    times = [min(timeit.repeat(solve, timer=time.process_time, number=1)) for solve in solves]
    whole = ceres.solve(problem, seconds=1)
    return [*times, whole["seconds"] / whole["iterations"]]


if __name__ == "__main__":
    rows = [[x, *map(duration, measure(problems.load(x, Path(sys.argv[1]))))] for x in GRAPHS]
    print_table(["Graph", *LIBRARIES, "Ours, with assembly", "A whole iteration of Ceres"], rows)
