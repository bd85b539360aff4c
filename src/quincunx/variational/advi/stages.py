"""Maximising the ELBO on larger and larger samples, until two of them agree.

On a fixed sample the ELBO is a smooth function, so there is no step size to tune (Giordano, Ingram
and Broderick, 2024; Burroni, Domke and Sheldon, 2024). The optima of independent samples differ by
their Monte Carlo errors, which says when to stop.
"""

import math
from dataclasses import replace

import numpy as np

from quincunx.optimize.target import Vector
from quincunx.variational.advi.ascent import Memory, climb
from quincunx.variational.advi.densities import Anchor, Density, Subsampled, evaluate_pairs
from quincunx.variational.advi.elbo import Elbo, Estimate
from quincunx.variational.advi.gaussians import Diagonal, FullRank, Gaussian
from quincunx.variational.advi.noise import Noise
from quincunx.variational.advi.ridges import pairs_to_survey, survey
from quincunx.variational.proposal import Task

WORST_TO_TYPICAL = 4.0  # How far one parameter's error may exceed the tolerance.

_FIRST_SCALE = 0.1
_FIRST_PAIRS, _FEWEST_PAIRS_TO_STOP = 4, 64
_SLOWEST_GROWTH, _FASTEST_GROWTH = 2.0, 4.0
_FIRST_ROWS_PER_DIMENSION = 20
_WIDEST_BLOCK, _MOST_WHITENED_TOGETHER = 64, 1024
_USUAL_STEPS = 8  # Of a climb, for the progress bar.
_STEPS_BETWEEN_SURVEYS = 30
_MOST_SHRINKINGS = 20


class _OutOfGradientsError(Exception):
    pass


class Stages:
    """Its attributes hold the best that is known at any moment, in case it is interrupted."""

    gaussian: Gaussian
    errors: Vector | None = None  # Estimated Monte Carlo errors, laid out like `distances`.
    patched = 0.0  # The share of the last sample at which the density or gradient is not finite.
    spent = 0

    def __init__(self, task: Task, tolerance: float, max_gradients: int) -> None:
        self._task, self._tolerance, self._max_gradients = task, tolerance, max_gradients
        (start,) = task.starts(1)
        self.gaussian = Diagonal(start, np.full(len(start), _FIRST_SCALE))
        self.minibatches = task.minibatches(start)
        self._dim, self._expected = len(start), 0
        self._memory = Memory(self.gaussian.size)

    @property
    def excess(self) -> float:
        """The errors as a multiple of what is tolerated."""
        if self.errors is None:
            return math.inf
        typical = math.sqrt(np.mean(self.errors**2))
        return max(typical, self.errors.max() / WORST_TO_TYPICAL) / self._tolerance

    def run(self, full_rank: bool) -> bool:
        """Whether it converged."""
        try:
            with np.errstate(all="ignore"):
                return self._converge(full_rank)
        except _OutOfGradientsError:
            return False

    def _converge(self, full_rank: bool) -> bool:
        pairs = _FIRST_PAIRS
        if self.minibatches:
            rows = max(batch_size for _, batch_size in self.minibatches.plates)
            pairs = max(pairs, _FIRST_ROWS_PER_DIMENSION * self._dim // rows)
        self._solve(pairs, is_first=True)
        if full_rank:
            self.gaussian = FullRank(self.gaussian.mean, np.diag(self.gaussian.scale))
            self._memory = Memory(self.gaussian.size)
            self._solve(pairs := max(4 * pairs, 2 * self._dim))
        while self.excess > 1.0 or pairs < _FEWEST_PAIRS_TO_STOP:
            growth = _FASTEST_GROWTH
            if pairs >= _FEWEST_PAIRS_TO_STOP:  # With a margin, since the errors are estimates.
                growth = float(np.clip(2.0 * self.excess**2, _SLOWEST_GROWTH, _FASTEST_GROWTH))
            pairs, before = round(growth * pairs), self.gaussian
            if self.spent + 4 * pairs > self._max_gradients:
                return False
            if self._solve(pairs):
                # The difference has the variance of this optimum, and `growth` times it again.
                errors = self.gaussian.distances(before) / math.sqrt(1.0 + growth)
                self.errors = np.where(np.isnan(errors), np.inf, errors)
            else:
                self.errors = None
        return True

    def _solve(self, pairs: int, *, is_first: bool = False) -> bool:
        """Climb on a fresh sample, and say whether the top was reached."""
        self._expected = self.spent + 2 * pairs * _USUAL_STEPS
        noise = Noise(pairs, self._dim, self._block_width(pairs), self._task.generator)
        # Far from the optimum, an anchor would only add noise.
        elbo = Elbo(self._density(pairs, is_anchored=not is_first), noise)
        if (at := self._first_estimate(elbo)) is None:
            return False
        if not is_first and self._memory.guide is None:
            self._survey()
        period = max(_STEPS_BETWEEN_SURVEYS, 4 * self._dim // pairs)
        for step, higher in enumerate(climb(elbo, at, self._memory, self._tolerance), start=1):
            at, self.gaussian = higher, higher.gaussian
            if step % period == 0:
                self._survey()
        self.patched = at.patched
        return at.steepness < self._tolerance * math.sqrt(self._dim)

    def _survey(self) -> None:
        if isinstance(self.gaussian, Diagonal) and self._dim <= _MOST_WHITENED_TOGETHER:
            pairs = pairs_to_survey(self._dim)
            noise = Noise(pairs, self._dim, self._dim, self._task.generator)
            self._memory.guide = survey(self._density(pairs), self.gaussian, noise)

    def _first_estimate(self, elbo: Elbo) -> Estimate | None:
        """With a scale that is small enough for the density to be finite at most of the draws."""
        gaussian = self.gaussian
        for _ in range(_MOST_SHRINKINGS):
            if (estimate := elbo(gaussian)).value > -math.inf:
                self.gaussian = gaussian
                return estimate
            gaussian = replace(gaussian, scale=gaussian.scale / 4.0)
        return None

    def _block_width(self, pairs: int) -> int:
        most = min(pairs // 2, _MOST_WHITENED_TOGETHER) if pairs > _FIRST_PAIRS else 1
        return self._dim if self._dim <= most else min(pairs // 4, _WIDEST_BLOCK)

    def _density(self, pairs: int, *, is_anchored: bool = False) -> Density:
        target, subsampled = self._task.target, None
        if self.minibatches:
            mean, anchor = self.gaussian.mean, None
            if is_anchored:
                self._spend(1 + pairs)
                anchor = Anchor(mean, target.evaluate(mean[None])[1][0])
            subsampled = Subsampled(self.minibatches, pairs, anchor, self._task.generator)

        def density(points: Vector, some: slice) -> tuple[Vector, Vector]:
            self._spend(points[..., 0].size)
            return subsampled(points, some) if subsampled else evaluate_pairs(target, points)

        return density

    def _spend(self, gradients: int) -> None:
        if self.spent + gradients > self._max_gradients:
            raise _OutOfGradientsError
        self.spent += gradients
        if self.spent > self._expected:
            self._expected = 2 * self.spent
        self._task.report(self.spent, self._expected)
