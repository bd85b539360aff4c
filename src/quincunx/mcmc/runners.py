"""What a run offers, whether its chains are on threads or vectorised."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quincunx.mcmc.keeping import Arrays, Kept
from quincunx.mcmc.settings import Options

Report = Callable[[], object]
# The number of draws that every chain has finished, and all of a run but for those draws' sites.
Snapshot = tuple[int, dict[str, NDArray[Any]]]

_FASTEST_BUDGET_GROWTH = 1000


@dataclass
class Lengths:
    """The trajectories that each chain spends on warm-up, and then on each draw."""

    warmup: int
    thin: int

    def length(self, draws: int) -> int:
        """The trajectories of each chain."""
        return self.warmup + self.thin * draws

    def draws_made(self, iterations: ArrayLike) -> tuple[int, int]:
        """How many every chain has finished, and how many the chain furthest on has begun."""
        made = np.maximum(np.subtract(iterations, self.warmup), 0)
        return int(made.min()) // self.thin, -(-int(made.max()) // self.thin)


class Runner(Protocol):
    """Works in short bursts. It can go on after any, or after Ctrl-C, with the same draws."""

    options: Options
    kept: Kept

    @property
    def schedule(self) -> Lengths: ...

    @property
    def gradient_evaluations(self) -> int: ...

    @property
    def trajectories(self) -> int:
        """Of all chains so far, with warm-up."""

    @property
    def draws_finished(self) -> int:
        """By every chain."""

    def advance_to(self, draws: int, report: Report) -> None:
        """Go on until every chain has so many draws. The calling thread often calls `report`."""

    def fork(self) -> Self:
        """A run that can go on after warm-up, and leave this one as it is."""

    def may_snapshot(self, is_due: bool) -> bool:
        """Whether to take a snapshot now, given what the caller's timer says."""

    def snapshot(self) -> Snapshot:
        """As plain arrays, from which an equal run in another process can go on."""

    def restore(self, finished: Arrays, arrays: Arrays) -> None:
        """Bring a new run to where a snapshot was taken. It had `finished` these sites."""


def paced(work: int, seconds: float, wanted_seconds: float) -> int:
    """The budget for a burst, if the last did so much work in so many seconds."""
    return max(int(work * min(wanted_seconds / max(seconds, 1e-9), _FASTEST_BUDGET_GROWTH)), 1)
