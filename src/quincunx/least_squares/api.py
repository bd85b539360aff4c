"""The public names."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.compiler.jit import Backend
from quincunx.least_squares import losses, manifolds, rotations
from quincunx.least_squares.gathering import gather
from quincunx.least_squares.linear import Method
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.problem import LeastSquares
from quincunx.least_squares.reads import Reading
from quincunx.least_squares.solution import RankWarning, Solution
from quincunx.tracebacks import entry_point

__all__ = [
    "LeastSquares",
    "RankWarning",
    "Solution",
    "least_squares",
    "losses",
    "manifolds",
    "residuals",
    "rotations",
]


@entry_point
def least_squares(
    residuals: Any,
    start: Any,
    *,
    loss: Any = None,
    bounds: Any = None,
    constant: Any = None,
    manifolds: Any = None,
    solver: Method = "auto",
    tolerance: float | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
    backend: Backend = "auto",
) -> Solution:
    """Minimise half the sum of squared residuals, over parameters in the form of `start`.

    `residuals` is a function of the parameters, a record with a method `residual(params)` whose
    fields stack many records, or a list that mixes those with single records.

    `loss` is one of `qx.losses`, or a dictionary from record classes to those. `bounds`,
    `constant` and `manifolds` are dictionaries that pick parts of the parameters, as in
    `bounds={"rate": (0, None)}`, `constant={"poses": 0}` or `manifolds={"q": Quaternion()}`.

    It stops once a step can lower the cost by no more than `tolerance` times itself. If it stops
    for another reason it warns, and the result has not `converged`.
    """
    problem = LeastSquares(
        residuals,
        start,
        loss=loss,
        bounds=bounds,
        constant=constant,
        manifolds=manifolds,
        solver=solver,
        tolerance=tolerance,
        max_iterations=max_iterations,
        progress=progress,
        backend=backend,
    )
    return problem.solve()


@entry_point
def residuals(residuals: Any, params: Any) -> Array:
    """What `least_squares` takes, evaluated as one vector, in the order given and with no loss.

    In a model, `qx.sample("y", dist.Normal(qx.residuals(records, params), sigma), obs=0.0)` makes
    them a likelihood.
    """
    parameters = Parameters(params)
    x = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(params)]).astype(float)
    parts, places = [], []
    for group in gather(residuals, parameters):
        Reading(group, parameters).check_indices()
        parts.append(rows := group.residuals(parameters, x))
        places.append(np.repeat(group.places, rows.shape[1]))
    vector, order = jnp.concatenate([part.ravel() for part in parts]), np.concatenate(places)
    return vector if (np.diff(order) >= 0).all() else vector[np.argsort(order, kind="stable")]
