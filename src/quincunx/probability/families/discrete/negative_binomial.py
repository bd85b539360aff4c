"""Counts that vary more than a Poisson's, and the wait for a first success."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import (
    extended_real,
    nonnegative,
    nonnegative_integer,
    positive,
    unit_interval,
)
from quincunx.probability.distribution import parameter
from quincunx.probability.draws import log_gamma_draws
from quincunx.probability.families.alternatives import WithGivenMean
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.overdispersion import (
    log_dispersed_drop,
    log_dispersed_peak,
)
from quincunx.probability.families.discrete.saddle import refined
from quincunx.probability.families.discrete.samplers import poisson_draws
from quincunx.probability.families.discrete.trials import (
    Chance,
    LogOdds,
    Trials,
    negligible_log_odds,
)
from quincunx.probability.noise import fresh_noise
from quincunx.records import record
from quincunx.special import log1mexp, log_beta_tails
from quincunx.special.elementary import log1p_ratio


class _SuccessesBeforeFailures(Discrete):
    """The successes that come before a number of failures, which need not be whole."""

    support = nonnegative_integer

    @property
    @abstractmethod
    def _failures(self) -> Array: ...

    @property
    @abstractmethod
    def _chance(self) -> Chance: ...

    def _log_density(self, value: Array) -> Numeric:
        failures = self._failures
        # Minus the greatest value that `log_sequence` takes at any chance.
        entropy = failures * log1p_ratio(value, failures)
        entropy += value * log1p_ratio(failures, jnp.maximum(value, 1.0))
        textbook = self._chance.log_sequence(value, failures) + entropy
        drop = refined(textbook, self._chance.log_drop(value, failures))
        return log_dispersed_peak(value, failures) + drop

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        log_success, log_failure = self._chance.log_sides()
        return _gamma_poisson_draws(key, self._failures, log_success - log_failure, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = self._chance.sides()
        mean = self._failures * success / failure
        return mean, mean / failure

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        upper, lower = self._chance.log_race(value + 1.0, self._failures)
        return lower, upper


@record
class NegativeBinomial(Trials, _SuccessesBeforeFailures):
    """The number of ones before `total_count` zeros. `probs` or `logits` are those of a one."""

    total_count: Numeric = parameter(positive)
    probs: Numeric = parameter(unit_interval, default=None)
    logits: Numeric = parameter(extended_real, default=None)

    @property
    def _failures(self) -> Array:
        return jnp.asarray(self.total_count)


@record
class GammaPoisson(_SuccessesBeforeFailures):
    """A Poisson count whose rate is Gamma(concentration, rate)."""

    concentration: Numeric = parameter(positive)
    rate: Numeric = parameter(positive, default=1.0)

    @property
    def _failures(self) -> Array:
        return jnp.asarray(self.concentration)

    @property
    def _chance(self) -> Chance:
        return LogOdds(-jnp.log(self.rate))


@record
class NegativeBinomial2(WithGivenMean, Discrete):
    """The variance is `mean + mean**2 / concentration`."""

    mean: Numeric = parameter(nonnegative)
    concentration: Numeric = parameter(positive)
    support = nonnegative_integer

    def _log_density(self, value: Array) -> Numeric:
        drop = log_dispersed_drop(value, self.concentration, self.mean)
        return log_dispersed_peak(value, self.concentration) + drop

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        log_scale = jnp.log(self.mean) - jnp.log(self.concentration)
        return _gamma_poisson_draws(key, self.concentration, log_scale, batch_shape)

    def _moments(self) -> tuple[Numeric, Numeric]:
        return self.mean, self.mean * (1.0 + self.mean / self.concentration)

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        total = self.mean + self.concentration
        sides = self.mean / total, self.concentration / total
        upper, lower = log_beta_tails(value + 1.0, self.concentration, *sides)
        return lower, upper


@record
class Geometric(Trials):
    """The number of zeros before the first one. `probs` or `logits` are those of a one."""

    probs: Numeric = parameter(unit_interval, default=None)
    logits: Numeric = parameter(extended_real, default=None)
    support = nonnegative_integer

    def _log_density(self, value: Array) -> Numeric:
        return self._chance.log_sequence(1.0, value)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        _, log_failure = self._chance.log_sides()
        uniform = fresh_noise(key, batch_shape).uniform(log_failure.dtype)
        return abs(jnp.log(uniform) / log_failure).astype(int)

    def _moments(self) -> tuple[Numeric, Numeric]:
        success, failure = self._chance.sides()
        return failure / success, failure / success / success

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        log_success, _ = self._chance.log_sides()
        upper = self._chance.log_sequence(0.0, value + 1.0)
        # Where no two successes are plausible their chances add, even if they have underflowed.
        as_sum = log_success + jnp.log1p(value)
        adds = (as_sum < -negligible_log_odds(value)) | (value == 0.0)
        return jnp.where(adds, as_sum, log1mexp(jnp.where(adds, -1.0, upper))), upper

    def _quantile(self, log_cdf: Array, log_sf: Array) -> Numeric:
        _, log_failure = self._chance.log_sides()
        return jax.lax.stop_gradient(jnp.maximum(jnp.ceil(abs(log_sf / log_failure)) - 1.0, 0.0))


def _gamma_poisson_draws(key: Array, concentration: Array, log_scale: Array, shape: Shape) -> Array:
    first, second = jax.random.split(key)
    log_rate = log_gamma_draws(first, concentration, shape, log_scale.dtype) + log_scale
    return jnp.asarray(poisson_draws(second, jnp.exp(log_rate), shape))
