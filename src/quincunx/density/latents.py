"""Running a model with its latent sites set from unconstrained values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from quincunx.errors import ModelError
from quincunx.model.handlers import trace
from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import IdentityTransform, IndependentTransform, Transform
from quincunx.probability.validation import errors_at


@dataclass(frozen=True)
class Latent:
    """A site that is waiting for its piece of the flat vector."""

    site: Site
    distribution: Distribution
    transform: Transform  # From the piece to the site's value.

    @property
    def piece_shape(self) -> Shape:
        return self.transform.inverse_shape(self.distribution.shape())


class LatentTrace(trace):
    """A trace that gives each latent site the value of the piece that `choose` returns for it.

    `forgotten` are the model's parameters that the data left at a default of None.
    """

    def __init__(self, choose: Callable[[Latent], Numeric], forgotten: tuple[str, ...]) -> None:
        super().__init__()
        self._choose, self._forgotten = choose, forgotten
        self.pieces: dict[str, Numeric] = {}
        self.log_jacobians: dict[str, Numeric] = {}

    def process(self, site: Site) -> Site:
        site = super().process(site)
        distribution = site.distribution
        if distribution is None or site.value is not None:
            return site
        self._check_is_meant_to_be_latent(site, distribution)
        with errors_at(site.place):
            distribution = distribution.validated(for_density=True)
            latent = Latent(site, distribution, distribution._bijection)
            value = self.pieces[site.name] = self._choose(latent)
        site = replace(site, distribution=distribution._as_latent(value))
        if _is_identity(latent.transform):
            return replace(site, value=value)
        value, self.log_jacobians[site.name] = latent.transform.forward(value)
        if np.shape(value) != distribution.shape():
            raise ModelError(
                f"{site.place} has shape {distribution.shape()}, but its bounds have shape "
                f"{np.shape(value)}. Give the distribution the shape of its bounds."
            )
        return replace(site, value=value)

    def _check_is_meant_to_be_latent(self, site: Site, distribution: Distribution) -> None:
        if site.lacks_observation and self._forgotten:
            names = [site.name] if site.name in self._forgotten else self._forgotten
            raise ModelError(
                f"{site.place} has nothing to observe, because "
                f"{' or '.join(map(repr, names))} is missing from the data and defaults to None. "
                f"Supply it, or pass {{{names[0]!r}: None}} to sample the site as an unknown."
            )
        if distribution.support.is_discrete:
            raise ModelError(
                f"{site.place} is a discrete latent variable ({distribution.family}), which has "
                "no gradient to follow. Observe it with obs=, or sum it out in a factor."
            )


def _is_identity(transform: Transform) -> bool:
    while isinstance(transform, IndependentTransform):
        transform = transform.base_transform
    return isinstance(transform, IdentityTransform)
