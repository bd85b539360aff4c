"""The evidence lower bound on a fixed sample of noise, which makes it a smooth function."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from quincunx.optimize.target import Vector
from quincunx.variational.advi.gaussians import Gaussian
from quincunx.variational.advi.noise import Noise

# From points of shape (2, pairs, dim), and which of the sample's pairs those are, to the log
# densities and their gradients.
Density = Callable[[Vector, slice], tuple[Vector, Vector]]

_ELEMENTS_AT_ONCE = 2**15
_FEWEST_AT_ONCE = 64  # Pairs, so that a full-rank scale is not read from memory for each few.
_MOST_ELEMENTS_AT_ONCE = 2**19


class Estimate(NamedTuple):
    gaussian: Gaussian
    value: float  # But for a constant. It is -inf if the sample says too little.
    gradient: Vector
    curvature: Vector
    lost: float  # The share of the pairs at which the density or its gradient is not finite.

    @property
    def steepness(self) -> float:
        """The length of the gradient, in standard deviations."""
        return math.sqrt(abs(self.gradient @ self.gaussian.natural(self.gradient)))


class Elbo:
    def __init__(self, density: Density, noise: Noise, spend: Callable[[int], None]) -> None:
        self._density, self._noise, self._spend = density, noise, spend

    def __call__(self, gaussian: Gaussian) -> Estimate:
        dim, pairs = len(gaussian.mean), self._noise.pairs
        total, slope = 0.0, np.zeros(dim)
        moments, lost_moments, lost = np.zeros_like(gaussian.scale), 0.0, 0
        length = _pairs_at_once(dim)
        for first in range(0, pairs, length):
            some = slice(first, first + length)
            noise = self._noise[some]
            offsets = gaussian.offsets(noise)
            points = np.empty((2, *noise.shape))
            np.add(gaussian.mean, offsets, out=points[0])
            np.subtract(gaussian.mean, offsets, out=points[1])
            self._spend(2 * len(noise))
            values, gradients = self._density(points, some)
            sums = np.einsum("ijk->k", gradients)
            if not math.isfinite(values.sum() + sums.sum()):
                # Such a pair counts as if the density were the Gaussian's own there.
                strays = ~np.isfinite(values + gradients.sum(axis=2)).all(axis=0)
                values[:, strays], gradients[:, strays] = 0.0, 0.0
                sums = np.einsum("ijk->k", gradients)
                lost += int(strays.sum())
                lost_moments += gaussian.moments(noise[strays], noise[strays])
            total += values.sum()
            slope += sums
            moments += gaussian.moments(gradients[1] - gradients[0], noise)

        curvature = (0.5 * gaussian.whitened(moments) + lost_moments) / pairs
        gradient = np.concatenate([slope / (2 * pairs), gaussian.scale_gradient(curvature)])
        value = total / (2 * max(pairs - lost, 1)) + gaussian.log_volume
        is_usable = 2 * lost <= pairs and math.isfinite(value + gradient.sum())
        value = value if is_usable else -math.inf
        return Estimate(gaussian, value, gradient, curvature, lost / pairs)


def _pairs_at_once(dim: int) -> int:
    least = min(_FEWEST_AT_ONCE, _MOST_ELEMENTS_AT_ONCE // dim)
    return max(_ELEMENTS_AT_ONCE // dim, least, 1)
