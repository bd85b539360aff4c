"""What vectorised chains do together at the end of a stage of warm-up. It is all in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from quincunx.mcmc.chain import COLUMNS
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.nuts import Point
from quincunx.mcmc.reviews import Frame, Review, Rows
from quincunx.mcmc.vectorised.pooling import pooled_metric
from quincunx.mcmc.vectorised.superchains import Variances, membership

_FEWEST_DRAWS = 4  # In a window, to judge a chain by.
_VOTERS = 64  # Chains that choose the frame.
_METRIC_ROWS = 2048
_FIRST_RESCUE = 24  # Before so many trajectories, a chain that is low has hardly had its chance.
# The squared bias that is negligible, as a share of a quantity's variance.
_NEGLIGIBLE = 0.01


@dataclass
class Pause:
    """The chains go on from the last of the review's draws.

    `evaluate` gives log densities and gradients in a frame. `groups` counts the distinct starts.
    """

    review: Review
    frame: Frame | None
    groups: int
    evaluate: Callable[[Frame | None, Rows], tuple[Rows, Rows]]

    def __post_init__(self) -> None:
        self._chains, self._length, self._dim = self.review.positions.shape
        self._membership = membership(self._chains, self.groups)

    def rescue(self) -> None:
        """Move each chain that has stalled in a negligible mode, if it can within its superchain.

        Superchains must stay independent, or nested R-hat would have nothing to compare.
        """
        review = self.review
        if self._length < _FEWEST_DRAWS or review.window.stop < _FIRST_RESCUE:
            return
        # The best and the worst of many chains are far apart by chance.
        review.margin += np.sqrt(self._dim * np.log(self._chains))
        if np.ptp(review.halves()[1].mean(axis=-1)) <= review.margin:
            return
        _, gradients = self.evaluate(self.frame, review.positions)
        volumes = 0.25 * np.log(review.positions.var(axis=1) / gradients.var(axis=1)).sum(axis=1)
        lost, hosts = review.lost_and_hosts(np.where(np.isfinite(volumes), volumes, -np.inf))
        for group in np.unique(self._membership[lost]):
            movers, own = (x[self._membership[x] == group] for x in (lost, hosts))
            chosen = np.resize(own if len(own) else np.roll(hosts, -movers[0]), len(movers))
            review.positions[movers] = review.positions[chosen]
            review.statistics[movers] = review.statistics[chosen]

    def is_settled(self) -> bool:
        """Whether the chains have forgotten their starts, and have stopped drifting."""
        if self._length < _FEWEST_DRAWS:
            return True
        if self.groups == self._chains:
            return self.review.is_settled
        levels = self.review.statistics[..., COLUMNS["lp"], None]
        draws = np.concatenate([self.review.positions, levels], axis=2).transpose(2, 0, 1)
        log_tries, variances = np.log(len(draws)), Variances.of(draws, self.groups)
        limits = _NEGLIGIBLE + variances.by_chance(
            variances.share_of_chains, self._chains, self.groups, log_tries
        )
        changes = draws[..., -1] - draws[..., 0]
        noise = 2.0 * (log_tries + np.log(100.0)) * changes.var(axis=1) / self._chains
        drifts = changes.mean(axis=1) ** 2 > noise + _NEGLIGIBLE * draws[..., -1].var(axis=1)
        return not (drifts | (variances.excess > limits)).any()

    def refit(self, metric: Metric) -> tuple[Frame | None, Metric, Point]:
        """A frame and a metric that suit the draws, and the point in it that each chain is at."""
        newest = self.review.positions[:, -max(_METRIC_ROWS // self._chains, 1) :]
        frame, draws = self._reframed(newest) or (self.frame, self._points(self.frame, newest))
        positions, gradients = (
            np.reshape(x, (-1, self._dim)) for x in (draws.position, draws.gradient)
        )
        groups = self._membership.repeat(newest.shape[1])
        metric = pooled_metric(metric, positions, gradients, groups, self._chains)
        return frame, metric, jax.tree.map(lambda x: x[:, -1], draws)

    def _reframed(self, positions: Rows) -> tuple[Frame, Point] | None:
        if self.frame is None or self._length < _FEWEST_DRAWS:
            return None
        votes = self.review.positions[:: -(-self._chains // _VOTERS)]
        fitted, _ = self.frame.refitted(votes, self.evaluate(self.frame, votes)[1])
        draws = self._points(fitted, self.frame.carried(positions, fitted))
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(draws))
        return (fitted, draws) if is_finite else None

    def _points(self, frame: Frame | None, positions: Any) -> Point:
        values: Any = self.evaluate(frame, positions)
        return Point(positions, values[1], values[0], np.zeros_like(values[0]))
