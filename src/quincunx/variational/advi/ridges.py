"""The correlations that a diagonal Gaussian lacks, as a guide for the steps of its mean.

Correlated parameters make a ridge, along which the ELBO rises so slowly that a climb would crawl,
or stop far from the top.
"""

import numpy as np

from quincunx.optimize.target import Vector
from quincunx.variational.advi.densities import Density, around
from quincunx.variational.advi.gaussians import Gaussian
from quincunx.variational.advi.noise import Noise

_SPARE_PAIRS = 12
_FLATTEST = 1e-7  # Its square is at the level of rounding.


def pairs_to_survey(dim: int) -> int:
    return dim + _SPARE_PAIRS


def survey(density: Density, gaussian: Gaussian, noise: Noise) -> Vector | None:
    """An estimate of the inverse of the negative Hessian, unless some gradient is not finite.

    In whitened coordinates the covariance of the gradients is about the square of that Hessian.
    Unlike a direct estimate, its root is positive, and noise can only make it more cautious.
    """
    every_pair = slice(None)
    _, gradients = density(around(gaussian.mean, gaussian.offsets(noise[every_pair])), every_pair)
    slopes = gaussian.whitened(gradients[0] - gradients[1]) / 2.0
    slopes = slopes[np.isfinite(slopes).all(axis=1)]
    covariance = slopes.T @ slopes / len(slopes)
    if len(slopes) < len(gaussian.mean) or not np.isfinite(covariance).all():
        return None
    squares, directions = np.linalg.eigh(covariance)
    factor = gaussian.offsets((directions * np.maximum(squares, _FLATTEST**2) ** -0.25).T)
    return factor.T @ factor
