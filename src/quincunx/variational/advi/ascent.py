"""Climbing the ELBO by quasi-Newton steps that start from the natural gradient.

This is L-BFGS, but not that of `optimize`: its metric follows the Gaussian, and its memory outlasts
the sample, so that a larger sample needs only a few more steps.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from quincunx.optimize.target import Vector
from quincunx.variational.advi.elbo import Elbo, Estimate
from quincunx.variational.advi.gaussians import Gaussian

_MOST_REMEMBERED, _FEWEST_REMEMBERED, _ELEMENTS_REMEMBERED = 40, 6, 2**20
_PRECISION = 0.1  # The slope at which to stop, as a share of the tolerance.
_NEGLIGIBLE_GAIN, _PATIENCE = 0.03, 12  # Gains cease when so many steps make no more.
_MOST_TRIALS = 20
_LONGEST_SCALE_STEP = 3.0
_MISFIT = 2.0  # A gradient by a scale beyond which the ELBO is far from quadratic in it.
_ROUNDING = 1e-12
_MOST_NEWLY_LOST = 0.1


class Memory:
    """Recent steps and the falls in the gradient over them, in rings."""

    guide: Vector | None = None  # An inverse Hessian for the mean, if better than the covariance.

    def __init__(self, size: int) -> None:
        length = min(max(_ELEMENTS_REMEMBERED // size, _FEWEST_REMEMBERED), _MOST_REMEMBERED)
        self._steps, self._falls = np.zeros((2, length, size))
        self._products = np.zeros(length)
        # Of the triangle of products of each step with the falls from then on.
        self._inverse = np.zeros((length, length))
        self.count, self._gain = 0, 1.0

    def forget(self) -> None:
        self._inverse[:], self.count, self._gain, self.guide = 0.0, 0, 1.0, None

    def add(self, step: Vector, fall: Vector, gaussian: Gaussian) -> None:
        product, size = float(step @ fall), float(fall @ self._guess(gaussian, fall))
        if not (size > 0.0 and _ROUNDING * size < product < math.inf):
            return
        slot, inverse = self.count % len(self._steps), self._inverse
        self._steps[slot], self._falls[slot], self._products[slot] = step, fall, product
        inverse[slot] = inverse[:, slot] = 0.0
        inverse[:, slot] = inverse @ (self._steps @ fall) / -product
        inverse[slot, slot] = 1.0 / product
        self.count, self._gain = self.count + 1, product / size

    def direction(self, at: Estimate) -> Vector:
        """The two-loop recursion, as matrix products (Byrd, Nocedal and Schnabel, 1994)."""
        weights = self._inverse @ (self._steps @ at.gradient)
        inner = self._gain * self._guess(at.gaussian, at.gradient - weights @ self._falls)
        corrections = (self._products * weights - self._falls @ inner) @ self._inverse
        return inner + corrections @ self._steps

    def _guess(self, gaussian: Gaussian, gradient: Vector) -> Vector:
        """The step for a gradient, without the memory."""
        if self.guide is None:
            return gaussian.natural(gradient)
        dim = len(self.guide)
        return np.concatenate([self.guide @ gradient[:dim], gradient[dim:]])


def climb(elbo: Elbo, at: Estimate, memory: Memory, tolerance: float) -> Iterator[Estimate]:
    """Higher and higher estimates, until the top is well within `tolerance` or gains cease."""
    next_rescaling, milestone, next_milestone = 0, -math.inf, 0
    for count in itertools.count():
        # At a kink of the density the slope stays, though it no longer yields any gain.
        expected_gain = min(1 / elbo.noise.pairs, at.steepness * at.steepness)
        if at.value > milestone + _NEGLIGIBLE_GAIN * expected_gain:
            milestone, next_milestone = at.value, count + _PATIENCE
        if count == next_milestone:
            return
        if count >= next_rescaling and _is_misfit(at):
            rescaled = elbo(at.gaussian.rescaled(at.curvature))
            if rescaled.value > at.value:
                memory.forget()
                yield (at := rescaled)
                continue
            next_rescaling = 2 * count + 1
        direction = _tamed(memory.direction(at), at)
        if _is_at_top(at, direction, tolerance):
            return
        if found := _search(elbo, at, direction):
            step, higher = found
            memory.add(step, at.gradient - higher.gradient, higher.gaussian)
            yield (at := higher)
        elif memory.count or memory.guide is not None:
            memory.forget()
        else:
            return


def _tamed(direction: Vector, at: Estimate) -> Vector:
    """Far from the top, the memory ties a wild change of scale to the long step of the mean.

    Shortening the whole step for that would make the mean crawl.
    """
    dim = len(at.gaussian.mean)
    if np.abs(direction[dim:]).max() <= _LONGEST_SCALE_STEP:
        return direction
    tamed = np.concatenate([direction[:dim], np.clip(0.1 * at.gradient[dim:], -0.1, 0.1)])
    return tamed if direction[:dim] @ at.gradient[:dim] > 0.0 else direction


def _is_at_top(at: Estimate, direction: Vector, tolerance: float) -> bool:
    """Along a narrow ridge the slope is slight far from the top, so the step must be short too."""
    dim = len(at.gaussian.mean)
    gentle = _PRECISION * tolerance * math.sqrt(dim)
    return bool(
        direction @ at.gradient < gentle**2
        and at.steepness < gentle
        and np.abs(direction[:dim] / at.gaussian.deviations).max() < 0.5 * tolerance
    )


def _is_misfit(at: Estimate) -> bool:
    by_scale = at.gradient[len(at.gaussian.mean) :]
    return bool(np.abs(by_scale).max() > _MISFIT)


def _search(elbo: Elbo, at: Estimate, direction: Vector) -> tuple[Vector, Estimate] | None:
    """A step that meets the weak Wolfe conditions, or at least gains, and where it leads."""
    slope = float(direction @ at.gradient)
    if not 0.0 < slope < math.inf:
        return None
    largest_scale_step = float(np.abs(direction[len(at.gaussian.mean) :]).max())
    longest = _LONGEST_SCALE_STEP / largest_scale_step if largest_scale_step else math.inf
    length, has_overshot, best = min(1.0, longest), False, None
    for _ in range(_MOST_TRIALS):
        trial = elbo(at.gaussian.moved(length * direction))
        gain, slope_there = trial.value - at.value, direction @ trial.gradient
        if trial.lost > at.lost + _MOST_NEWLY_LOST:  # Losing the worst draws is no way to gain.
            gain = -math.inf
        # A gain that rounding or patched draws could hide is judged by the slopes alone.
        blur = _ROUNDING * abs(at.value) + max(at.patched, trial.patched)
        if gain >= 1e-4 * length * slope or (gain >= -blur and slope_there > -0.8 * slope):
            best = length * direction, trial
            if slope_there < 0.9 * slope or length >= longest or has_overshot:
                break
            length = min(4.0 * length, longest)
        elif best:
            break
        else:
            has_overshot = True
            # To the top of a parabola, but by a factor from 2 to 10.
            length /= min(max(2.0 - 2.0 * gain / slope / length, 2.0), 10.0)
    return best
