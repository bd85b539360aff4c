"""SciPy's `least_squares`, with compiled residuals and the Jacobian's sparsity pattern."""

import time

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import optimize, sparse

from benchmarks.least_squares.problems import Problem
from benchmarks.least_squares.residuals import RECORDS

_INDEXED = {"i": "poses", "j": "poses", "camera": "cameras", "point": "points"}


@jax.enable_x64(True)
def solve(problem: Problem, time_limit: float) -> dict:
    """If the time runs out, the cost is the least so far."""
    start, unravel = ravel_pytree(problem.start)
    start = np.asarray(start)
    held = problem.start["poses"].shape[1] if "poses" in problem.start else 0

    @jax.jit
    def residuals(free, fields):
        params = unravel(jax.numpy.concatenate([start[:held], free]))
        if problem.kind == "spatial":  # SciPy has no manifolds.
            length = jax.numpy.linalg.norm(params["poses"][:, 3:], axis=1, keepdims=True)
            params["poses"] = params["poses"].at[:, 3:].divide(length)
        return jax.vmap(lambda own: RECORDS[problem.kind](**own).residual(params))(fields)

    fields, costs = jax.device_put(problem.fields), []
    rows = residuals(start[held:], fields).size
    options = {"method": "lm"}
    if problem.kind != "curve":
        columns = unravel(np.arange(len(start), dtype=float))
        options = {"jac_sparsity": _sparsity(problem, columns, rows)[:, held:], "x_scale": "jac"}

    def evaluate(free):
        values = np.array(residuals(free, fields)).ravel()
        costs.append(values @ values / 2)
        if time.process_time() - began > time_limit:
            raise TimeoutError
        return values

    began = time.process_time()
    try:
        converged = optimize.least_squares(evaluate, start[held:], ftol=1e-6, **options).success
    except TimeoutError:
        converged = False
    return {"seconds": time.process_time() - began, "cost": min(costs), "converged": converged}


def _sparsity(problem: Problem, columns: dict, rows: int) -> sparse.csr_array:
    indices = [(_INDEXED[name], at) for name, at in problem.fields.items() if name in _INDEXED]
    read = np.hstack([np.asarray(columns[table], int)[at] for table, at in indices])
    read = np.repeat(read, rows // len(read), axis=0)
    shape = (rows, sum(table.size for table in columns.values()))
    starts = np.arange(rows + 1) * read.shape[1]
    return sparse.csr_array((np.ones(read.size), read.ravel(), starts), shape=shape)
