"""Variables that a trajectory holds still, and that jump between trajectories instead."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.records import record

# From a position, the held vector, a random stream and the number of the warm-up draw (from 1, and
# -1 after warm-up), to a new position and held vector. It must leave the target invariant.
Jump = Callable[[Array, Array, Array, Array], tuple[Array, Array]]


class HeldStart(NamedTuple):
    vector: NDArray[np.float64]  # The variables, then whatever else the jump must remember.
    variables: int
    cost: int  # Of a jump, roughly, in gradients.


@record
class Held:
    vector: Array
    cost: Array
    # Warm-up expects the log density to fluctuate as the moving dimensions alone would make it.
    damping: Array


def new_held(start: HeldStart, dim: int, size: int) -> Held:
    vector: Any = np.pad(start.vector, (0, size - len(start.vector)))
    scalar: Any = np.array
    damping = np.sqrt((dim + 10) / (dim + 10 + start.variables))
    return Held(vector, scalar(start.cost, np.int64), scalar(damping))
