"""What the discrete families share: care over the rounding of counts and of steps."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, is_traced
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.alternatives import WithAlternatives
from quincunx.records import record

# By the size of a float. Terms like k log(k) cancel in a textbook formula, and up to these counts
# they leave an error near 1e-5 in float32 and 1e-11 in float64.
_SMALL_COUNT = {4: 16, 8: 4096}
# The rounding errors, in units of the last place, that a probability may bring to a quantile.
_STEP_TOLERANCE = 8


@record
class Discrete(WithAlternatives):
    """The hooks work in the widest float, since float32 rounds counts above 2^24.

    Results then return to the type of the continuous parameters.
    """

    # Not a field. Whether the counts being scored are known to suit the textbook formula, which is
    # cheaper, and takes the logarithm of a shared parameter only once.
    _has_small_counts = False

    _alternatives = ("probs", "logits")

    def _derived(self, name: str) -> Array:
        return self._converted().astype(self._result_type())

    def _converted(self) -> Array:
        raise NotImplementedError

    @property
    def _has_logits(self) -> bool:
        return vars(self).get("logits") is not None

    def _count_limit(self, value: Numeric) -> Numeric:
        """What no count in the density of `value` exceeds."""
        return value

    def _score(self, value: Numeric) -> Numeric:
        limit, small = self._count_limit(value), _SMALL_COUNT[jnp.result_type(float).itemsize]
        is_small = not is_traced(limit) and bool(np.all(np.asarray(limit) <= small))
        log_prob = Distribution._score(self._with(_has_small_counts=is_small), _widened(value))
        return log_prob.astype(self._result_type(value))

    def _tails(self, value: Numeric) -> tuple[Array, Array]:
        lower, upper = super()._tails(_widened(value))
        return lower.astype(self._result_type(value)), upper.astype(self._result_type(value))

    def _invert(self, log_cdf: Array, log_sf: Array) -> Numeric:
        slack = _STEP_TOLERANCE * float(np.finfo(self._result_type(log_cdf)).eps)
        quantile = super()._invert(_widened(log_cdf) * (1 + slack), _widened(log_sf) * (1 - slack))
        return quantile.astype(self._result_type(log_cdf))

    def _mean_and_variance(self) -> tuple[Numeric, Numeric]:
        mean, variance = super()._mean_and_variance()
        return mean.astype(self._result_type()), variance.astype(self._result_type())

    def _with_arrays(self) -> Self:
        return self._with(**{name: jnp.asarray(x, float) for name, x, _ in self._parameters()})

    def _result_type(self, *values: Numeric) -> Any:
        """As JAX would promote, except that counts, which arrive as float64, widen nothing."""
        continuous = [x for _, x, constraint in self._parameters() if not constraint.is_discrete]
        choices = continuous, [*jax.tree.leaves(self), *values]
        return min((jnp.result_type(float, *xs) for xs in choices), key=lambda t: t.itemsize)


def _widened(value: Numeric) -> Numeric:
    return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)
