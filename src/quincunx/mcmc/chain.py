"""One chain as a state machine, which can pause after any gradient and resume unchanged."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.rows import with_row
from quincunx.mcmc import nuts
from quincunx.mcmc.control import when
from quincunx.mcmc.nuts import End, Point, Span, Trajectory, ValueAndGrad
from quincunx.mcmc.settings import Layout, Settings
from quincunx.mcmc.warmup import Tuning, adapt, max_depth, new_tuning
from quincunx.records import record

# A position, its log density and its gradient.
Start = tuple[NDArray[np.float64], float, NDArray[np.float64]]

# ArviZ's names, in the order of a block's columns.
STATISTICS: dict[str, type] = {
    "diverging": np.bool_,
    "n_steps": np.int64,
    "lp": np.float64,
    "energy": np.float64,
    "tree_depth": np.int64,
    "step_size": np.float64,
    "acceptance_rate": np.float64,
    "reached_max_treedepth": np.bool_,
    "rejected": np.bool_,
}
REJECTIONS_KEPT = 8


@record
class Chain:
    settings: Settings
    tuning: Tuning
    trajectory: Trajectory
    iterations: Array  # Finished so far, with warm-up.
    is_between_draws: Array


@record
class Block:
    """What one call of `advance` has produced. Only the first `count` rows are filled."""

    positions: Array
    statistics: Array
    count: Array
    rejected_positions: Array  # The first few.
    rejections: Array
    iterations: Array
    gradients: Array


def new_chain(
    start: Start,
    stream: np.uint64,
    settings: Settings,
    layout: Layout,
) -> Chain:
    """A chain at a position, log density and gradient. It uses NumPy, which compiles nothing."""
    blank: Any = np.zeros((layout.levels, layout.size))
    zero: Any = np.zeros(())
    none: Any = np.zeros((), np.int64)
    false: Any = np.zeros((), bool)
    padded: Any = np.zeros((2, layout.size))
    position, gradient = padded
    position[: settings.dim], log_density, gradient[: settings.dim] = start
    point = Point(position, gradient, zero + log_density, zero)
    end = End(position, blank[0], blank[0])
    trajectory = Trajectory(
        front=end,
        back=end,
        unmerged=Span(blank, blank, blank),
        tree_choice=point,
        tree_weight=zero,
        subtree_choice=point,
        subtree_weight=zero,
        initial_energy=zero,
        total_acceptance=zero,
        worst_error=zero,
        steps=none,
        depth=none,
        diverged=false,
        rejected=false,
        stopped=false,
        stream=stream,  # type: ignore[arg-type]
    )
    return Chain(settings, new_tuning(gradient), trajectory, none, ~false)


def advance(
    chain: Chain, budget: Array, value_and_grad: ValueAndGrad, layout: Layout
) -> tuple[Chain, Block]:
    """Run until the chain ends, a block is full, or `budget` gradients have been spent."""
    settings = chain.settings

    def has_work(state: tuple[Chain, Block]) -> Array:
        chain, block = state
        has_draws_left = chain.iterations < settings.warmup + settings.draws
        return has_draws_left & (block.count < layout.block) & (block.gradients < budget)

    def work(state: tuple[Chain, Block]) -> tuple[Chain, Block]:
        chain, block = state
        chain, spent = _integrate(chain, budget - block.gradients, value_and_grad)
        block = replace(block, gradients=block.gradients + spent)
        return when(chain.is_between_draws, _finish_draw, (chain, block))

    positions = jnp.zeros((layout.block, layout.size))
    statistics = jnp.zeros((layout.block, len(STATISTICS)))
    none = jnp.zeros((), int)
    rejected = jnp.zeros((REJECTIONS_KEPT, layout.size))
    empty = Block(positions, statistics, none, rejected, none, iterations=none, gradients=none)
    return lax.while_loop(has_work, work, (chain, empty))


def _integrate(chain: Chain, budget: Array, value_and_grad: ValueAndGrad) -> tuple[Chain, Array]:
    """Grow a trajectory as far as the budget allows. Return the gradients spent too."""
    metric, step_size = chain.tuning.estimator.metric, chain.tuning.step_size
    depth = max_depth(chain.iterations, chain.settings)
    before = when(
        chain.is_between_draws,
        lambda last: nuts.restart(last, metric, chain.settings.dim),
        chain.trajectory,
    )
    limit = before.steps + budget
    after = lax.while_loop(
        lambda now: ~nuts.is_finished(now, depth) & (now.steps < limit),
        lambda now: nuts.extend(now, value_and_grad, metric, step_size),
        before,
    )
    is_finished = nuts.is_finished(after, depth)
    spent = after.steps - before.steps
    return replace(chain, trajectory=after, is_between_draws=is_finished), spent


def _finish_draw(state: tuple[Chain, Block]) -> tuple[Chain, Block]:
    chain, block = state
    done = chain.iterations + 1
    is_warming_up = done <= chain.settings.warmup
    block = when(~is_warming_up, lambda block: _with_draw(block, chain), block)
    tuning = when(
        is_warming_up,
        lambda tuning: adapt(tuning, chain.trajectory, done, chain.settings),
        chain.tuning,
    )
    chain = replace(chain, tuning=tuning, iterations=done)
    return chain, replace(block, iterations=block.iterations + 1)


def _with_draw(block: Block, chain: Chain) -> Block:
    trajectory, point = chain.trajectory, chain.trajectory.tree_choice
    values = {
        "diverging": trajectory.diverged,
        "n_steps": trajectory.steps,
        "lp": point.log_density,
        "energy": point.energy,
        "tree_depth": trajectory.depth,
        "step_size": chain.tuning.step_size,
        "acceptance_rate": trajectory.acceptance_rate,
        "reached_max_treedepth": ~trajectory.stopped,
        "rejected": trajectory.rejected,
    }
    block = when(
        trajectory.rejected & (block.rejections < REJECTIONS_KEPT),
        lambda block: _with_rejection(block, trajectory.front.position),
        block,
    )
    statistics = jnp.stack([values[name].astype(float) for name in STATISTICS])
    return replace(
        block,
        positions=with_row(block.positions, block.count, point.position),
        statistics=with_row(block.statistics, block.count, statistics),
        count=block.count + 1,
    )


def _with_rejection(block: Block, position: Array) -> Block:
    positions = with_row(block.rejected_positions, block.rejections, position)
    return replace(block, rejected_positions=positions, rejections=block.rejections + 1)
