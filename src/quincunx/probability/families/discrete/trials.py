"""The chance of success in one trial, kept as it was given: converting it would lose digits."""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.saddle import log_drop
from quincunx.probability.families.terms import times_log, times_log_complement, with_limit
from quincunx.special import log1mexp, log_beta_tails
from quincunx.special.elementwise import Pair


class Probability(NamedTuple):
    probs: Array

    def sides(self) -> Pair:
        """The probabilities of a success and of a failure."""
        return self.probs, 1.0 - self.probs

    def log_sides(self) -> Pair:
        return times_log(1.0, self.probs), times_log_complement(1.0, self.probs)

    def log_outcome(self, outcome: Array) -> Array:
        return self.log_sequence(outcome, 1.0 - outcome)

    def log_sequence(self, successes: Numeric, failures: Numeric) -> Array:
        """The log probability of so many of each, in one particular order."""
        return times_log(successes, self.probs) + times_log_complement(failures, self.probs)

    def log_drop(self, successes: Array, failures: Array) -> Array:
        """`log_sequence` less its maximum over all chances, without cancellation."""
        trials, (success, failure) = successes + failures, self.sides()
        return log_drop(successes, trials * success) + log_drop(failures, trials * failure)

    def log_race(self, successes: Array, failures: Array) -> Pair:
        """The log probabilities that so many successes come before so many failures, or after."""
        return log_beta_tails(successes, failures, *self.sides())


class LogOdds(NamedTuple):
    """Has the methods of `Probability`."""

    logits: Array

    def sides(self) -> Pair:
        return sigmoid(self.logits), sigmoid(-self.logits)

    def log_sides(self) -> Pair:
        return _log_sigmoids(self.logits)

    def log_outcome(self, outcome: Array) -> Array:
        return log_outcome(self.logits, outcome)

    def log_sequence(self, successes: Numeric, failures: Numeric) -> Array:
        log_success, log_failure = self.log_sides()
        return repeated(successes, log_success) + repeated(failures, log_failure)

    def log_drop(self, successes: Array, failures: Array) -> Array:
        trials = successes + failures
        first, second = (
            log_drop(count, trials * side, log_mean=jnp.log(trials) + log_side)
            for count, side, log_side in zip((successes, failures), self.sides(), self.log_sides())
        )
        return first + second

    def log_race(self, successes: Array, failures: Array) -> Pair:
        # Beyond the limit a chance may underflow, but the unlikely result is a power of it.
        limit = negligible_log_odds(self.logits)
        is_low, is_high = self.logits < -limit, self.logits > limit
        held = jnp.where(is_low, -limit, jnp.where(is_high, limit, self.logits))
        wins, loses = log_beta_tails(successes, failures, *LogOdds(held).sides())
        wins += repeated(successes, jnp.where(is_low, self.logits + limit, 0.0))
        loses += repeated(failures, jnp.where(is_high, limit - self.logits, 0.0))
        rest = log1mexp(jnp.where(is_low, wins, jnp.where(is_high, loses, -1.0)))
        return jnp.where(is_high, rest, wins), jnp.where(is_low, rest, loses)


Chance: TypeAlias = Probability | LogOdds


class Trials(Discrete):
    """A family with the fields `probs` and `logits`, of which it is given one."""

    probs: Numeric
    logits: Numeric

    @property
    def _chance(self) -> Chance:
        return LogOdds(self.logits) if self._has_logits else Probability(self.probs)

    def _converted(self) -> Array:
        chance = self._with_arrays()._chance
        return chance.sides()[0] if self._has_logits else jnp.subtract(*chance.log_sides())


def negligible_log_odds(like: Array) -> float:
    """The size of a logit whose odds times any count are still tiny, and can still be squared."""
    return -0.45 * math.log(np.finfo(like.dtype).tiny)


def repeated(count: Numeric, log_probability: Array) -> Array:
    """`count * log_probability`, where an impossible event that never happens costs nothing."""
    is_impossible = log_probability == -math.inf
    return with_limit(count, jnp.where(is_impossible, 0.0, log_probability), is_impossible)


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    """JAX differentiates this through 1 - sigmoid(x), which rounds to zero for large x."""
    return jax.lax.logistic(x)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    (x,), (dx,) = primals, tangents
    return sigmoid(x), sigmoid(x) * sigmoid(-x) * dx


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    return jnp.minimum(x, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    (x,), (dx,) = primals, tangents
    return log_sigmoid(x), sigmoid(-x) * dx


@jax.custom_jvp
def _log_sigmoids(x: Array) -> Pair:
    """Of x and of -x, for the price of one."""
    shared = jnp.log1p(jnp.exp(-jnp.abs(x)))
    return jnp.minimum(x, 0.0) - shared, -jnp.maximum(x, 0.0) - shared


@_log_sigmoids.defjvp
def _log_sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (x,), (dx,) = primals, tangents
    return _log_sigmoids(x), (sigmoid(-x) * dx, -sigmoid(x) * dx)


@jax.custom_jvp
def log_outcome(logits: Array, outcome: Array) -> Array:
    """`log_sigmoid` of the signed logits. It is faster for exp not to wait for that sign."""
    agreement = (2.0 * outcome - 1.0) * logits
    return jnp.minimum(agreement, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(logits)))


@log_outcome.defjvp
def _log_outcome_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Pair:
    logits, outcome = primals
    odds = jnp.exp(-jnp.abs(logits))
    lesser = odds / (1.0 + odds)
    slope = jnp.where(logits >= 0.0, (outcome - 1.0) + lesser, outcome - lesser)
    return log_outcome(*primals), slope * tangents[0]
