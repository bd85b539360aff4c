"""Finite differences that need no hint of a function's scale, and know their own error.

No one step suits every function, so differences are taken over a ladder of steps, from a good part
of the argument down to nearly its last digit. A derivative is wrong if no credible rung agrees.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_RATIO = 3.0  # Between rungs. Powers of two would round too regularly to show the noise.
_MARGIN = 10.0  # Estimates of error are rough.
_RESOLVED = 1e-3  # The relative error under which a rung has clearly found a slope.
_SMALLEST_STEP_FROM_ZERO = 1e-30


@dataclass(frozen=True)
class Slopes:
    """Estimates of derivatives, with a row for each rung and a column for each result."""

    estimates: np.ndarray
    errors: np.ndarray  # Infinite for rungs that say nothing.
    epsilon: float

    @property
    def is_known(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.errors).any(axis=0))

    def split(self, column: int) -> tuple["Slopes", "Slopes"]:
        estimates, errors = (np.hsplit(x, [column]) for x in (self.estimates, self.errors))
        left, right = (Slopes(*pair, self.epsilon) for pair in zip(estimates, errors))
        return left, right

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimate with the least error in each column, and that error."""
        where = self.errors.argmin(axis=0), np.arange(self.errors.shape[1])
        return self.estimates[where], self.errors[where]

    def first_refuted(self, claims: np.ndarray) -> int | None:
        """The first column whose claimed derivative no credible rung agrees with."""
        suspects = np.flatnonzero(self.is_known & ~self._agree(claims, *self.best()))
        return next((int(i) for i in suspects if not self._is_credible(claims[i], i)), None)

    def _is_credible(self, claim: float, column: np.integer) -> bool:
        usable = np.isfinite(self.errors[:, column])
        estimates, errors = self.estimates[usable, column], self.errors[usable, column]
        # A rung adds nothing if a sharper one lies within its margin. Those that remain disagree,
        # as they do when a function has one slope from afar and another close up.
        contains = abs(estimates[:, None] - estimates) <= _MARGIN * errors[:, None]
        is_distinct = ~(contains & (errors < errors[:, None])).any(axis=1)
        return bool((is_distinct & self._agree(claim, estimates, errors)).any())

    def _agree(
        self, claims: np.ndarray | float, estimates: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        tolerance = _MARGIN * errors + self.epsilon ** (1 / 3) * abs(estimates)
        return np.asarray(abs(claims - estimates) <= tolerance)


def slopes(along: Callable[[float], np.ndarray], size: float, epsilon: float) -> Slopes:
    """The derivatives at 0 of `along(step)`, which adds the step to an argument of this size."""
    largest = max(size, 1) / 8
    smallest = max(100 * epsilon * size, 1e-300) if size else _SMALLEST_STEP_FROM_ZERO
    count = math.ceil((math.log(largest) - math.log(smallest)) / math.log(_RATIO))
    ladder = largest * _RATIO ** -np.arange(count + 1)
    steps, centre = ladder[:, None], along(0.0)
    above, below = (np.array([along(sign * step) for step in ladder]) for sign in (1, -1))

    # Richardson's extrapolation removes the leading error from each of these.
    central = (above - below) / (2 * steps)
    estimates = central[1:] + np.diff(central, axis=0) / (_RATIO**2 - 1)
    bend = ((above - centre) + (below - centre)) / (2 * steps)
    kink = abs(bend[1:] + np.diff(bend, axis=0) / (_RATIO - 1))

    # Noise in the function, once seen at a fine step, is present at every coarser one.
    changes = abs(np.diff(estimates, axis=0)) * steps[2:]
    noise = np.fmax.accumulate(changes[::-1])[::-1]
    # The finest rungs have too few after them to show their noise.
    estimates, kink, noise, steps = estimates[:-3], kink[:-3], noise[:-2], steps[1:-3]
    rounding = epsilon * (np.maximum(abs(above), abs(below))[1:-3] + size * abs(estimates))
    # At a kink, any slope between those of its two sides must pass.
    errors = (_RATIO * noise + rounding) / steps + 2 * kink / _MARGIN

    # A result that barely moves may be the difference of terms near 1, as in 1 - tanh(20), or near
    # the argument, as in hypot(x, 1) - x.
    is_resolved = errors < max(_RESOLVED, epsilon ** (1 / 3)) * abs(estimates)
    errors = np.where(is_resolved, errors, errors + epsilon * max(size, 1) / steps)
    # A rung that is coarser than a resolved one, and is not resolved itself, stepped over detail.
    is_too_coarse = np.logical_or.accumulate(is_resolved[::-1])[::-1] & ~is_resolved
    return Slopes(estimates, np.where(is_too_coarse | np.isnan(errors), np.inf, errors), epsilon)
