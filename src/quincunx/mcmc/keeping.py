"""What a run keeps of its trajectories after warm-up."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import COLUMNS, REJECTIONS_KEPT, STATISTICS, Block

Rows = NDArray[np.float64]  # Positions, each followed by the held variables.
Indices = NDArray[np.intp]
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

    def record_each(self, sites: Arrays, chains: Indices, draws: Indices, points: Rows) -> None:
        """Write each point as a draw of a chain, by one call for them all."""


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

    def keep_each(
        self, to_points: ToPoints, chains: Indices, rows: Indices, positions: Rows, statistics: Rows
    ) -> None:
        """Trajectories of any chains, each with its chain's number and its own."""
        self.trajectories[chains, rows] = statistics
        if self._thin > 1:
            is_draw = (rows + 1) % self._thin == 0
            chains, rows, positions = chains[is_draw], rows[is_draw], positions[is_draw]
        points, log_jacobians = to_points(positions)
        self.trajectories[chains, rows, COLUMNS["lp"]] -= log_jacobians
        self._recorder.record_each(self.sites, chains, rows // self._thin, points)

    def with_room(self, draws: int, begun: int, thin: int) -> "Kept":
        """A copy, since an earlier result may hold the old arrays."""
        kept = Kept(self._recorder, len(self.trajectories), max(draws, begun), thin)
        if begun:
            kept.fill(self.first_sites(begun))
            kept.trajectories[:, : begun * thin] = self.trajectories[:, : begun * thin]
            kept.rejected = list(map(list, self.rejected))
        return kept

    def snapshot(self, finished: int, begun: int) -> dict[str, NDArray[Any]]:
        """All but the sites of the draws that every chain has `finished`."""
        rejected = [(n, point) for n, points in enumerate(self.rejected) for point in list(points)]
        return {
            "trajectories": self.trajectories[:, : begun * self._thin],
            "rejected_chains": np.array([chain for chain, _ in rejected], int),
            "rejected_points": np.array([point for _, point in rejected]),
            **{f"ahead_{n}": x[:, finished:begun] for n, x in enumerate(self.sites.values())},
        }

    def restored(self, finished: Arrays, snapshot: Arrays, thin: int) -> "Kept":
        begun = snapshot["trajectories"].shape[1] // thin
        kept = Kept(self._recorder, len(self.trajectories), begun, thin)
        kept.trajectories[:] = snapshot["trajectories"]
        kept.fill(finished)
        ahead = {name: snapshot[f"ahead_{n}"] for n, name in enumerate(kept.sites)}
        kept.fill(ahead, first=begun - snapshot["ahead_0"].shape[1])
        for chain, point in zip(snapshot["rejected_chains"], snapshot["rejected_points"]):
            kept.rejected[chain].append(point)
        return kept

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
