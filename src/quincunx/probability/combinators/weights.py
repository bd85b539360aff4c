"""Weighted sums over the parts of a mixture, in which a part of no weight does no harm."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.probability.arrays import Numeric, append_axes
from quincunx.probability.combinators.base import Moments
from quincunx.probability.families.terms import log_or_minus_infinity


@dataclass(frozen=True)
class Weights:
    """One array for each part, as are the quantities that they weigh.

    With an `axis`, each array holds many parts along it. Probabilities are kept as they were given,
    because the derivative in a weight of zero cannot pass through its logarithm.
    """

    values: Sequence[Numeric]
    are_logs: bool
    axis: int | None = None

    def mix(self, logs: Sequence[Numeric]) -> Array:
        """The logarithm of the weighted sum of their exponentials."""
        counted = self._counted(logs)
        top = lax.stop_gradient(self.most(counted))
        is_finite = jnp.isfinite(top)
        shift = self.spread(jnp.where(is_finite, top, 0))
        if self.are_logs:
            terms = [_capped_exp(log - shift) for log in counted]
        else:
            terms = [w * _capped_exp(log - shift) for w, log in zip(self.values, logs)]
        return top + jnp.log(jnp.where(is_finite, self.total(terms), 1))

    def given(self, log_likelihoods: Sequence[Numeric]) -> "Weights":
        """By Bayes's rule. They are all zero if the evidence is impossible."""
        log_evidence = self.mix(log_likelihoods)
        shift = self.spread(jnp.where(log_evidence == -math.inf, 0, log_evidence))
        logs = self.values if self.are_logs else map(log_or_minus_infinity, self.values)
        values = [log + (likelihood - shift) for log, likelihood in zip(logs, log_likelihoods)]
        return replace(self, values=values, are_logs=True)

    def combine(self, moments: Sequence[Moments]) -> Moments:
        """The mean and variance of the mixture, from those of its parts."""
        means, variances = zip(*moments)
        mean = self._average(means)
        centre = self.spread(_finite_part(mean))
        # The variance of a part is already infinite or NaN wherever its mean is.
        spreads = [v + (_finite_part(m) - centre) ** 2 for m, v in zip(means, variances)]
        return mean, self._average(spreads)

    def over_events(self, event_dim: int) -> "Weights":
        """For quantities that have the axes of an event as well."""
        values = [append_axes(w, event_dim) for w in self.values]
        axis = None if self.axis is None else self.axis - event_dim
        return replace(self, values=values, axis=axis)

    def spread(self, value: Numeric) -> Numeric:
        """Line up a quantity of the whole with those of the parts."""
        if self.axis is None or np.ndim(value) == 0:
            return value
        shape = np.shape(value)
        position = len(shape) + self.axis + 1
        return value.reshape(*shape[:position], 1, *shape[position:])

    def total(self, terms: Sequence[Array]) -> Array:
        return self._reduce(jnp.add, jnp.sum, terms)

    def most(self, terms: Sequence[Array]) -> Array:
        return self._reduce(jnp.maximum, jnp.max, terms)

    def _reduce(
        self, pairwise: Callable[..., Array], along: Callable[..., Array], terms: Sequence[Array]
    ) -> Array:
        if self.axis is not None:
            terms = [along(term, axis=self.axis) for term in terms]
        return functools.reduce(pairwise, terms)

    def _counted(self, logs: Sequence[Numeric]) -> list[Array]:
        """The terms that may be the largest, with their weights if those are logs."""
        return [
            jnp.where(self._is_zero(w), -math.inf, w + log if self.are_logs else log)
            for w, log in zip(self.values, logs)
        ]

    def _average(self, quantities: Sequence[Numeric]) -> Array:
        terms = []
        for w, quantity in zip(self.values, quantities):
            # However small its weight, an infinite quantity makes the average infinite.
            ordinary = jnp.isfinite(quantity) | self._is_zero(w)
            weighted = (jnp.exp(w) if self.are_logs else w) * _finite_part(quantity)
            terms.append(jnp.where(ordinary, weighted, quantity))
        return self.total(terms)

    def _is_zero(self, weight: Numeric) -> Numeric:
        return weight == (-math.inf if self.are_logs else 0.0)


def _capped_exp(exponent: Array) -> Array:
    """Only terms that do not count are above zero. They, and their products, must stay finite."""
    cap = 0.25 * math.log(np.finfo(exponent.dtype).max)
    return jnp.exp(jnp.where(exponent > cap, cap, exponent))


def _finite_part(quantity: Numeric) -> Array:
    return jnp.where(jnp.isfinite(quantity), quantity, 0)
