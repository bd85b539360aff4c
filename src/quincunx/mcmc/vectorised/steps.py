"""One chain's step, written for `vmap`, and the loop that takes all chains' steps together.

Under `vmap` a branch computes both sides and selects, and a loop runs as long as its longest chain.
So a step has no loop, and large arrays stay out of its branches: it writes one row of each, to an
index that is out of range if there is nothing to write.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.mcmc import nuts
from quincunx.mcmc.chain import STATISTICS, Start, idle_trajectory, statistics_of
from quincunx.mcmc.control import when
from quincunx.mcmc.integrator import Integrator, ValueAndGrad
from quincunx.mcmc.metrics import Metric
from quincunx.mcmc.nuts import Span, Trajectory
from quincunx.mcmc.step_size import Search
from quincunx.mcmc.vectorised.refinement import Refinement
from quincunx.mcmc.warmup import is_rough
from quincunx.records import record

# A GPU asks the host whether a `while` goes on, but not whether a loop of known length does.
STEPS_PER_TEST = 4


class Orders(NamedTuple):
    """What all chains are told for a burst. Trajectories are counted from 0, with warm-up."""

    first_kept: Any
    pause: Any
    max_depth: Any
    may_refine: Any
    may_tune: Any  # Each its own step size, towards the `target` rate of acceptance.
    target: Any
    budget: Any = 0  # Of steps.


@record
class Walker:
    """A chain. With a leading axis on every array, it is all of them."""

    trajectory: Trajectory  # With only its newest span.
    stack: Span  # From level 1 up. The span of level 0 is always the point before.
    refinement: Refinement
    search: Search
    is_between_draws: Array
    iterations: Array
    gradients: Array
    rough_draws: Array
    rejected_position: Array  # The first that was to be kept.
    has_rejected: Array


@record
class Draws:
    """What a chain has finished in a burst. Only the first `count` are filled."""

    positions: Array
    statistics: Array
    count: Array


def new_walker(start: Start, max_depth: int) -> Walker:
    """In NumPy. It has yet to be given a random stream."""
    trajectory = idle_trajectory(start, np.uint64(0), ())
    blank: Any = np.zeros((max(max_depth - 1, 1), len(start[0])))
    scalar: Any = np.array
    return Walker(
        trajectory,
        Span(blank, blank, blank),
        Refinement.idle(trajectory.front),
        Search.begin(),
        is_between_draws=scalar(True),
        iterations=scalar(0, np.int64),
        gradients=scalar(0, np.int64),
        rough_draws=scalar(0, np.int64),
        rejected_position=blank[0],
        has_rejected=scalar(False),
    )


def advance(
    walkers: Walker, metric: Metric, orders: Orders, density: ValueAndGrad, room: int
) -> tuple[Walker, Draws, Array]:
    """Step until all chains pause, one has filled its `room` for draws, or the budget is spent.

    Chains never read each other, so where this stops changes none. It also returns the steps taken.
    """
    step = jax.vmap(partial(_step, metric=metric, orders=orders, density=density))

    def has_work(state: tuple[Walker, Draws, Array]) -> Array:
        walkers, draws, steps = state
        has_room = (draws.count.max() < room) & (steps < orders.budget)
        return jnp.logical_and(has_room, walkers.iterations.min() < orders.pause)

    def work(state: tuple[Walker, Draws, Array]) -> tuple[Walker, Draws, Array]:
        walkers, draws = lax.fori_loop(0, STEPS_PER_TEST, lambda _, at: step(*at), state[:2])
        return walkers, draws, state[2] + STEPS_PER_TEST

    chains, dim = walkers.rejected_position.shape
    positions, statistics = (jnp.zeros((chains, room, n)) for n in (dim, len(STATISTICS)))
    empty = Draws(positions, statistics, jnp.zeros(chains, int))
    return lax.while_loop(has_work, work, (walkers, empty, jnp.zeros((), int)))


def _step(
    walker: Walker, draws: Draws, metric: Metric, orders: Orders, density: ValueAndGrad
) -> tuple[Walker, Draws]:
    """Spend one gradient, unless the chain must wait between two draws."""
    may_begin = (walker.iterations < orders.pause) & (draws.count < len(draws.positions))
    is_active = may_begin | ~walker.is_between_draws
    # Outside the branch, where `vmap` would give every chain a copy of the metric.
    restarted = nuts.restart(walker.trajectory, metric, jnp.asarray(draws.positions.shape[1]))
    # Restarting leaves the chosen point as it is, so a chain that waits need only keep its stream.
    before = when(walker.is_between_draws, lambda _: restarted, walker.trajectory)

    integrator = Integrator(metric, jnp.exp(walker.search.log_step), orders.may_refine & is_active)
    refinement, has_point = walker.refinement.advanced(before.front, integrator, density)
    has_point &= is_active
    merge = partial(_merge_all_levels, before.front.momentum, walker.stack)
    grown, level = nuts.add(before, refinement.found, merge)
    after = when(has_point, lambda _: grown, before)
    is_finished = has_point & nuts.is_finished(after, orders.max_depth)

    is_stacked = has_point & ~is_finished & (level > 0)
    stack = _with_row(is_stacked, level - 1, walker.stack, grown.unmerged)
    is_kept = is_finished & (walker.iterations >= orders.first_kept)
    draw = after.tree_choice.position, statistics_of(after, integrator.step_size)
    positions, statistics = _with_row(
        is_kept, draws.count, (draws.positions, draws.statistics), draw
    )

    excess = after.acceptance_rate - orders.target
    tune = partial(Search.update, excess=excess, counts=jnp.zeros((), bool))
    is_example = is_kept & after.rejected & ~walker.has_rejected
    stream = jnp.where(is_active, after.stream, walker.trajectory.stream)
    walker = Walker(
        # The newest span is never read again, and this lets XLA drop it from the loop.
        replace(after, stream=stream, unmerged=walker.trajectory.unmerged),
        stack,
        refinement,
        when(is_finished & orders.may_tune, tune, walker.search),
        is_between_draws=is_finished | ~is_active,
        iterations=walker.iterations + is_finished,
        gradients=walker.gradients + is_active,
        rough_draws=walker.rough_draws + (is_finished & is_rough(after)),
        rejected_position=jnp.where(is_example, after.front.position, walker.rejected_position),
        has_rejected=walker.has_rejected | is_example,
    )
    return walker, Draws(positions, statistics, draws.count + is_kept)


def _merge_all_levels(
    previous: Array, stack: Span, trajectory: Trajectory
) -> tuple[Trajectory, Array]:
    """Test every level for a U-turn, and heed those that the newest point completes."""
    last = trajectory.front.momentum
    spans = [Span(previous, previous, previous)]
    spans += [jax.tree.map(lambda rows, n=n: rows[n], stack) for n in range(len(stack.total))]
    merged = later = Span(last, last, last)
    level, stopped = jnp.zeros((), int), trajectory.stopped
    for number, earlier in enumerate(spans):
        has_sibling = (level == number) & ((trajectory.steps >> number) & 1 == 1) & ~stopped
        stopped |= has_sibling & nuts.turns(earlier, later)
        later = Span(earlier.first, last, earlier.total + later.total)
        merged = jax.tree.map(partial(jnp.where, has_sibling), later, merged)
        level += has_sibling
    return replace(trajectory, unmerged=merged, stopped=stopped), level


def _with_row(condition: Array, index: Array, arrays: Any, values: Any) -> Any:
    def written(array: Array, value: Array) -> Array:
        return array.at[jnp.where(condition, index, len(array))].set(value, mode="drop")

    return jax.tree.map(written, arrays, values)
