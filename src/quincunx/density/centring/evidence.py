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
from quincunx.density.centring.lenses import Lens
from quincunx.probability.arrays import Numeric, namespace

Rows = NDArray[np.float64]

# An element stays as written if that is this much closer to normal, as it is for an outlier under a
# heavy-tailed prior. A mere tie is not enough: the draws may not have reached the funnel's neck.
_CLEARLY_BETTER = 2.0
# Of the location. Steps much finer than this would round to nothing, and trap a chain.
_FINEST = 1e-11
_OVERWHELMING = 50.0  # The likelihood's precision over the prior's, or the reverse.
# Of the gradient. Taken for evidence, rounding would centre an element wherever its scale is vast.
_ROUNDING = 1e-12
_CHANCE = 3.0  # A squared correlation of this much over the number of draws may well be noise.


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

    def through(self, lens: Lens) -> "Evidence":
        """About x, if this is about `offset + gain * x`."""
        shift = lens.gain * (self.shift - self.precision * lens.offset)
        return Evidence(self.is_used, self.precision * lens.gain**2, shift)

    def standardise(self, placed: Placed) -> Rows:
        mean, deviation = self.conditional(placed.loc, placed.scale)
        return np.asarray((placed.value - mean) / deviation)


class Roles(NamedTuple):
    """For each element of the flat vector."""

    is_free: Any  # To be recentred.
    is_centred: Any  # As written.


def fit_evidence(placed: Placed, lens: Lens, gradients: Rows, roles: Roles) -> Evidence:
    """From arrays of shape (chain, draw, element). `gradients` are with respect to the values.

    The precision is exact for a normal likelihood, from any two draws. Each chain has a vote, so
    one that is still far from the posterior does no harm.
    """
    slopes = gradients - placed.slope  # Of the likelihood.
    slopes[np.abs(slopes) < _ROUNDING * np.abs(gradients)] = 0.0
    precision, shift = _normal_likelihood(
        lens.offset + lens.gain * placed.value, slopes / lens.gain
    )
    own = Evidence(1.0, precision, shift).through(lens)
    mean, deviation = own.conditional(placed.loc, placed.scale)
    recentred = (placed.value - mean) / deviation, deviation * gradients
    # A product of these is 1 for a normal, and grows with the Fisher divergence from the nearest.
    _, spreads = _moments(np.stack([*recentred, placed.value, gradients]))
    misfit = _median(spreads[0] * spreads[1] / (spreads[2] * spreads[3]))
    is_used = roles.is_free & (misfit < _CLEARLY_BETTER)
    # If the form as written always suits, the change would only cost time.
    strength = own.precision * placed.scale**2
    is_unsuited = np.where(roles.is_centred, strength, 1.0 / strength) < _OVERWHELMING
    is_used &= np.any(is_used & is_unsuited)
    return Evidence(*np.where(is_used, [np.ones_like(shift), precision, shift], 0.0))


def _normal_likelihood(values: Rows, slopes: Rows) -> tuple[Rows, Rows]:
    """The precision and the shift of the one whose slopes are most like these.

    Other elements also move the slopes. If this one hardly moves, as under strong shrinkage, that
    would pass for a high precision. So it is held to the greater of two bounds from below: the
    slopes' variance, and the share of their spread that goes with the values by more than chance.
    """
    means, variances = _moments(np.stack([values, slopes]))
    products = (values - means[0, :, None]) * (slopes - means[1, :, None])
    chance = min(_CHANCE / values.shape[1], 0.5)
    explained = (products.mean(axis=1) ** 2 / variances.prod(axis=0) - chance) / (1.0 - chance)
    ratio = np.sqrt(variances[1] / variances[0])
    precision = _median(np.minimum(ratio, np.fmax(variances[1], ratio * np.sqrt(explained))))
    return precision, _median(means[1] + precision * means[0])


def _moments(draws: Rows) -> tuple[Rows, Rows]:
    """Means and variances over the last axis but one, several times sooner than `np.var`."""
    weights = np.full(draws.shape[-2], 1.0 / draws.shape[-2])
    offsets = draws - draws[..., :1, :]  # Exactly zero for a chain that is stuck.
    means = weights @ offsets
    return draws[..., 0, :] + means, weights @ (offsets - means[..., None, :]) ** 2


def _median(votes: Rows) -> Rows:
    """Over the first axis, of those that are not NaN. `np.nanmedian` is far slower, and warns."""
    last, columns = np.maximum((votes == votes).sum(axis=0) - 1, 0), np.arange(votes.shape[1])
    ordered = np.sort(votes, axis=0)
    return np.asarray(0.5 * (ordered[last // 2, columns] + ordered[(last + 1) // 2, columns]))
