"""Curved sets that parameters stay on. Each step is taken in the tangent space."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.least_squares import rotations

__all__ = ["Angle", "Euclidean", "Manifold", "Product", "Quaternion", "Sphere"]


class Manifold(ABC):
    """A point has `size` numbers, and can move in `tangent_size` directions."""

    size: int
    tangent_size: int

    @abstractmethod
    def plus(self, point: Array, step: Array) -> Array:
        """Where a step from the point leads. It must be differentiable at a step of zero."""


class Angle(Manifold):
    """Radians, kept in [-pi, pi)."""

    size = tangent_size = 1

    def plus(self, point: Array, step: Array) -> Array:
        return rotations.wrap_angle(point + step)


class Quaternion(Manifold):
    """Of length 1, as `(w, x, y, z)` or else `(x, y, z, w)`. A step is an angle-axis vector."""

    size, tangent_size = 4, 3

    def __init__(self, *, scalar_last: bool = False) -> None:
        self._shift = int(scalar_last)

    def plus(self, point: Array, step: Array) -> Array:
        turn = rotations.quaternion_from_angle_axis(step)
        turned = rotations.quaternion_multiply(turn, jnp.roll(point, self._shift))
        return jnp.roll(turned, -self._shift) / _length(point)


class Sphere(Manifold):
    """A vector of `size` numbers that keeps the length that it starts with."""

    def __init__(self, size: int = 3) -> None:
        self.size, self.tangent_size = size, size - 1

    def plus(self, point: Array, step: Array) -> Array:
        radius = _length(point)
        # The reflection that takes the first axis to the point takes the rest to its tangents.
        normal = point.at[0].add(jnp.where(point[0] < 0, -radius, radius))
        flat = jnp.concatenate([jnp.zeros(1), step])
        moved = point / radius + flat - normal * (2 * (normal @ flat) / (normal @ normal))
        return moved * (radius / _length(moved))


class Euclidean(Manifold):
    """Ordinary numbers, as a part of a `Product`."""

    def __init__(self, size: int) -> None:
        self.size = self.tangent_size = size

    def plus(self, point: Array, step: Array) -> Array:
        return point + step


class Product(Manifold):
    """Manifolds side by side, as a position and an orientation are in a pose."""

    def __init__(self, *factors: Manifold) -> None:
        self.factors = factors
        self.size = sum(factor.size for factor in factors)
        self.tangent_size = sum(factor.tangent_size for factor in factors)

    def plus(self, point: Array, step: Array) -> Array:
        points = jnp.split(point, np.cumsum([x.size for x in self.factors])[:-1])
        steps = jnp.split(step, np.cumsum([x.tangent_size for x in self.factors])[:-1])
        return jnp.concatenate([x.plus(*pair) for x, *pair in zip(self.factors, points, steps)])


@dataclass(frozen=True)
class Patch:
    """The points on one manifold, with a row of positions in the flat vector for each."""

    manifold: Manifold
    positions: np.ndarray


def patches(manifold: Manifold, positions: np.ndarray) -> list[Patch]:
    """Without products, so that one factor can have bounds or be constant."""
    if not isinstance(manifold, Product):
        return [] if isinstance(manifold, Euclidean) else [Patch(manifold, positions)]
    parts = np.split(positions, np.cumsum([x.size for x in manifold.factors])[:-1], axis=1)
    return [patch for pair in zip(manifold.factors, parts) for patch in patches(*pair)]


def _length(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector * vector))
