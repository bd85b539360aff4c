"""The count of events that occur independently."""

from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import nonnegative, nonnegative_integer
from quincunx.probability.distribution import parameter
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.saddle import log_drop, log_factorial, log_peak, refined
from quincunx.probability.families.discrete.samplers import poisson_draws
from quincunx.probability.families.terms import times_log
from quincunx.records import record, static
from quincunx.special import log_gamma_tails


@record
class Poisson(Discrete):
    """`is_sparse` is NumPyro's hint for speed, and changes nothing here."""

    rate: Numeric = parameter(nonnegative, is_logged=True)
    is_sparse: bool = static(default=False, kw_only=True)
    support = nonnegative_integer

    def _log_density(self, value: Array) -> Numeric:
        textbook = times_log(value, self.rate) - self.rate - log_factorial(value)
        if self._has_small_counts:
            return textbook
        return refined(textbook, log_peak(value) + log_drop(value, self.rate))

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return poisson_draws(key, self.rate, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.rate, self.rate

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        upper, lower = log_gamma_tails(value + 1.0, self.rate)
        return lower, upper
