"""ADVI as a method of `approximate`: its options, its draws, and what it has to confess."""

import math
import numbers
from collections.abc import Iterator

import numpy as np

from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import require_integer
from quincunx.variational.advi.stages import Stages
from quincunx.variational.importance import draws_to_judge
from quincunx.variational.proposal import Proposal, Task, normal_log_density

MOST_FULL_RANK = 1000  # Dimensions. A step takes time in proportion to their cube.

_NOTABLE_LOSS = 0.01  # The share of the pairs of draws with no density or gradient.


def advi(
    task: Task, *, full_rank: bool = False, tolerance: float = 0.01, max_gradients: int = 10**6
) -> Proposal:
    """Draws from the Gaussian that is nearest to the density in Kullback-Leibler divergence."""
    dim = task.target.dim
    _check_options(dim, full_rank, tolerance, max_gradients)
    stages = Stages(task, float(tolerance), int(max_gradients))
    try:
        interrupted, has_converged = False, stages.run(full_rank)
    except KeyboardInterrupt:
        interrupted, has_converged = True, False
    notes = [] if has_converged or interrupted else [" ".join(_why_unconverged(stages, task))]
    if stages.patched > _NOTABLE_LOSS:
        notes.append(
            f"The log density or its gradient is not finite at {stages.patched:.0%} of ADVI's "
            "pairs of draws, which it could not use. Give each parameter a distribution whose "
            "support is where the model is defined."
        )

    gaussian, noise = stages.gaussian, task.generator.standard_normal((draws_to_judge(task), dim))
    return Proposal(
        gaussian.mean + gaussian.offsets(noise),
        normal_log_density(noise, gaussian.log_volume),
        stages.densities.spent,
        notes,
        interrupted=interrupted,
    )


def _check_options(dim: int, full_rank: object, tolerance: object, max_gradients: object) -> None:
    if not isinstance(full_rank, bool | np.bool_):
        raise QuincunxError(f"full_rank must be True or False, but it is {full_rank!r}.")
    if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < 1):
        raise QuincunxError(
            f"tolerance must be a number above 0 and below 1, but it is {tolerance!r}. It is the "
            "error allowed in the approximation's means, in standard deviations."
        )
    require_integer("max_gradients", max_gradients, 1)
    if full_rank and dim > MOST_FULL_RANK:
        raise QuincunxError(
            f"Full-rank ADVI is limited to {MOST_FULL_RANK:,} dimensions, but the model has "
            f"{dim:,}. Leave out full_rank, or use method='pathfinder', which captures the main "
            "correlations."
        )


def _why_unconverged(stages: Stages, task: Task) -> Iterator[str]:
    yield f"ADVI did not converge in {stages.densities.spent:,} gradients."
    if stages.errors is None or not math.isfinite(stages.excess):
        yield "The ELBO was still rising, so the draws may be far from the posterior."
    else:
        row, coordinate = np.unravel_index(stages.errors.argmax(), stages.errors.shape)
        name, error = task.name_of(int(coordinate)), stages.errors.max()
        yield (
            f"The logarithm of the scale of {name} is uncertain by {error:.2g}."
            if row
            else f"The mean of {name} is uncertain by {error:.2g} standard deviations."
        )
    yield "Check that the posterior is proper, raise max_gradients or tolerance, or use mcmc."
