"""The log probability of many binary outcomes that have the same logit."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def log_outcomes(logits: Array, ones: Array, zeros: Array) -> Array:
    """The counts are data. An impossible outcome that never happens costs nothing."""
    size, unlikely = jnp.abs(logits), jnp.where(logits >= 0.0, zeros, ones)
    surprise = jnp.where(unlikely == 0.0, 0.0, unlikely * size)
    return -(ones + zeros) * jnp.log1p(jnp.exp(-size)) - surprise


@log_outcomes.defjvp
def _log_outcomes_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    logits, ones, zeros = primals
    odds = jnp.exp(-jnp.abs(logits))
    expected = (ones + zeros) * (odds / (1.0 + odds))  # The count of the less likely outcome.
    slope = jnp.where(logits >= 0.0, expected - zeros, ones - expected)
    return log_outcomes(*primals), slope * tangents[0]
