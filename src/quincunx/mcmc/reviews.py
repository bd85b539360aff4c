"""What is decided between stages of warm-up, when all chains have paused at the same draw."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.chain import COLUMNS, Block, Chain
from quincunx.mcmc.nuts import Point

Rows = NDArray[np.float64]

# How far below the best a mode's log mass must seem, and more by the root of the dimension.
_NEGLIGIBLE = 15.0
_UNCERTAINTY = 3.0
_UNSURE_DRAWS = 100  # After so many, metrics are surer, and that margin falls as far as half.
_AMONG_THE_BEST = 0.25  # Of that margin.
_STALLED = 0.1  # The most of its gap that a lost chain closes in half a window.
_FEWEST_DRAWS_COMPARED = 40

_UNSETTLED = 4.0  # Standard deviations of the log density between the highest and lowest levels.
_BATCH = 10  # Draws, for estimating autocorrelation.


class Frame(Protocol):
    """Coordinates for the chains to move in, out of a family that warm-up can choose from."""

    @property
    def value_and_grad(self) -> Any:
        """Compiled, for the sampler."""

    @property
    def evidence(self) -> Rows:
        """All that sets it apart in its family."""

    def given(self, evidence: Rows) -> Self:
        """The member of the family that has this evidence."""

    def to_model(self, rows: Rows) -> tuple[Rows, Rows]:
        """The model's own coordinates, and the logarithms of the Jacobian determinants."""

    def evaluate(self, rows: Rows) -> tuple[Rows, Rows]:
        """The log densities and their gradients."""

    def refitted(self, rows: Rows, gradients: Rows) -> tuple[Self, Rows]:
        """A frame that suits these draws, of shape (chain, draw, dim), and the draws in it."""

    def carried(self, rows: Rows, into: Self) -> Rows:
        """The same points in another frame."""


class Review:
    """Gathers each chain's draws in a `window` of warm-up, counted from 0, and acts on them."""

    def __init__(self, window: range, chains: int, dim: int) -> None:
        self.window, self._dim = window, dim
        self.positions = np.zeros((chains, len(window), dim))
        self.statistics = np.zeros((chains, len(window), len(COLUMNS)))
        doubt = min(max(_UNSURE_DRAWS / window.stop, 0.5), 1.0)
        self.margin = doubt * (_NEGLIGIBLE + _UNCERTAINTY * np.sqrt(dim))
        self.gradients = 0  # That it has spent.

    def keep(self, block: Block, chain: int, rows: slice) -> None:
        count = int(block.count)
        self.positions[chain, rows] = block.positions[:count, : self._dim]
        self.statistics[chain, rows] = block.statistics[:count]

    def keep_each(self, chains: Any, rows: Any, positions: Rows, statistics: Rows) -> None:
        self.positions[chains, rows], self.statistics[chains, rows] = positions, statistics

    def widen(self, scouts: int) -> None:
        """Make room for more chains."""
        more = [(0, scouts), (0, 0), (0, 0)]
        self.positions = np.pad(self.positions, more)
        self.statistics = np.pad(self.statistics, more)

    @property
    def mean_steps(self) -> float:
        return float(self.statistics[..., COLUMNS["n_steps"]].mean())

    @property
    def is_settled(self) -> bool:
        """Whether the log density is at one level, in every chain and throughout the window."""
        halves = self.halves()
        usual_spread = np.sort(halves[1].std(axis=-1))[(halves.shape[1] - 1) // 2]
        return bool(np.ptp(halves.mean(axis=-1)) <= _UNSETTLED * usual_spread)

    def correlation_time(self) -> float:
        """Of the slowest coordinate, by batch means. It is low for times as long as a batch."""
        chains, batches = len(self.positions), len(self.window) // _BATCH
        if batches < 2:
            return 1.0
        draws = self.positions[:, : batches * _BATCH]
        offsets = draws - draws.mean(axis=1, keepdims=True)
        sums = np.ones(_BATCH) @ offsets.reshape(chains, batches, _BATCH, self._dim)
        between, overall = (np.einsum("cni,cni->i", x, x) for x in (sums, offsets))
        moved = np.isfinite(overall) & (overall > 0.0)
        return float(np.max(between[moved] / overall[moved], initial=0.0)) * batches / (batches - 1)

    @property
    def has_gaps(self) -> bool:
        """Whether some chain is far enough below another that it could be lost."""
        is_long_enough = len(self.window) >= _FEWEST_DRAWS_COMPARED
        return is_long_enough and bool(np.ptp(self.halves()[1].mean(axis=-1)) > self.margin)

    def halves(self) -> Rows:
        """The log densities by half of the window, chain and draw."""
        log_densities = self.statistics[:, len(self.window) % 2 :, COLUMNS["lp"]]
        return log_densities.reshape(len(log_densities), 2, -1).swapaxes(0, 1)

    def moves(self, chains: Sequence[Chain]) -> dict[int, int]:
        """For each chain that has stalled in a negligible mode, one of the best to join.

        A mode's log mass is roughly its mean log density plus the log volume of its metric. A mode
        that is low but wide, or a chain that is still climbing, is left for R-hat to report.
        """
        if not self.has_gaps:
            return {}
        volumes = [x.tuning.estimator.metric.log_volume(self._dim) for x in chains]
        lost, hosts = self.lost_and_hosts(np.array(volumes))
        return dict(zip(lost.tolist(), cycle(hosts.tolist())))

    def lost_and_hosts(self, log_volumes: Rows) -> tuple[Any, Any]:
        """The numbers of the chains that have stalled in a negligible mode, and of the best."""
        margin, (earlier, levels) = self.margin, self.halves().mean(axis=-1)
        masses = levels + log_volumes
        best = np.argmax(masses)
        gaps = np.minimum(levels[best] - levels, masses[best] - masses)
        lost = np.flatnonzero((gaps > margin) & (levels - earlier < _STALLED * gaps))
        return lost, np.flatnonzero(masses > masses[best] - _AMONG_THE_BEST * margin)

    def rescue(self, chains: Sequence[Chain], count: int) -> list[Chain]:
        """The first chains after their `moves`, each with its own random stream. Scouts go."""
        moved = list(chains)
        for lost, host in self.moves(chains).items():
            trajectory = replace(chains[host].trajectory, stream=chains[lost].trajectory.stream)
            moved[lost] = replace(chains[lost], tuning=chains[host].tuning, trajectory=trajectory)
            self.positions[lost] = self.positions[host]
            self.statistics[lost] = self.statistics[host]
        self.positions, self.statistics = self.positions[:count], self.statistics[:count]
        return moved[:count]

    def reframe(self, chains: Sequence[Chain], frame: Frame) -> tuple[list[Chain], Frame]:
        """The chains in coordinates that suit their draws."""
        fitted, positions = frame.refitted(self.positions, frame.evaluate(self.positions)[1])
        log_densities, gradients = fitted.evaluate(positions)
        self.gradients += 2 * log_densities.size
        if not (np.isfinite(log_densities).all() and np.isfinite(gradients).all()):
            return list(chains), frame
        padded: Any = np.zeros((2, *log_densities.shape, len(chains[0].trajectory.front.position)))
        padded[..., : self._dim] = positions, gradients
        return list(map(_retold, chains, *padded, log_densities)), fitted


def _retold(chain: Chain, positions: Any, gradients: Any, log_densities: Any) -> Chain:
    """Put the chain back to just before it learns from its last draw, so that it refits at once."""
    scalar: Any = np.array
    last = chain.iterations - 1
    point = Point(positions[-1], gradients[-1], log_densities[-1], scalar(0.0))
    earlier = Point(positions[:-1], gradients[:-1], log_densities[:-1], scalar(0.0))
    return replace(
        chain,
        tuning=chain.tuning.restarted(earlier, int(last)),
        trajectory=replace(chain.trajectory, tree_choice=point, stopped=scalar(True)),
        iterations=last,
        is_between_draws=scalar(False),
    )
