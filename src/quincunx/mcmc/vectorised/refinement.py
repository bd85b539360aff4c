"""The integrator's refined step as a state machine, which takes one gradient at a time.

In the integrator's own loops, all chains would wait while one divides a step.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.mcmc.control import when
from quincunx.mcmc.integrator import (
    MOST_PARTS,
    End,
    Integrator,
    Step,
    ValueAndGrad,
    ends_on_spike,
    is_accurate,
)
from quincunx.records import record


@record
class Refinement:
    found: Step  # The undivided step, until an accurate one replaces it.
    probe: End  # How far this attempt has come.
    parts: Array  # Of this attempt.
    made: Array  # Of those.
    rivals: Array  # The most parts to try on the way back. Zero on the way there.
    spent: Array

    @staticmethod
    def idle(end: End) -> "Refinement":
        scalar: Any = np.array
        none = scalar(0, np.int64)
        found = Step(end, end.energy, end.force, none, scalar(True), scalar(False))
        return Refinement(found, end, scalar(1, np.int64), none, none, none)

    def advanced(
        self, front: End, integrator: Integrator, value_and_grad: ValueAndGrad
    ) -> tuple["Refinement", Array]:
        """One gradient later, and whether `found` is now what `integrator.step` would give."""
        is_returning = self.rivals > 0
        origin = when(is_returning, lambda _: self.found.end.reversed(), front)
        start = when(self.made > 0, lambda _: self.probe, origin)
        step = integrator.leapfrog(start, value_and_grad, integrator.step_size / self.parts)

        is_whole = self.made + 1 == self.parts
        succeeds = is_whole & (is_accurate(origin, step) | ~integrator.may_refine)
        is_last = self.parts == jnp.where(is_returning, self.rivals, MOST_PARTS)
        ends_search = succeeds | (is_whole & is_last)
        is_done = ends_search & (is_returning | (self.parts == 1))

        is_better = ~is_returning & (succeeds | (self.parts == 1))
        found = when(is_better, lambda _: step, self.found)
        is_spike = integrator.may_refine & ends_on_spike(origin, step)
        met_spike = jnp.where(self.spent == 0, is_spike, self.found.met_spike)
        found = replace(found, met_spike=met_spike)
        rivals = jnp.where(succeeds, self.parts >> 1, MOST_PARTS)
        after = Refinement(
            replace(found, extra_gradients=self.spent, is_reversible=~(is_returning & succeeds)),
            probe=step.end,
            parts=jnp.where(ends_search, 1, jnp.where(is_whole, 2 * self.parts, self.parts)),
            made=jnp.where(is_whole, 0, self.made + 1),
            rivals=jnp.where(is_done, 0, jnp.where(ends_search, rivals, self.rivals)),
            spent=jnp.where(is_done, 0, self.spent + 1),
        )
        return after, is_done
