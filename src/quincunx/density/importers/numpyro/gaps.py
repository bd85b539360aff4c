"""The latent half of a site with `obs_mask`.

NumPyro gives it an unknown for every entry, with no density at those that were observed. No sampler
can explore that improper posterior, so here those entries get no coordinates.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.density.log_density import LogDensity
from quincunx.model.statements import deterministic
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, is_traced
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import Transform
from quincunx.probability.wrappers import ExpandedDistribution, MaskedDistribution
from quincunx.records import record, static

_MASK = " (mask)"


class Gaps:
    """Finds the missing entries of a model's sites.

    A mask such as `~jnp.isnan(y)` is traced. So a first run records it as a deterministic site.
    """

    def __init__(self) -> None:
        self._masks: dict[str, Numeric] | None = None

    def only(self, name: str, distribution: Distribution) -> Distribution:
        """The same density. It is unchanged if it is discrete, or if its mask is not known."""
        masked = distribution
        while isinstance(masked, ExpandedDistribution):
            masked = masked.base_dist
        if not isinstance(masked, MaskedDistribution) or masked.support.is_discrete:
            return distribution
        mask = masked.included
        if self._masks is not None:
            mask = self._masks.get(name, mask)
        elif is_traced(mask):
            deterministic(name + _MASK, mask)
        if is_traced(mask) or np.shape(mask) != np.shape(masked.included):
            return distribution
        positions = np.flatnonzero(np.broadcast_to(mask, distribution.batch_shape))
        return _OnlyGaps(distribution, distribution.batch_shape, positions)

    def learn_masks(self, first: LogDensity) -> bool:
        """Keep those that depend on the data alone. Return whether the model must be run again."""
        terms = first.flat.terms
        recorded = {name: x for name, x in terms.results.values.items() if name.endswith(_MASK)}
        values = first.constrain(np.zeros(first.dim)) if recorded else {}
        self._masks = {
            name.removesuffix(_MASK): values[name]
            for name, result in recorded.items()
            if not terms.behind([result])
        }
        return bool(recorded)


@record
class _OnlyGaps(ExpandedDistribution):
    gaps: Numeric = None  # Their positions in the flattened batch.

    @property
    def _bijection(self) -> Transform:
        return _IntoGaps(self.base_dist._bijection, self.gaps, self)

    def _as_latent(self, x: Array) -> Self:
        return self


@record
class _IntoGaps(Transform):
    """From one row for each gap. The other entries take the image of zero."""

    whole: Transform
    gaps: Numeric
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
