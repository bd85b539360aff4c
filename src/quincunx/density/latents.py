"""Running a model with its latent sites set from unconstrained values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import limits
from quincunx.density.gibbs.structure import Structure, structure_of
from quincunx.errors import ModelError
from quincunx.model.handlers import trace
from quincunx.model.site import Site
from quincunx.model.steps import at_step
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import IdentityTransform, IndependentTransform, Transform
from quincunx.probability.validation import errors_at
from quincunx.special.elementary import LOG_SQRT_TWO_PI

# The notes that a latent site carries out of its loops.
PIECE, LOG_JACOBIAN, IS_USED = "piece", "log_jacobian", "is_used"


@dataclass(frozen=True)
class Piece:
    """What the density takes for a latent site: unconstrained numbers, or the whole ones it is."""

    name: str
    shape: Shape  # With the steps of any loops first.
    is_discrete: bool
    # The least and greatest values of any element of a discrete one. Either may be infinite.
    bounds: tuple[float, float] = (-np.inf, np.inf)
    structure: Structure | None = None  # Of a discrete one.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return np.int64 if self.is_discrete else np.float64

    def idle_log_density(self, value: Array) -> Numeric:
        """A proper density for elements whose branch is not taken, so they integrate to 1."""
        if not self.is_discrete:
            return -0.5 * value**2 - LOG_SQRT_TWO_PI
        low, high = self.bounds
        if np.isfinite(high - low):
            return jnp.where((low <= value) & (value <= high), -np.log(high - low + 1.0), -np.inf)
        if np.isfinite(low):
            return jnp.where(low <= value, -np.log(2.0) * (value - low + 1.0), -np.inf)
        return -np.log(2.0) * jnp.abs(value) - np.log(3.0)


@dataclass(frozen=True)
class Latent:
    """A site that is waiting for its piece. In a loop it stands for one step."""

    site: Site
    distribution: Distribution
    transform: Transform  # From the piece to the site's value.

    @property
    def step_shape(self) -> Shape:
        return self.transform.inverse_shape(self.distribution.shape())

    @property
    def piece(self) -> Piece:
        name, shape = self.site.name, self.site.steps + self.step_shape
        if not self.distribution.support.is_discrete:
            return Piece(name, shape, is_discrete=False)
        low, high = self.bounds
        widest = float(np.min(low, initial=np.inf)), float(np.max(high, initial=-np.inf))
        return Piece(name, shape, True, widest, structure_of(self.site, self.distribution))

    @property
    def bounds(self) -> tuple[Numeric, Numeric]:
        """Of each element. Those that are not known are infinite."""
        elementwise = constraints.without_independence(self.distribution.support)
        if elementwise.event_dim:
            return -np.inf, np.inf
        low, high = constraints.bounds(elementwise)
        return -np.inf if is_traced(low) else low, np.inf if is_traced(high) else high

    def from_whole(self, find: Callable[[Piece], Numeric]) -> Numeric:
        """This step's part of the piece that `find`, called outside all loops, returns."""
        piece = self.piece
        return at_step(self.site, partial(find, piece), self.step_shape, piece.dtype)


class LatentTrace(trace):
    """A trace that gives each latent site the value of the piece that `choose` returns for it.

    `forgotten` are the model's parameters that the data left at a default of None.
    """

    def __init__(self, choose: Callable[[Latent], Numeric], forgotten: tuple[str, ...]) -> None:
        super().__init__()
        self._choose, self._forgotten = choose, forgotten

    def process(self, site: Site) -> Site:
        site = super().process(site)
        distribution = site.distribution
        if site.is_given is not None:
            raise ModelError(
                f"{site.place} has values for only the first of its {site.steps[0]} steps. Fit "
                "the steps that were observed, and give the longer loop to predict."
            )
        if distribution is None or site.value is not None:
            return site
        self._check_is_meant_to_be_latent(site)
        with errors_at(site.place, site.indices):
            distribution = distribution.validated(for_density=True)
            is_discrete = distribution.support.is_discrete
            transform = IdentityTransform() if is_discrete else distribution._bijection
            value = self._choose(Latent(site, distribution, transform))
        notes = {**site.notes, PIECE: value}
        if any(level.kind == "cond" for level in site.levels):
            notes[IS_USED] = jnp.ones(np.shape(value), bool)
        if not _is_identity(transform):
            value, notes[LOG_JACOBIAN] = transform.forward(value)

        if np.shape(value) != distribution.shape():
            raise ModelError(
                f"{site.place} has shape {distribution.shape()}, but its bounds have shape "
                f"{np.shape(value)}. Give the distribution the shape of its bounds."
            )
        if not is_discrete:
            distribution = distribution._as_latent(notes[PIECE])
        return replace(site, distribution=distribution, value=value, notes=notes)

    def finish(self, site: Site) -> None:
        super().finish(site)
        if len(self.sites) > (most := limits.most_sites()):
            limits.refuse_as_too_long(f"{site.place} takes the model past {most:,} sites.")

    def _check_is_meant_to_be_latent(self, site: Site) -> None:
        if site.lacks_observation and self._forgotten:
            names = [site.name] if site.name in self._forgotten else self._forgotten
            raise ModelError(
                f"{site.place} has nothing to observe, because "
                f"{' or '.join(map(repr, names))} is missing from the data and defaults to None. "
                f"Supply it, or pass {{{names[0]!r}: None}} to sample the site as an unknown."
            )


def chooser(inputs: Mapping[str, Numeric]) -> Callable[[Latent], Numeric]:
    return lambda latent: latent.from_whole(lambda piece: inputs[piece.name])


def _is_identity(transform: Transform) -> bool:
    while isinstance(transform, IndependentTransform):
        transform = transform.base_transform
    return isinstance(transform, IdentityTransform)
