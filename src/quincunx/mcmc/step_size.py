"""Tuning the step size by stochastic approximation, with Kesten's (1958) rule for the gain.

The gain falls only when acceptance crosses its target, so a step size that is far out, as it may
be after a change of metric, keeps moving quickly.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.records import record

FIRST_STEP_SIZE = 0.25
_FIRST_GAIN = 1.5
_GAIN_DECAY = 0.6
_CROSSINGS_KEPT = 0.7  # When the metric changes.
_MOST_CROSSINGS_ON_A_CLIMB = 4.0


@record
class Search:
    log_step: Array
    crossings: Array
    last_excess: Array
    total_log_step: Array  # Over the draws that count towards the final value.
    count: Array

    @staticmethod
    def begin() -> "Search":
        zero: Any = np.zeros(())
        return Search(zero + np.log(FIRST_STEP_SIZE), zero, zero, zero, zero)

    def update(self, excess: Array, counts: Array) -> "Search":
        """Learn by how much a trajectory's acceptance rate exceeded the target."""
        crossings = self.crossings + (excess * self.last_excess < 0.0)
        log_step = self.log_step + _FIRST_GAIN * (1.0 + crossings) ** -_GAIN_DECAY * excess
        total = counts * (self.total_log_step + log_step)  # A lengthened warm-up counts afresh.
        return Search(log_step, crossings, excess, total, counts * (self.count + 1.0))

    def unsettled(self, is_climbing: Array) -> "Search":
        most = jnp.where(is_climbing, _MOST_CROSSINGS_ON_A_CLIMB, np.inf)
        return replace(self, crossings=jnp.minimum(_CROSSINGS_KEPT * self.crossings, most))

    def step_size(self, is_final: Array) -> Array:
        return jnp.exp(jnp.where(is_final, self.total_log_step / self.count, self.log_step))
