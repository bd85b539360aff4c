"""The normal distribution that has the density's mode, and its curvature there."""

import numpy as np

from quincunx.errors import ModelError
from quincunx.mcmc.settings import require_integer
from quincunx.optimize.ascent import DEFAULT_ITERATIONS, Verdict
from quincunx.optimize.curvature import curvatures_along, predicts_slopes
from quincunx.optimize.target import Vector
from quincunx.optimize.verdicts import explain, leading_names
from quincunx.variational.importance import draws_to_judge
from quincunx.variational.modes import find_mode
from quincunx.variational.proposal import Proposal, Task, normal_log_density

MOST_DIMENSIONS = 5000

_SHRINKAGE = 4.0  # Of the step, in a second measurement that must agree with the first.
_NO_HESSIAN = "There is no Laplace approximation without a mode whose Hessian is positive definite."
_ALTERNATIVE = "Or use method='advi' or mcmc, which need no mode."


def laplace(task: Task, *, max_iterations: int = DEFAULT_ITERATIONS) -> Proposal:
    require_integer("max_iterations", max_iterations, 1)
    target = task.target
    if target.dim > MOST_DIMENSIONS:
        raise ModelError(
            f"The Laplace approximation needs a dense Hessian, so it takes up to "
            f"{MOST_DIMENSIONS:,} parameters, but the model has {target.dim:,}. Use "
            "method='pathfinder' or method='advi', whose costs are linear in that number."
        )
    summit = find_mode(task, target, max_iterations, thorough=True)
    if summit.verdict is not Verdict.MODE or (axes := summit.axes) is None:
        raise ModelError(f"{_NO_HESSIAN} {explain(summit, task.name_of)} {_ALTERNATIVE}")

    notes, evaluations = [], summit.evaluations + 4
    weights = np.outer([1.0, 1 / _SHRINKAGE], task.generator.choice([-1.0, 1.0], target.dim))
    if not predicts_slopes(target, summit.position, axes, weights):
        notes, evaluations = _look_closer(task, summit.position, axes), evaluations + 4 * target.dim
    noise = task.generator.standard_normal((draws_to_judge(task), target.dim))
    log_densities = normal_log_density(noise, np.linalg.slogdet(axes).logabsdet)
    return Proposal(summit.position + noise @ axes, log_densities, evaluations, notes)


def _look_closer(task: Task, mode: Vector, axes: Vector) -> list[str]:
    """Over a shorter step, the curvature of a kink grows, and that of a flat peak vanishes."""
    far, near = (curvatures_along(task.target, mode, axes / x) * x**2 for x in (1.0, _SHRINKAGE))
    with np.errstate(all="ignore"):
        closer = near / far
    if not closer.min() > 0.5:
        names = leading_names(axes[np.argmin(closer)], task.name_of)
        raise ModelError(
            f"{_NO_HESSIAN} At the mode the log density has no curvature along {names}, which the "
            f"data may not determine. Give that a proper prior. {_ALTERNATIVE}"
        )
    if closer.max() <= 2.0:
        return []
    names = leading_names(axes[np.argmax(closer)], task.name_of)
    return [
        f"The log density has a kink at its mode along {names}, so its curvature there says "
        "nothing of its spread. Use method='advi' or mcmc."
    ]
