"""What a run keeps of its trajectories after warm-up."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import COLUMNS, REJECTIONS_KEPT, STATISTICS, Block

Rows = NDArray[np.float64]  # Positions, each followed by the held variables.
Arrays = Mapping[str, NDArray[Any]]  # Each of shape (chain, draw, ...).
# Takes a block's rows to the model's coordinates, and gives the log Jacobians of that change.
ToPoints = Callable[[Any], tuple[Rows, Any]]

# How a draw's statistics cover all its trajectories. The others are those of the last.
_COMBINED: dict[str, Callable[..., Any]] = {
    "n_steps": np.sum,
    "acceptance_rate": np.mean,
    **dict.fromkeys(("diverging", "tree_depth", "reached_max_treedepth", "rejected"), np.max),
}


class Recorder(Protocol):
    """Knows what to store of a position."""

    def blank(self, chains: int, draws: int) -> Arrays: ...

    def record(self, sites: Arrays, chain: int, first: int, points: Rows) -> None:
        """Write a chain's draws from number `first` on."""


class Kept:
    """Room for so many `draws` of each chain. The end of every `thin` trajectories is one."""

    def __init__(self, recorder: Recorder, chains: int, draws: int, thin: int) -> None:
        self._recorder, self._thin = recorder, thin
        self.sites = recorder.blank(chains, draws)
        self.trajectories = np.zeros((chains, thin * draws, len(STATISTICS)))
        self.rejected: list[list[Rows]] = [[] for _ in range(chains)]  # The first few points.

    @staticmethod
    def bytes_per_draw(thin: int) -> int:
        """Of one chain's statistics."""
        return 8 * len(STATISTICS) * (thin + 1)

    def keep(self, to_points: ToPoints, block: Block, chain: int, rows: slice) -> None:
        count, statistics = int(block.count), self.trajectories[chain, rows]
        statistics[:] = block.statistics[:count]
        draws = slice((-1 - rows.start) % self._thin, count, self._thin)
        if draws.start < count:
            points, log_jacobians = to_points(block.positions[draws])
            statistics[draws, COLUMNS["lp"]] -= log_jacobians
            self._recorder.record(self.sites, chain, rows.start // self._thin, points)
        if wanted := min(int(block.rejections), REJECTIONS_KEPT - len(self.rejected[chain])):
            self.rejected[chain].extend(to_points(block.rejected_positions[:wanted])[0])

    def copy_from(self, other: "Kept", draws: int) -> None:
        self.fill(other.first_sites(draws))
        self.trajectories[:, : draws * self._thin] = other.trajectories[:, : draws * self._thin]
        self.rejected = list(map(list, other.rejected))

    def fill(self, sites: Arrays, first: int = 0) -> None:
        for name, values in sites.items():
            self.sites[name][:, first : first + values.shape[1]] = values

    def first_sites(self, draws: int) -> dict[str, NDArray[Any]]:
        return {name: values[:, :draws] for name, values in self.sites.items()}

    def first_statistics(self, draws: int) -> dict[str, NDArray[Any]]:
        shape = len(self.trajectories), draws, self._thin, len(STATISTICS)
        by_draw = self.trajectories[:, : draws * self._thin].reshape(shape)

        def column(name: str) -> Any:
            values = by_draw[..., COLUMNS[name]]
            is_combined = self._thin > 1 and name in _COMBINED
            return _COMBINED[name](values, -1) if is_combined else values[..., -1]

        return {name: column(name).astype(kind) for name, kind in STATISTICS.items()}
