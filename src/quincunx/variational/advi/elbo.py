"""The evidence lower bound on a fixed sample of noise, which makes it a smooth function."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quincunx.optimize.target import Vector
from quincunx.variational.advi.densities import Density, around
from quincunx.variational.advi.gaussians import Gaussian
from quincunx.variational.advi.noise import Noise

_ELEMENTS_AT_ONCE, _MOST_ELEMENTS_AT_ONCE = 2**14, 2**18
_FEWEST_AT_ONCE = 64  # Pairs, so that a full-rank scale is not read from memory for each few.


@dataclass(frozen=True)
class Estimate:
    gaussian: Gaussian
    value: float  # But for a constant. It is -inf if most of the pairs are patched.
    gradient: Vector
    curvature: Vector
    lost: float  # The share of the pairs at which the log density is not finite,
    patched: float  # and at which it or its gradient is not.

    @cached_property
    def steepness(self) -> float:
        """The length of the gradient, in standard deviations."""
        return math.sqrt(abs(self.gradient @ self.gaussian.natural(self.gradient)))


@dataclass(frozen=True)
class Elbo:
    density: Density
    noise: Noise

    def __call__(self, gaussian: Gaussian) -> Estimate:
        dim, pairs = len(gaussian.mean), self.noise.pairs
        total, slope, moments = 0.0, np.zeros(dim), np.zeros(gaussian.scale.shape)
        lost = patched = 0
        length = _pairs_at_once(dim)
        for first in range(0, pairs, length):
            some = slice(first, first + length)
            noise = self.noise[some]
            values, gradients = self.density(around(gaussian.mean, gaussian.offsets(noise)), some)
            sums = np.einsum("ijk->k", gradients)
            if not math.isfinite(sums.sum()):
                is_lost = np.isnan(values).any(axis=0)
                values, lost = values[:, ~is_lost], lost + int(is_lost.sum())
                patched += _patch(gradients, gaussian, noise)
                sums = np.einsum("ijk->k", gradients)
            total += values.sum()
            slope += sums
            moments += gaussian.moments(gradients[1] - gradients[0], noise)

        curvature = gaussian.whitened(moments) / (2 * pairs)
        gradient = np.concatenate([slope / (2 * pairs), gaussian.scale_gradient(curvature)])
        value = float(total) / (2 * max(pairs - lost, 1)) + gaussian.log_volume
        if 2 * patched > pairs or not math.isfinite(value + gradient.sum()):
            value = -math.inf
        return Estimate(gaussian, value, gradient, curvature, lost / pairs, patched / pairs)


def _patch(gradients: Vector, gaussian: Gaussian, noise: Vector) -> int:
    """Put the Gaussian's own gradient where a pair has none, and count those pairs.

    That pulls on neither the mean nor the scale, where a zero would widen the scale.
    """
    is_bad = ~(np.isfinite(gradients[0]) & np.isfinite(gradients[1]))
    pairs = np.flatnonzero(is_bad.any(axis=1))
    own = gaussian.log_density_gradient(noise[pairs])
    gradients[:, pairs] = np.where(is_bad[pairs], [own, -own], gradients[:, pairs])
    return len(pairs)


def _pairs_at_once(dim: int) -> int:
    least = min(_FEWEST_AT_ONCE, _MOST_ELEMENTS_AT_ONCE // dim)
    return max(_ELEMENTS_AT_ONCE // dim, least, 1)
