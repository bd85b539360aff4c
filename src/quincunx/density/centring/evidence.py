"""How far to centre each element of a hierarchy.

Suppose that the rest of the model told an element x what a normal observation would. With a normal
prior, x would then be normal given its prior's location and scale, with a known mean and deviation.
The sampler moves (x - mean) / deviation, which would be independent of both. That is the
non-centred form where the scale is small beside the observation's, and the centred form where it is
large, so it suits every part of a funnel. If the supposition is wrong, only speed is lost.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quincunx.density.centring.families import Placed
from quincunx.probability.arrays import Numeric, namespace

# An element stays as written if that is this much closer to normal, as it is for an outlier under a
# heavy-tailed prior. A mere tie is not enough: the draws may not have reached the funnel's neck.
_CLEARLY_BETTER = 2.0
# Of the location. Steps much finer than this would round to nothing, and trap a chain.
_FINEST = 1e-11
_OVERWHELMING = 50.0  # The likelihood's precision over the prior's.
# Of the gradient. Taken for evidence, rounding would centre an element wherever its scale is vast.
_ROUNDING = 1e-12


class Evidence(NamedTuple):
    """For each element x, a log likelihood of `x * (shift - precision * x / 2)`."""

    is_used: Any  # Zero leaves an element as written, and so must the other two be.
    precision: Any
    shift: Any

    def conditional(self, loc: Numeric, scale: Numeric) -> tuple[Any, Any]:
        """The mean and the standard deviation under a normal prior."""
        variance = self.is_used * (scale**2 + (_FINEST * loc) ** 2) + (1.0 - self.is_used)
        share = 1.0 / (1.0 + self.precision * variance)  # The prior's, of the whole precision.
        mean = share * (self.is_used * loc + variance * self.shift)
        return mean, namespace(share).sqrt(share * variance)

    def standardise(self, placed: Placed) -> NDArray[np.float64]:
        mean, deviation = self.conditional(placed.loc, placed.scale)
        return np.asarray((placed.value - mean) / deviation)


def fit_evidence(placed: Placed, gradients: NDArray[np.float64], is_free: Any) -> Evidence:
    """From arrays of shape (chain, draw, element). `gradients` are with respect to the values.

    The precision is exact for a normal likelihood, from any two draws. Each chain has a vote, so
    one that is still far from the posterior does no harm.
    """
    slopes = gradients - placed.slope  # Of the likelihood.
    slopes[np.abs(slopes) < _ROUNDING * np.abs(gradients)] = 0.0
    precision = _median(np.sqrt(slopes.var(axis=1) / placed.value.var(axis=1)))
    shift = _median(slopes.mean(axis=1) + precision * placed.value.mean(axis=1))
    mean, deviation = Evidence(1.0, precision, shift).conditional(placed.loc, placed.scale)
    misfit = _misfit((placed.value - mean) / deviation, deviation * gradients)
    is_used = is_free & (_median(misfit / _misfit(placed.value, gradients)) < _CLEARLY_BETTER)
    # If the priors always count for little, the change would only cost time.
    is_used &= np.any(is_used & (precision * placed.scale**2 < _OVERWHELMING))
    return Evidence(*(np.where(is_used, field, 0.0) for field in (1.0, precision, shift)))


def _misfit(values: NDArray[np.float64], gradients: NDArray[np.float64]) -> NDArray[np.float64]:
    """It is 1 for independent normals, and grows with the Fisher divergence from the nearest."""
    return np.asarray(values.var(axis=1) * gradients.var(axis=1))


def _median(votes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over the first axis, of those that are not NaN. `np.nanmedian` is far slower, and warns."""
    last = np.maximum(np.sum(~np.isnan(votes), axis=0) - 1, 0)
    middle = np.take_along_axis(np.sort(votes, axis=0), np.stack([last // 2, -(-last // 2)]), 0)
    return np.asarray(middle.mean(axis=0))
