"""The latent half of a site with `obs_mask`.

NumPyro gives it an unknown for every entry, with no density at those that were observed. No sampler
can explore that improper posterior, so here those entries get no coordinates.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import Transform
from quincunx.probability.wrappers import ExpandedDistribution, MaskedDistribution
from quincunx.records import record, static


def only_gaps(distribution: Distribution) -> Distribution:
    """The same density. It is unchanged if it is discrete, or if its mask is not known yet."""
    masked = distribution
    while isinstance(masked, ExpandedDistribution):
        masked = masked.base_dist
    if not isinstance(masked, MaskedDistribution) or is_traced(masked.included):
        return distribution
    if masked.support.is_discrete:
        return distribution
    return _Gaps(masked.base_dist, np.broadcast_to(masked.included, distribution.batch_shape))


@record
class _Gaps(MaskedDistribution):
    @property
    def _bijection(self) -> Transform:
        return _IntoGaps(self.base_dist._bijection, np.nonzero(self.included.ravel())[0], self)

    def _as_latent(self, x: Array) -> Self:
        return self


@record
class _IntoGaps(Transform):
    """From one row for each gap. The other entries take the image of zero."""

    whole: Transform
    gaps: Numeric  # Their positions in the flattened batch.
    site: Distribution = static()

    @property
    def domain(self) -> Constraint:
        return constraints.independent(constraints.real, len(self.inverse_shape(())))

    @property
    def codomain(self) -> Constraint:
        return constraints.widen(self.whole.codomain, len(self.site.shape()))

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        batch, row = self.site.batch_shape, x.shape[1:]
        rows = jnp.zeros((np.prod(batch, dtype=int), *row)).at[self.gaps].set(x)
        y, log_det = self.whole.forward(rows.reshape(batch + row))
        return y, self._at_gaps(jnp.broadcast_to(log_det, batch)).sum()

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x, log_det = self.whole.inverse(y)
        return self._at_gaps(x), self._at_gaps(
            jnp.broadcast_to(log_det, self.site.batch_shape)
        ).sum()

    def inverse_shape(self, shape: Shape) -> Shape:
        row = self.whole.inverse_shape(self.site.shape())[len(self.site.batch_shape) :]
        return len(self.gaps), *row

    def _at_gaps(self, values: Array) -> Array:
        return values.reshape(-1, *values.shape[len(self.site.batch_shape) :])[self.gaps]
