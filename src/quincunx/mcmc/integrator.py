"""The leapfrog step, and its refinement where the posterior is too sharply curved for it.

A step that changes the energy by much is taken again as 2, 4, 8 or more smaller ones (Bou-Rabee,
Carpenter, Kleppe and Liu, arXiv 2506.18746). The sampler stays exact if the way back would be
divided alike, so that is checked. Momenta are whitened by the metric.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.mcmc.control import when
from quincunx.mcmc.metrics import Metric
from quincunx.records import record

ValueAndGrad = Callable[[Array], tuple[Array, Array]]

_TOLERANCE = 5.0  # For one step's change of energy.
DIVERGENT_ENERGY_ERROR = 1000.0
MOST_PARTS = 32


@record
class End:
    """One end of a trajectory, with its momentum pointing outwards."""

    position: Array
    momentum: Array
    force: Array  # The whitened gradient.
    energy: Array

    def reversed(self) -> "End":
        return replace(self, momentum=-self.momentum)


@record
class Step:
    end: End
    log_density: Array
    gradient: Array
    extra_gradients: Array  # That refining it took.
    is_reversible: Array
    met_spike: Array  # Whether refining it has hidden a divergence that must be reported.


@record
class _Attempt:
    step: Step
    is_accurate: Array
    next_parts: Array


@record
class Integrator:
    metric: Metric
    step_size: Array
    may_refine: Array

    def step(self, start: End, value_and_grad: ValueAndGrad) -> Step:
        step = self.leapfrog(start, value_and_grad, self.step_size)
        is_needed = self.may_refine & ~is_accurate(start, step)
        return when(is_needed, lambda coarse: self._refined(start, coarse, value_and_grad), step)

    def leapfrog(self, start: End, value_and_grad: ValueAndGrad, size: Array) -> Step:
        momentum = start.momentum + 0.5 * size * start.force
        position = start.position + size * self.metric.velocity(momentum)
        log_density, gradient = value_and_grad(position)
        force = self.metric.whiten(gradient)
        momentum = momentum + 0.5 * size * force
        end = End(position, momentum, force, 0.5 * jnp.sum(momentum**2) - log_density)
        false = jnp.zeros((), bool)
        return Step(end, log_density, gradient, jnp.zeros((), int), ~false, false)

    def _refined(self, start: End, coarse: Step, value_and_grad: ValueAndGrad) -> Step:
        """The coarsest accurate step. If there is none, as at a jump, the undivided one stands."""

        def search(origin: tuple[End, Array], _: None) -> tuple[tuple[End, Array], _Attempt]:
            found = self._divide(*origin, coarse, value_and_grad)
            found = when(~found.is_accurate, lambda last: replace(last, step=coarse), found)
            rivals = jnp.where(found.is_accurate, found.next_parts >> 2, MOST_PARTS)
            return (found.step.end.reversed(), rivals), found

        # There and back in one loop, so that XLA compiles the density only once more.
        _, both = lax.scan(search, (start, jnp.asarray(MOST_PARTS, int)), length=2)
        there: Step = jax.tree.map(lambda ways: ways[0], both.step)
        spent = jnp.sum(both.next_parts - 1)
        there = replace(there, met_spike=ends_on_spike(start, coarse))
        return replace(there, extra_gradients=spent, is_reversible=~both.is_accurate[1])

    def _divide(
        self, start: End, most: Array, like: Step, value_and_grad: ValueAndGrad
    ) -> _Attempt:
        """Try 1, 2, 4, ... parts, up to the `most`, until the step is accurate."""

        def attempt(last: _Attempt) -> _Attempt:
            def part(_: Array, step: Step) -> Step:
                return self.leapfrog(step.end, value_and_grad, self.step_size / last.next_parts)

            step = lax.fori_loop(0, last.next_parts, part, replace(last.step, end=start))
            return _Attempt(step, is_accurate(start, step), 2 * last.next_parts)

        none = _Attempt(like, jnp.zeros((), bool), jnp.ones((), int))
        return lax.while_loop(lambda at: ~at.is_accurate & (at.next_parts <= most), attempt, none)


def is_accurate(start: End, step: Step) -> Array:
    return jnp.abs(step.end.energy - start.energy) <= _TOLERANCE


def ends_on_spike(start: End, step: Step) -> Array:
    """Whether it diverged where the density is high, and not by overshooting to where it is low.

    Such a peak is too narrow for the finest parts, which only step over it and miss its mass.
    """
    fall = 0.5 * jnp.sum(start.momentum**2) - start.energy - step.log_density
    return (fall <= _TOLERANCE) & (step.end.energy - start.energy > DIVERGENT_ENERGY_ERROR)
