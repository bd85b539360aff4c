"""The two families of Gaussians. A draw is the mean plus the scale times standard normal noise.

A step is one vector: a change to the mean, and then a relative change to the scale. Gradients are
laid out likewise. So the units of the parameters matter to neither family.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from quincunx.optimize.target import Vector

_FLATTEST = 1e-2  # Of the curvatures that `rescaled` believes, so a scale grows at most tenfold.
# A unit change in the logarithm of a scale is worth this many standard deviations of a mean.
_ROOT_TWO = math.sqrt(2.0)


@dataclass(frozen=True)
class Gaussian(ABC):
    """Its methods take *curvature*: the mean of -gradient times noise, in whitened coordinates.

    By Stein's lemma that is the density's mean negative Hessian. At the optimum it is the identity.
    """

    mean: Vector
    scale: Vector

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of a step."""

    @property
    @abstractmethod
    def deviations(self) -> Vector:
        """The standard deviation of each coordinate."""

    @property
    @abstractmethod
    def log_volume(self) -> float:
        """The entropy, but for a constant."""

    @abstractmethod
    def offsets(self, noise: Vector) -> Vector:
        """From the mean, for each row of noise."""

    @abstractmethod
    def log_density_gradient(self, noise: Vector) -> Vector:
        """By the position, for each row of noise."""

    @abstractmethod
    def moments(self, gradients: Vector, noise: Vector) -> Vector:
        """The sum over rows of the products that the family has a use for."""

    @abstractmethod
    def whitened(self, gradient: Vector) -> Vector:
        """A gradient by the noise, from one by the position. It may be `moments` too."""

    @abstractmethod
    def scale_gradient(self, curvature: Vector) -> Vector:
        """Of the ELBO."""

    @abstractmethod
    def moved(self, step: Vector) -> Self: ...

    @abstractmethod
    def rescaled(self, curvature: Vector) -> Self:
        """With the scale that would be best if the density were Gaussian."""

    @abstractmethod
    def distances(self, other: Self) -> Vector:
        """For each mean and then each row of the scale, in standard deviations."""

    def natural(self, gradient: Vector) -> Vector:
        """The step that Fisher's metric makes of a gradient."""
        dim = len(self.mean)
        return np.concatenate([self.offsets(self.whitened(gradient[:dim])), gradient[dim:]])


class Diagonal(Gaussian):
    @property
    def size(self) -> int:
        return 2 * len(self.mean)

    @property
    def deviations(self) -> Vector:
        return self.scale

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum())

    def offsets(self, noise: Vector) -> Vector:
        return noise * self.scale

    def log_density_gradient(self, noise: Vector) -> Vector:
        return -noise / self.scale

    def moments(self, gradients: Vector, noise: Vector) -> Vector:
        products: Vector = np.einsum("ij,ij->j", gradients, noise)
        return products

    def whitened(self, gradient: Vector) -> Vector:
        return gradient * self.scale

    def scale_gradient(self, curvature: Vector) -> Vector:
        return (1.0 - curvature) / _ROOT_TWO

    def moved(self, step: Vector) -> Self:
        dim = len(self.mean)
        return type(self)(self.mean + step[:dim], self.scale * np.exp(step[dim:] / _ROOT_TWO))

    def rescaled(self, curvature: Vector) -> Self:
        return type(self)(self.mean, self.scale * _best_factors(curvature))

    def distances(self, other: Self) -> Vector:
        return np.abs([(other.mean - self.mean) / self.scale, np.log(other.scale / self.scale)])


class FullRank(Gaussian):
    """The scale is the covariance's lower Cholesky factor."""

    @property
    def size(self) -> int:
        return len(self.mean) * (len(self.mean) + 3) // 2

    @property
    def deviations(self) -> Vector:
        deviations: Vector = np.linalg.norm(self.scale, axis=1)
        return deviations

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale.diagonal()).sum())

    def offsets(self, noise: Vector) -> Vector:
        return noise @ self.scale.T

    def log_density_gradient(self, noise: Vector) -> Vector:
        return -np.asarray(np.linalg.solve(self.scale.T, noise.T), np.float64).T

    def moments(self, gradients: Vector, noise: Vector) -> Vector:
        return gradients.T @ noise

    def whitened(self, gradient: Vector) -> Vector:
        return self.scale.T @ gradient

    def scale_gradient(self, curvature: Vector) -> Vector:
        below = -curvature[_below_diagonal(len(self.mean))]
        return np.concatenate([(1.0 - curvature.diagonal()) / _ROOT_TWO, below])

    def moved(self, step: Vector) -> Self:
        dim = len(self.mean)
        factor = np.diag(np.exp(step[dim : 2 * dim] / _ROOT_TWO))
        factor[_below_diagonal(dim)] = step[2 * dim :]
        return type(self)(self.mean + step[:dim], self.scale @ factor)

    def rescaled(self, curvature: Vector) -> Self:
        values, vectors = np.linalg.eigh(0.5 * (curvature + curvature.T))
        # Unlike Cholesky's, this way to a triangle does not square the condition number.
        upper = np.asarray(np.linalg.qr((vectors * _best_factors(values)).T, mode="r"))
        return type(self)(self.mean, self.scale @ (upper.T * np.sign(upper.diagonal())))

    def distances(self, other: Self) -> Vector:
        whitened = np.linalg.solve(self.scale, other.mean - self.mean)
        return np.abs([whitened, np.log(other.deviations / self.deviations)])


def _best_factors(curvatures: Vector) -> Vector:
    """Where the density is convex there is no best scale, so it is doubled."""
    return np.where(curvatures > 0.0, np.maximum(curvatures, _FLATTEST) ** -0.5, 2.0)


@lru_cache(maxsize=4)
def _below_diagonal(dim: int) -> NDArray[np.bool_]:
    return np.tri(dim, k=-1, dtype=bool)
