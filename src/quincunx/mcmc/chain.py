"""One chain as a state machine, which can pause after any step and resume unchanged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx import splitmix
from quincunx.compiler.jaxpr.rows import with_row
from quincunx.mcmc import nuts
from quincunx.mcmc.control import when
from quincunx.mcmc.held import Held, HeldStart, Jump, new_held
from quincunx.mcmc.integrator import End, Integrator
from quincunx.mcmc.nuts import Point, Span, Trajectory
from quincunx.mcmc.settings import DEFAULT_TREE_DEPTH, Layout, Settings
from quincunx.mcmc.warmup import Tuning, adapt, max_depth, new_tuning, retreated
from quincunx.records import record

# A position, its log density and its gradient.
Start = tuple[NDArray[np.float64], float, NDArray[np.float64]]
# The log density and its gradient, of a position and then of the held vector if there is one.
Density = Callable[..., tuple[Array, Array]]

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
COLUMNS = {name: column for column, name in enumerate(STATISTICS)}
REJECTIONS_KEPT = 8


@record
class Chain:
    tuning: Tuning
    trajectory: Trajectory
    iterations: Array  # Finished so far, with warm-up.
    is_between_draws: Array
    held: Held | None = None

    @property
    def held_vectors(self) -> list[Array]:
        return [] if self.held is None else [self.held.vector]


@record
class Block:
    """What one call of `advance` has produced. Only the first `count` rows are filled."""

    positions: Array  # Each followed by the held vector.
    statistics: Array
    count: Array
    rejected_positions: Array  # The first few.
    rejections: Array
    iterations: Array  # Of the chain, so far.
    gradients: Array
    work: Array  # The gradients, and the cost of the jumps.


def new_chain(
    start: Start,
    stream: np.uint64,
    layout: Layout,
    held: Held | None = None,
) -> Chain:
    """A chain at a position, log density and gradient. It uses NumPy, which compiles nothing."""
    padded: Any = np.zeros((2, layout.size))
    position, gradient = padded
    dim = len(start[0])
    position[:dim], log_density, gradient[:dim] = start
    trajectory = idle_trajectory((position, log_density, gradient), stream, (layout.levels,))
    scalar: Any = np.array
    return Chain(new_tuning(gradient), trajectory, scalar(0, np.int64), scalar(True), held)


def idle_trajectory(start: Start, stream: np.uint64, stack: tuple[int, ...]) -> Trajectory:
    """One that has chosen the start. `stack` is the shape of its stack of spans."""
    position: Any = start[0]
    gradient: Any = start[2]
    blank: Any = np.zeros((*stack, len(position)))
    still: Any = np.zeros(len(position))
    zero: Any = np.zeros(())
    none: Any = np.zeros((), np.int64)
    false: Any = np.zeros((), bool)
    point = Point(position, gradient, zero + start[1], zero)
    end = End(position, still, still, zero)
    return Trajectory(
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
        gradients=none,
        depth=none,
        diverged=false,
        rejected=false,
        stopped=false,
        stream=stream,  # type: ignore[arg-type]
    )


def blank_chain(layout: Layout) -> Chain:
    """One with the shapes and types of all chains of this layout."""
    nowhere = np.zeros(0)
    held = new_held(HeldStart(nowhere, 0, 0), 0, layout.held) if layout.held else None
    return new_chain((nowhere, 0.0, nowhere), np.uint64(0), layout, held)


def advance(
    chain: Chain, settings: Settings, density: Density, layout: Layout, jump: Jump | None = None
) -> tuple[Chain, Block]:
    """Run until the pause, a full block, or the end of the budget."""

    def has_work(state: tuple[Chain, Block]) -> Array:
        chain, block = state
        has_room = (block.count < layout.block) & (block.work < settings.budget)
        return jnp.logical_and(has_room, chain.iterations < settings.pause)

    def work(state: tuple[Chain, Block]) -> tuple[Chain, Block]:
        if jump is not None:
            state = when(
                state[0].is_between_draws, lambda at: _jump(*at, settings, density, jump), state
            )
        chain, block = state
        chain, spent = _integrate(chain, settings, settings.budget - block.work, density)
        block = replace(block, gradients=block.gradients + spent, work=block.work + spent)
        return when(chain.is_between_draws, lambda at: _finish_draw(*at, settings), (chain, block))

    positions = jnp.zeros((layout.block, layout.size + layout.held))
    statistics = jnp.zeros((layout.block, len(STATISTICS)))
    none = jnp.zeros((), int)
    rejected = jnp.zeros((REJECTIONS_KEPT, layout.size + layout.held))
    empty = Block(
        positions,
        statistics,
        none,
        rejected,
        none,
        iterations=chain.iterations,
        gradients=none,
        work=none,
    )
    return lax.while_loop(has_work, work, (chain, empty))


def _jump(
    chain: Chain, block: Block, settings: Settings, density: Density, jump: Jump
) -> tuple[Chain, Block]:
    """Move the held variables, which changes the density that the next trajectory follows."""
    held, last = chain.held, chain.trajectory
    assert held is not None
    stream, own_stream = splitmix.fork(last.stream)
    lesson = jnp.where(chain.iterations < settings.warmup, chain.iterations + 1, -1)
    position, vector = jump(last.tree_choice.position, held.vector, own_stream, lesson)
    log_density, gradient = density(position, vector)
    point = Point(position, gradient, log_density, last.tree_choice.energy)
    trajectory = replace(last, tree_choice=point, stream=stream)
    return (
        replace(chain, trajectory=trajectory, held=replace(held, vector=vector)),
        replace(block, gradients=block.gradients + 1, work=block.work + 1 + held.cost),
    )


def _integrate(
    chain: Chain, settings: Settings, budget: Array, density: Density
) -> tuple[Chain, Array]:
    """Grow a trajectory as far as the budget allows. Return the gradients spent too."""
    # Warm-up has to feel what a step is too long for, and a low depth is meant to bound the cost.
    may_refine = (chain.iterations >= settings.warmup) & (settings.max_depth >= DEFAULT_TREE_DEPTH)
    metric = chain.tuning.estimator.metric
    integrator = Integrator(metric, chain.tuning.step_size, may_refine)
    depth = max_depth(chain.iterations, settings)
    before = when(
        chain.is_between_draws,
        lambda last: nuts.restart(last, metric, settings.dim),
        chain.trajectory,
    )
    limit = before.gradients + budget
    after = lax.while_loop(
        lambda now: ~nuts.is_finished(now, depth) & (now.gradients < limit),
        lambda now: nuts.extend(now, lambda x: density(x, *chain.held_vectors), integrator),
        before,
    )
    is_finished = nuts.is_finished(after, depth)
    spent = after.gradients - before.gradients
    return replace(chain, trajectory=after, is_between_draws=is_finished), spent


def _finish_draw(chain: Chain, block: Block, settings: Settings) -> tuple[Chain, Block]:
    done = chain.iterations + 1
    is_warming_up = done <= settings.warmup
    block = when(done > settings.first_kept, lambda block: _with_draw(block, chain), block)
    trajectory, point = chain.trajectory, chain.trajectory.tree_choice
    if chain.held is not None:
        point = replace(point, log_density=chain.held.damping * point.log_density)
        trajectory = replace(trajectory, tree_choice=point)
    tuning = when(
        is_warming_up & (settings.dim > 0),
        lambda tuning: adapt(tuning, trajectory, done, settings),
        chain.tuning,
    )
    tuning = when(~is_warming_up, lambda now: retreated(now, trajectory, settings), tuning)
    chain = replace(chain, tuning=tuning, iterations=done)
    return chain, replace(block, iterations=done)


def _with_draw(block: Block, chain: Chain) -> Block:
    def with_held(position: Array) -> Array:
        return jnp.concatenate([position, *chain.held_vectors])

    trajectory, point = chain.trajectory, chain.trajectory.tree_choice
    block = when(
        trajectory.rejected & (block.rejections < REJECTIONS_KEPT),
        lambda block: _with_rejection(block, with_held(trajectory.front.position)),
        block,
    )
    statistics = statistics_of(trajectory, chain.tuning.step_size)
    return replace(
        block,
        positions=with_row(block.positions, block.count, with_held(point.position)),
        statistics=with_row(block.statistics, block.count, statistics),
        count=block.count + 1,
    )


def statistics_of(trajectory: Trajectory, step_size: Array) -> Array:
    """A row of a block."""
    point = trajectory.tree_choice
    values = {
        "diverging": trajectory.is_divergent,
        "n_steps": trajectory.gradients,
        "lp": point.log_density,
        "energy": point.energy,
        "tree_depth": trajectory.depth,
        "step_size": step_size,
        "acceptance_rate": trajectory.acceptance_rate,
        "reached_max_treedepth": ~trajectory.stopped,
        "rejected": trajectory.rejected,
    }
    return jnp.stack([values[name].astype(float) for name in STATISTICS])


def _with_rejection(block: Block, position: Array) -> Block:
    positions = with_row(block.rejected_positions, block.rejections, position)
    return replace(block, rejected_positions=positions, rejections=block.rejections + 1)
