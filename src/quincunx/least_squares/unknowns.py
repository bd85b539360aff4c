"""The directions in which the parameters may move, and how a step in them is taken."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError, user_location
from quincunx.least_squares import selections
from quincunx.least_squares.linear import CONSTANT
from quincunx.least_squares.manifolds import Angle, Patch
from quincunx.least_squares.parameters import Parameters


class Unknowns:
    """Each plain parameter has a coordinate, and a point on a manifold has one for each tangent.

    A coordinate is known by a position in the flat vector, and those of a point take its first
    positions. The unknowns are the coordinates that are not constant.
    """

    def __init__(self, parameters: Parameters, bounds: Any, constant: Any, manifolds: Any) -> None:
        self.parameters = parameters
        self.lower, self.upper = selections.bound_vectors(bounds, parameters)
        self._has_bound = np.isfinite(self.lower) | np.isfinite(self.upper)
        is_free = ~selections.constant_mask(constant, parameters) & (self.lower < self.upper)
        self.is_bounded = bool((self._has_bound & is_free).any())
        self.is_coordinate = np.ones(parameters.size, bool)
        self.is_curved = np.zeros(parameters.size, bool)
        self._patches = []
        for patch in selections.manifold_patches(manifolds, parameters):
            self._check(patch, is_free)
            self.is_coordinate[patch.positions[:, patch.manifold.tangent_size :]] = False
            self.is_curved[patch.positions] = not isinstance(patch.manifold, Angle)
            if len(moving := patch.positions[is_free[patch.positions[:, 0]]]):
                self._patches.append(Patch(patch.manifold, moving))
        self.positions = np.flatnonzero(self.is_coordinate & is_free)
        self.dim = len(self.positions)
        lower, upper = self.lower[self.positions], self.upper[self.positions]
        self.bounds = (lower, upper) if self.is_bounded else None
        self.at_position = np.full(parameters.size, CONSTANT)
        self.at_position[self.positions] = np.arange(self.dim)

        # The unknowns that move each parameter.
        width = max((patch.manifold.tangent_size for patch in self._patches), default=1)
        self.movers = np.full((parameters.size, width), CONSTANT)
        self.movers[:, 0] = self.at_position
        for patch in self._patches:
            own = self._unknowns_of(patch)
            self.movers[patch.positions, : own.shape[1]] = own[:, None, :]

    def plus(self, x: Array, step: Array) -> Array:
        """The parameters after a step, cut off at their bounds."""
        moved = x + step if self.dim == len(x) else x.at[self.positions].add(step)
        if self.is_bounded:
            moved = jnp.clip(moved, self.lower, self.upper)
        for patch in self._patches:
            points = jax.vmap(patch.manifold.plus)(
                x[patch.positions], step[self._unknowns_of(patch)]
            )
            moved = moved.at[patch.positions].set(points)
        return moved

    def slopes(self, x: Array) -> Array:
        """How fast each parameter changes with each of its `movers`, and then a zero."""
        slopes = jnp.zeros((len(x), self.movers.shape[1] + 1)).at[:, 0].set(1.0)
        for patch in self._patches:
            zero = np.zeros(patch.manifold.tangent_size)
            slope = jax.vmap(jax.jacfwd(patch.manifold.plus, 1), (0, None))
            slopes = slopes.at[patch.positions, : len(zero)].set(slope(x[patch.positions], zero))
        return slopes

    def check_start(self, x: np.ndarray) -> None:
        is_fine = np.isfinite(x) & (self.lower <= x) & (x <= self.upper)
        if not is_fine.all():
            at = int(is_fine.argmin())
            raise ModelError(
                f"{user_location()}: {self.parameters.name(at)} starts at {x[at]}. Start it at a "
                f"finite value from {self.lower[at]} to {self.upper[at]}."
            )

    def _unknowns_of(self, patch: Patch) -> np.ndarray:
        return np.asarray(self.at_position[patch.positions[:, : patch.manifold.tangent_size]])

    def _check(self, patch: Patch, is_free: np.ndarray) -> None:
        free = is_free[patch.positions]
        faults = {
            "has a bound. Remove the bound or the manifold": self._has_bound[patch.positions],
            "is constant while the rest of its point is not. Hold the whole point, or none of it": (
                ~free & free.any(axis=1, keepdims=True)
            ),
            "is on another too. Give it one": self.is_curved[patch.positions],
        }
        for fault, where in faults.items():
            if where.any():
                raise ModelError(
                    f"{user_location()}: {self.parameters.name(patch.positions[where][0])} is on "
                    f"the manifold {type(patch.manifold).__name__}, but {fault}."
                )
