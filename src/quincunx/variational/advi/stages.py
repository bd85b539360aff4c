"""Maximising the ELBO on larger and larger samples, until two of them agree.

On a fixed sample the ELBO is a smooth function, so there is no step size to tune. The optima of
independent samples differ by their Monte Carlo errors, which says when to stop.
"""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from quincunx.errors import ModelError
from quincunx.optimize.target import Vector
from quincunx.variational.advi.ascent import Memory, climb
from quincunx.variational.advi.densities import Densities, OutOfGradientsError
from quincunx.variational.advi.elbo import Elbo, Estimate
from quincunx.variational.advi.gaussians import Diagonal, FullRank, Gaussian
from quincunx.variational.advi.noise import MOST_WHITENED_TOGETHER, Noise, block_width
from quincunx.variational.advi.ridges import pairs_to_survey, survey
from quincunx.variational.proposal import Task

_WORST_TO_TYPICAL = 3.0  # How far one parameter's error may exceed the tolerance.

_FIRST_SCALE, _FIRST_TOLERANCE = 0.1, 0.5
_FEWEST_STARTS, _MOST_STARTS, _STEPS_TO_EXPLORE = 3, 8, 500
_SAME_HEIGHT = 1.0  # Of two optima.
_FIRST_ROWS_PER_DIMENSION = 20

_FIRST_PAIRS, _SECOND_PAIRS, _FEWEST_PAIRS_TO_STOP, _PAIRS_TO_TRUST = 4, 16, 64, 256
_SLOWEST_GROWTH, _FASTEST_GROWTH = 2.0, 4.0
_ROWS_PER_GATHERED_ROW = 4  # That a gradient reads in order, in the time of one at random.
_MOST_STEPS, _MOST_STEPS_ON_MINIBATCHES = 2000, 100
_ALWAYS_SURVEYED, _STEPS_BETWEEN_SURVEYS = 400, 30  # Larger models are if their climbs are slow.
_THOROUGH = 0.003
_MOST_SHRINKINGS = 20
_FARTHEST = 1e60


class Stages:
    """Its attributes hold the best that is known at any moment, in case it is interrupted."""

    gaussian: Gaussian
    errors: Vector | None = None  # Estimated Monte Carlo errors, laid out like `distances`.
    patched = 0.0  # The share of the last sample at which the density or gradient is not finite.

    def __init__(self, task: Task, tolerance: float, max_gradients: int) -> None:
        self._task, self._tolerance, self._dim = task, tolerance, task.target.dim
        self.gaussian = self._start()
        self.densities = Densities(task, task.minibatches(self.gaussian.mean), max_gradients)
        self._memory = Memory(self.gaussian.size)

    @property
    def excess(self) -> float:
        """The errors as a multiple of what is tolerated."""
        if self.errors is None:
            return math.inf
        typical = math.sqrt(np.mean(self.errors**2))
        return max(typical, float(self.errors.max()) / _WORST_TO_TYPICAL) / self._tolerance

    def run(self, full_rank: bool) -> bool:
        """Whether it converged before the gradients ran out."""
        try:
            with np.errstate(all="ignore"):
                self._converge(full_rank)
        except OutOfGradientsError:
            return False
        return True

    def _converge(self, full_rank: bool) -> None:
        fewest = max(_SECOND_PAIRS, 2 * self._dim if full_rank else 0)
        pairs = _FIRST_PAIRS
        if minibatches := self.densities.minibatches:
            rows = max(batch_size for _, batch_size in minibatches.plates)
            pairs = max(pairs, _FIRST_ROWS_PER_DIMENSION * self._dim // rows)
        if self._leave_minibatches(pairs, _FIRST_PAIRS):
            pairs = _FIRST_PAIRS
        self._explore(pairs)
        if full_rank:
            self.gaussian = FullRank(self.gaussian.mean, np.diag(self.gaussian.scale))
            self._memory = Memory(self.gaussian.size)

        pairs, growth = max(4 * pairs, fewest), None
        while True:
            if self._leave_minibatches(pairs, fewest):
                pairs, growth = fewest, None
            before, is_at_top = self.gaussian, self._solve(pairs)
            self._refuse_runaway()
            self.errors = None
            if is_at_top and growth:
                # The difference has the variance of this optimum, and `growth` times it again.
                self.errors = self.gaussian.distances(before) / math.sqrt(1.0 + growth)
            growth = _FASTEST_GROWTH
            if pairs >= _FEWEST_PAIRS_TO_STOP:
                # Small samples miss the tails, and so may agree by chance.
                if self.excess <= min(math.sqrt(pairs / _PAIRS_TO_TRUST), 1.0):
                    return
                # With a margin, since the errors are only estimates.
                growth = max(min(growth, 2.0 * self.excess * self.excess), _SLOWEST_GROWTH)
            pairs = round(growth * pairs)

    def _refuse_runaway(self) -> None:
        reach = np.abs(self.gaussian.mean) + self.gaussian.deviations
        if reach.max() > _FARTHEST:
            raise ModelError(
                f"ADVI's approximation of {self._task.name_of(int(reach.argmax()))} grew beyond "
                f"{_FARTHEST:.0e} with the ELBO still rising, so the posterior is probably "
                "improper. Give that parameter a proper prior."
            )

    def _leave_minibatches(self, pairs: int, instead: int) -> bool:
        """Once a step on them takes as long as one on all the rows, which has far less noise."""
        minibatches = self.densities.minibatches
        if not minibatches or _ROWS_PER_GATHERED_ROW * pairs * minibatches.share < instead:
            return False
        self.densities.minibatches = None
        return True

    def _explore(self, pairs: int) -> None:
        """Keep the best of a few rough climbs, or of more if they end at different heights."""
        # Far from the optimum, an anchor would only add noise.
        elbo = Elbo(self.densities.for_sample(pairs), self._noise(pairs))
        first, heights, best = self.gaussian, [], (self.gaussian, self._memory)
        try:
            for count in range(1, _MOST_STARTS + 1):
                heights.append(self._climb(elbo, _FIRST_TOLERANCE).value)
                if heights[-1] == max(heights):
                    best = self.gaussian, self._memory
                agree = count >= _FEWEST_STARTS and max(heights) - min(heights) < _SAME_HEIGHT
                if agree or self.densities.spent > 2 * pairs * _STEPS_TO_EXPLORE:
                    return
                self.gaussian, self._memory = self._start(), Memory(first.size)
                if np.array_equal(self.gaussian.mean, first.mean):  # The user chose it.
                    return
        finally:
            if heights:
                self.gaussian, self._memory = best

    def _solve(self, pairs: int) -> bool:
        """Climb on a fresh sample, and say whether the top was reached."""
        elbo = Elbo(self.densities.for_sample(pairs, self.gaussian.mean), self._noise(pairs))
        if self._memory.guide is None and self._dim <= _ALWAYS_SURVEYED:
            self._survey()
        # Without a guide, ridges must be followed to their end while steps are still cheap.
        is_thorough = pairs == _SECOND_PAIRS and self._memory.guide is None
        tolerance = self._tolerance * (_THOROUGH if is_thorough else 1.0)
        before, top = self.gaussian, self._climb(elbo, tolerance)
        # Along a parameter that none of its rows involves, a tilted density may rise for ever.
        if self.densities.minibatches and not self._rough_gain(before) > -self._dim:
            self.gaussian = before
            self._memory.forget()
            return False
        self.patched = top.patched
        return top.value > -math.inf and top.steepness < self._tolerance * math.sqrt(self._dim)

    def _rough_gain(self, before: Gaussian) -> float:
        """In the ELBO of all the data. The draws' own part is about -dim / 2 at any optimum."""
        old, new = self._task.target.values(np.array([before.mean, self.gaussian.mean]))
        return float(new - old) + self.gaussian.log_volume - before.log_volume

    def _climb(self, elbo: Elbo, tolerance: float) -> Estimate:
        at = _first_estimate(elbo, self.gaussian)
        if at.value == -math.inf:
            return at
        self.gaussian = at.gaussian
        period = max(_STEPS_BETWEEN_SURVEYS, 4 * self._dim // elbo.noise.pairs)
        most = _MOST_STEPS_ON_MINIBATCHES if self.densities.minibatches else _MOST_STEPS
        for step, higher in enumerate(islice(climb(elbo, at, self._memory, tolerance), most), 1):
            at, self.gaussian = higher, higher.gaussian
            if step % period == 0:
                self._survey()
        return at

    def _survey(self) -> None:
        if isinstance(self.gaussian, Diagonal) and self._dim <= MOST_WHITENED_TOGETHER:
            pairs = pairs_to_survey(self._dim)
            noise = Noise(pairs, self._dim, self._dim, self._task.generator)
            self._memory.guide = survey(self.densities.for_sample(pairs), self.gaussian, noise)

    def _start(self) -> Gaussian:
        return Diagonal(self._task.starts(1)[0], np.full(self._dim, _FIRST_SCALE))

    def _noise(self, pairs: int) -> Noise:
        return Noise(pairs, self._dim, block_width(pairs, self._dim), self._task.generator)


def _first_estimate(elbo: Elbo, gaussian: Gaussian) -> Estimate:
    """With a scale that is small enough for the density to be finite at most of the draws."""
    for _ in range(_MOST_SHRINKINGS):
        if (estimate := elbo(gaussian)).value > -math.inf:
            break
        gaussian = replace(gaussian, scale=gaussian.scale / 4.0)
    return estimate
