"""Multinomial NUTS (Hoffman and Gelman, 2014; Betancourt, 2017), one step at a time.

Number a trajectory's points in the order they are made, from 0. Point n completes one subtree for
each trailing 1 in n's binary digits, so a stack with one entry per level replaces recursion.
Integration only runs forwards: to grow the other way, the whole trajectory is turned round.
Momenta are whitened by the metric, which makes kinetic energy and U-turns plain dot products.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx import splitmix
from quincunx.compiler.jaxpr.rows import row, with_row
from quincunx.mcmc.control import when
from quincunx.mcmc.integrator import DIVERGENT_ENERGY_ERROR, End, Integrator, Step, ValueAndGrad
from quincunx.mcmc.metrics import Metric
from quincunx.records import record

_LARGEST_LOG_WEIGHT = 600.0  # Keeps sums of weights finite while a chain falls from its start.


@record
class Point:
    """A candidate for the next draw."""

    position: Array
    gradient: Array
    log_density: Array
    energy: Array


@record
class Span:
    """What the U-turn criterion needs of consecutive points: their momenta."""

    first: Array
    last: Array
    total: Array


@record
class Trajectory:
    """The tree is the part that is complete, and the subtree is the part that will double it."""

    front: End
    back: End
    # By level, the span that awaits its sibling. Or only the newest, if the caller keeps the stack.
    unmerged: Span
    tree_choice: Point
    tree_weight: Array
    subtree_choice: Point
    subtree_weight: Array
    initial_energy: Array
    total_acceptance: Array
    worst_error: Array  # In the energy. Infinite if a step met a spike.
    steps: Array
    gradients: Array  # More than the steps, if any was refined.
    depth: Array
    diverged: Array
    rejected: Array  # A divergence into a point with no finite density, which `front` still holds.
    stopped: Array  # By a U-turn, a divergence or a step that has no way back.
    stream: Array

    @property
    def acceptance_rate(self) -> Array:
        return self.total_acceptance / self.steps

    @property
    def is_divergent(self) -> Array:
        return self.diverged | (self.worst_error > DIVERGENT_ENERGY_ERROR)


def restart(trajectory: Trajectory, metric: Metric, dim: Array) -> Trajectory:
    """Begin a trajectory at the point that the last one chose, with fresh momentum."""
    point = trajectory.tree_choice
    stream, momentum = splitmix.normal(trajectory.stream, dim, len(point.position))
    energy = 0.5 * jnp.sum(momentum**2) - point.log_density
    force = metric.whiten(point.gradient)
    return replace(
        trajectory,
        # The momentum is symmetric, so the first direction needs no coin.
        front=End(point.position, momentum, force, energy),
        back=End(point.position, -momentum, force, energy),
        unmerged=_store(trajectory.unmerged, 0, Span(momentum, momentum, momentum)),
        tree_choice=replace(point, energy=energy),
        tree_weight=jnp.ones(()),
        subtree_weight=jnp.zeros(()),
        initial_energy=energy,
        total_acceptance=jnp.zeros(()),
        worst_error=jnp.zeros(()),
        steps=jnp.zeros((), int),
        gradients=jnp.zeros((), int),
        depth=jnp.zeros((), int),
        diverged=jnp.zeros((), bool),
        rejected=jnp.zeros((), bool),
        stopped=jnp.zeros((), bool),
        stream=stream,
    )


def is_finished(trajectory: Trajectory, max_depth: Array) -> Array:
    return trajectory.stopped | (trajectory.depth >= max_depth)


def extend(
    trajectory: Trajectory, value_and_grad: ValueAndGrad, integrator: Integrator
) -> Trajectory:
    """Add one point, nearly always at the cost of one gradient."""
    return add(trajectory, integrator.step(trajectory.front, value_and_grad), _merge_subtrees)[0]


def add(
    trajectory: Trajectory, step: Step, merge: Callable[[Trajectory], tuple[Trajectory, Array]]
) -> tuple[Trajectory, Array]:
    """Take in the point that a step from the front has reached. Also return its span's level."""
    steps, gradients = trajectory.steps + 1, trajectory.gradients + 1 + step.extra_gradients
    point = Point(step.end.position, step.gradient, step.log_density, step.end.energy)
    trajectory = _weigh(
        replace(trajectory, front=step.end, steps=steps, gradients=gradients), point
    )
    # Stopping here leaves the subtree unfinished, so none of its points can be chosen.
    trajectory = replace(
        trajectory,
        stopped=trajectory.diverged | ~step.is_reversible,
        # A spike does not stop it, since the way back would not.
        worst_error=jnp.where(step.met_spike, np.inf, trajectory.worst_error),
    )
    trajectory, level = merge(trajectory)
    return when(level > trajectory.depth, _double, trajectory), level


def _weigh(trajectory: Trajectory, point: Point) -> Trajectory:
    """Make the point the subtree's choice with a probability of its share of the weight."""
    error = point.energy - trajectory.initial_energy
    # A gradient that is not finite reaches the energy through the momentum.
    diverged = ~((error > -np.inf) & (error <= DIVERGENT_ENERGY_ERROR))
    weight = jnp.where(diverged, 0.0, jnp.exp(jnp.minimum(-error, _LARGEST_LOG_WEIGHT)))
    subtree_weight = trajectory.subtree_weight + weight
    stream, chance = splitmix.uniform(trajectory.stream)
    is_chosen = chance * subtree_weight < weight
    return replace(
        trajectory,
        subtree_choice=when(is_chosen, lambda _: point, trajectory.subtree_choice),
        subtree_weight=subtree_weight,
        total_acceptance=trajectory.total_acceptance + jnp.minimum(weight, 1.0),
        worst_error=jnp.maximum(trajectory.worst_error, error),
        diverged=diverged,
        rejected=~jnp.isfinite(point.log_density),
        stream=stream,
    )


def _merge_subtrees(trajectory: Trajectory) -> tuple[Trajectory, Array]:
    """Merge all that the newest point completes, up to any U-turn. Return the level reached."""
    last = trajectory.front.momentum
    Merging = tuple[Array, Array, Array, Array]

    def has_sibling(merging: Merging) -> Array:
        level, stopped, _, _ = merging
        return ((trajectory.steps >> level) & 1 == 1) & ~stopped

    def merge(merging: Merging) -> Merging:
        level, _, first, total = merging
        earlier = _load(trajectory.unmerged, level)
        turned = turns(earlier, Span(first, last, total))
        return level + 1, turned, earlier.first, earlier.total + total

    start = (jnp.zeros((), int), trajectory.stopped, last, last)
    level, stopped, first, total = lax.while_loop(has_sibling, merge, start)
    unmerged = _store(trajectory.unmerged, level, Span(first, last, total))
    return replace(trajectory, unmerged=unmerged, stopped=stopped), level


def turns(earlier: Span, later: Span) -> Array:
    """Test the whole, and each half with one point of the other, for turns across the join."""

    def doubles_back(first: Array, last: Array, total: Array) -> Array:
        return (jnp.sum(first * total) <= 0.0) | (jnp.sum(last * total) <= 0.0)

    return (
        doubles_back(earlier.first, later.last, earlier.total + later.total)
        | doubles_back(earlier.first, later.first, earlier.total + later.first)
        | doubles_back(earlier.last, later.last, earlier.last + later.total)
    )


def _double(trajectory: Trajectory) -> Trajectory:
    """Take the subtree into the tree, favouring its choice, and pick the next direction."""
    stream, chance = splitmix.uniform(trajectory.stream)
    stream, coin = splitmix.uniform(stream)
    moves = chance * trajectory.tree_weight < trajectory.subtree_weight
    doubled = replace(
        trajectory,
        tree_choice=when(moves, lambda _: trajectory.subtree_choice, trajectory.tree_choice),
        tree_weight=trajectory.tree_weight + trajectory.subtree_weight,
        subtree_weight=jnp.zeros(()),
        depth=trajectory.depth + 1,
        stream=stream,
    )
    return when(~trajectory.stopped & (coin < 0.5), _turn_round, doubled)


def _turn_round(trajectory: Trajectory) -> Trajectory:
    front, back, depth = trajectory.back, trajectory.front, trajectory.depth
    tree = Span(-back.momentum, front.momentum, -_load(trajectory.unmerged, depth).total)
    unmerged = _store(trajectory.unmerged, depth, tree)
    return replace(trajectory, front=front, back=back, unmerged=unmerged)


def _load(stack: Span, level: Array) -> Span:
    if stack.total.ndim == 1:
        return stack
    span: Span = jax.tree.map(lambda rows: row(rows, level), stack)
    return span


def _store(stack: Span, level: Array | int, span: Span) -> Span:
    if stack.total.ndim == 1:
        return span
    stored: Span = jax.tree.map(lambda rows, value: with_row(rows, level, value), stack, span)
    return stored
