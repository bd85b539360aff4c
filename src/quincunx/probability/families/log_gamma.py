"""The logarithm of a Gamma variable, which stays exact where the variable itself underflows."""

import jax.numpy as jnp
from jax import Array, lax

from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.gamma import Chi2, Gamma
from quincunx.probability.families.stretches import Stretch
from quincunx.probability.families.terms import positive_exp
from quincunx.probability.transforms import Transform
from quincunx.probability.wrappers import ExpandedDistribution, Independent
from quincunx.records import record
from quincunx.special import gamma_log_quantile, trigamma


def exact_logarithm(distribution: Distribution) -> Distribution | None:
    """The distribution of the logarithm, for the families that can do without the value."""
    if isinstance(distribution, ExpandedDistribution | Independent):
        inner = exact_logarithm(distribution.base_dist)
        return inner and distribution._with(base_dist=inner)
    if isinstance(distribution, Gamma | Chi2):
        return _LogGamma(distribution, validate_args=distribution.validate_args)
    return None


@record
class _LogGamma(Distribution):
    gamma: Gamma | Chi2
    support = constraints.TransformedReal()

    @property
    def batch_shape(self) -> Shape:
        return self.gamma.batch_shape

    @property
    def family(self) -> str:
        return self.gamma.family

    def _log_density(self, value: Array) -> Numeric:
        return self.gamma._with_arrays()._gamma_log_density(positive_exp(value), value) + value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return self.gamma._with_arrays()._draw_log(key, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        concentration = jnp.asarray(self.gamma.concentration)
        return lax.digamma(concentration) - self._log_rate, trigamma(concentration)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        log_unit = value + self._log_rate
        return self.gamma._with_arrays()._gamma_tails(positive_exp(log_unit), log_unit)

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        return gamma_log_quantile(self.gamma.concentration, log_cdf, log_sf) - self._log_rate

    @property
    def _bijection(self) -> Transform:
        return _StretchTransform(self.gamma._with_arrays()._stretch)

    @property
    def _log_rate(self) -> Array:
        return jnp.log(self.gamma.rate)


@record
class _StretchTransform(Transform):
    stretch: Stretch

    @property
    def codomain(self) -> Constraint:
        return constraints.real

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        return self.stretch.forward(x)

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self.stretch.inverse(y)
        return x, -self.stretch.forward(x)[1]
