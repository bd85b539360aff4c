"""Distributions with a separate probability of zero."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, is_traced, namespace
from quincunx.probability.combinators.base import Modification, Moments
from quincunx.probability.combinators.composite import Atom, Composite
from quincunx.probability.combinators.gradients import refusing_weights
from quincunx.probability.combinators.intervals import tails_at
from quincunx.probability.combinators.supports import Point, Union, has_atoms, is_atom
from quincunx.probability.combinators.truncated import Truncated
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import (
    Constraint,
    IntegerInterval,
    extended_real,
    is_constant,
    unit_interval,
)
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.discrete.trials import LogOdds, Probability
from quincunx.probability.families.terms import float_type
from quincunx.records import record


@record
class _Gated(Modification, Composite):
    """Zero with probability `gate`, and otherwise a draw of `_rest`."""

    _: KW_ONLY
    gate: Numeric = parameter(unit_interval, default=None)
    gate_logits: Numeric = parameter(extended_real, default=None)

    @property
    @abstractmethod
    def _rest(self) -> Distribution: ...

    @abstractmethod
    def _log_prob_of_zero(self) -> Numeric: ...

    @property
    def support(self) -> Constraint:
        support = self.base_dist.support
        if isinstance(support, IntegerInterval) and is_constant(support.lower_bound, 0.0):
            return support
        return Union((IntegerInterval(0.0, 0.0) if support.is_discrete else Point(0.0), support))

    def _can_score(self, value: Numeric) -> Numeric:
        return True  # The rest knows its own support.

    def _log_density(self, value: Array) -> Numeric:
        rest, is_zero = self._rest, namespace(value).equal(value, 0.0)
        elsewhere = self._log_gates()[1] + rest._score(rest._keep(~is_zero, value))
        # An invalid parameter must spoil the zeros too.
        at_zero = jnp.asarray(self._log_prob_of_zero(), elsewhere.dtype)
        return jnp.where(is_zero & ~jnp.isnan(elsewhere), at_zero, elsewhere)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        gate_key, key = jax.random.split(key)
        noise = jax.random.uniform(gate_key, batch_shape, float_type(self))
        is_zero = jnp.log1p(-noise) <= self._log_gates()[0]
        draws = jnp.where(is_zero, 0, self._rest._simulate(key, batch_shape))
        if self.support.is_discrete:
            return draws
        gate = self.gate_logits if self.gate is None else self.gate
        return refusing_weights(f"{self.family}'s gate", draws, gate)

    def _decompose(self) -> tuple[Weights, Sequence[Distribution]]:
        return self._weights(), (Atom(0.0, validate_args=False), self._rest)

    def _weights(self) -> Weights:
        if self.gate is None:
            return Weights(self._log_gates(), are_logs=True)
        return Weights((self.gate, 1.0 - self.gate), are_logs=False)

    def _log_gates(self) -> tuple[Array, Array]:
        """The logarithms of the gate and of its complement."""
        if self.gate is None:
            return LogOdds(jnp.asarray(self.gate_logits)).log_sides()
        return Probability(jnp.asarray(self.gate)).log_sides()


@record
class ZeroInflatedDistribution(_Gated):
    """Zero with probability `gate`, and otherwise a draw of `base_dist`, which may be zero too."""

    @property
    def _rest(self) -> Distribution:
        return self._base

    def _log_prob_of_zero(self) -> Numeric:
        if not has_atoms(self._base.support):
            return self._log_gates()[0]
        own = jnp.where(is_atom(self._base.support, 0.0), self._base._score(0.0), -math.inf)
        return self._weights().mix([0.0, own])


@record
class Hurdle(_Gated):
    """Zero with probability `gate`, and otherwise a positive draw of `base_dist`."""

    def _prepare(self) -> None:
        super()._prepare()
        least = self._base_bounds[0]
        if not is_traced(least) and np.any(np.less(least, 0.0)):
            raise ModelError(
                f"Hurdle needs counts or positive values, but its {self.base_dist.family} can be "
                "negative. Truncate it at zero, or use ZeroInflatedDistribution."
            )

    @property
    def _rest(self) -> Distribution:
        base = self._base
        if not has_atoms(base.support):
            return base
        least = 1.0 if base.support.is_discrete else 4 * float(np.finfo(float_type(base)).tiny)
        return Truncated(base, least, validate_args=False)

    def _log_prob_of_zero(self) -> Numeric:
        return self._log_gates()[0]

    def _moments(self) -> Moments:
        """Leaving out the zeros divides both raw moments by what is left, so no sum is needed."""
        mean, variance = self._base._mean_and_variance()
        if has_atoms(self._base.support):
            log_zero, log_positive = tails_at(self._base, 0.0)
            scale = jnp.exp(-log_positive)
            mean *= scale
            shrinkage = jnp.where(jnp.isinf(mean), 0, mean) ** 2 * jnp.exp(log_zero)
            variance = jnp.maximum(variance * scale - shrinkage, 0)
        return self._weights().combine([(0.0, 0.0), (mean, variance)])
