"""Running ADVI for the Gaussian itself, which draws would only blur."""

from functools import partial

import numpy as np

from quincunx.api.targets import Starter, minibatches_of, target_of
from quincunx.variational.advi.stages import Stages
from quincunx.variational.proposal import Task
from tests.monte_carlo import MOST_ERRORS

TOLERANCE = 0.01


def converged(density, *, full_rank=False, seed=0):
    compiled, generator = density.compiled("auto"), np.random.default_rng(seed)
    task = Task(
        target_of(compiled),
        0,
        generator,
        Starter(density, compiled, generator, None),
        str,
        lambda done, total: None,
        partial(minibatches_of, compiled),
    )
    stages = Stages(task, TOLERANCE, 10**6)
    assert stages.run(full_rank)
    return stages


def assert_optimum(gaussian, mean, deviations):
    errors = [(gaussian.mean - mean) / deviations, np.log(gaussian.deviations / deviations)]
    np.testing.assert_array_less(np.abs(errors), MOST_ERRORS * TOLERANCE)
