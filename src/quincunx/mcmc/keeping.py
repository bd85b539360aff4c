"""What a run keeps of its trajectories after warm-up."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import COLUMNS, REJECTIONS_KEPT, STATISTICS, Block
from quincunx.mcmc.settings import Options

Rows = NDArray[np.float64]
# Takes a chain's number, the index of a draw, and the positions of that draw and the next ones.
# Each position is followed by the held variables.
Collector = Callable[[int, int, Rows], None]

# How a draw's statistics cover all its trajectories. The others are those of the last.
_COMBINED: dict[str, Callable[..., Any]] = {
    "n_steps": np.sum,
    "acceptance_rate": np.mean,
    **dict.fromkeys(("diverging", "tree_depth", "reached_max_treedepth", "rejected"), np.max),
}


class Kept:
    """The end of every `thin` trajectories is a draw.

    `to_points` takes a block's rows to the model's points, and the log Jacobians of that change.
    """

    def __init__(
        self,
        options: Options,
        thin: int,
        to_points: Callable[[Any], tuple[Rows, Any]],
        collect: Collector,
    ) -> None:
        self.thin, self._to_points, self._collect = thin, to_points, collect
        self._statistics = np.empty((options.chains, thin * options.draws, len(STATISTICS)))
        self._rejected: list[list[Rows]] = [[] for _ in range(options.chains)]

    def keep(self, block: Block, chain: int, rows: slice) -> None:
        count, statistics = int(block.count), self._statistics[chain, rows]
        statistics[:] = block.statistics[:count]
        draws = slice((-1 - rows.start) % self.thin, count, self.thin)
        if draws.start < count:
            points, log_jacobians = self._to_points(block.positions[draws])
            statistics[draws, COLUMNS["lp"]] -= log_jacobians
            self._collect(chain, rows.start // self.thin, points)
        if wanted := min(int(block.rejections), REJECTIONS_KEPT - len(self._rejected[chain])):
            self._rejected[chain].extend(self._to_points(block.rejected_positions[:wanted])[0])

    @property
    def statistics(self) -> dict[str, NDArray[Any]]:
        by_draw = self._statistics.reshape(len(self._statistics), -1, self.thin, len(STATISTICS))

        def column(name: str) -> Any:
            values = by_draw[..., COLUMNS[name]]
            is_combined = self.thin > 1 and name in _COMBINED
            return _COMBINED[name](values, -1) if is_combined else values[..., -1]

        return {name: column(name).astype(kind) for name, kind in STATISTICS.items()}

    @property
    def rejected_points(self) -> list[Rows]:
        """The first few of each chain that had no density."""
        return [point for chain in self._rejected for point in chain]
