"""The Levenberg-Marquardt iteration, written once for NumPy and for a compiled loop.

A step minimises `|J step + r|² + damping |D step|²`. `D` holds the norms of the Jacobian's columns,
so the path does not depend on the parameters' units.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

T = TypeVar("T")
Number = Any  # NumPy's or JAX's.
Vector = Any

_EPSILON = float(np.finfo(float).eps)
_LEAST_DAMPING, _MOST_DAMPING = 1e-32, 1e32
_LEAST_GAIN = 1e-3  # The share of its predicted decrease that a step must deliver.
_MOST_FUTILE_STEPS = 6
_PERFECT_FIT = 1e-28  # As a share of the first cost.
_FORGETFUL_BELOW = 1e-4  # Of damping. Above it, an unknown whose column shrinks stays damped.
_VANISHED = 1e-4  # A fall in a column's squared norm, beyond that of the cost.
_WARY_BELOW = 1e3  # Of damping.

# First dampings. A bold one saves most of a large problem's steps, or else wastes one.
BOLD, CAUTIOUS = 1e-8, 1e-4
STATIONARY = 1e-6  # The share of the cost that one unknown may still promise when steps fail.


class Status(IntEnum):
    RUNNING = 0
    TOLERANCE = 1
    ROUNDING = 2
    STALLED = 3
    FLAT = 4
    NOT_FINITE = 5


class Point(NamedTuple):
    x: Vector
    values: Vector  # Of the parameters at the unknowns' positions.
    cost: Number
    gradient: Vector
    curvature: Vector  # The squared norms of the Jacobian's columns.
    model: Any  # What else the engine needs to solve for a step.


class Limits(NamedTuple):
    tolerance: Number
    bounds: tuple[Vector, Vector] | None
    is_wary: bool = True  # Of plateaus. One of many unknowns is not worth holding up the rest.


class Memory(NamedTuple):
    """What an iteration leaves for the next. All are floats."""

    status: Number = float(Status.RUNNING)
    iterations: Number = 0.0
    first_cost: Number = np.nan
    damping: Number = CAUTIOUS
    relief: Number = 0.1  # The least that a good step multiplies the damping by.
    growth: Number = 2.0  # Of the damping, if the next step fails.
    predicted: Number = np.inf  # The decrease that the last step promised.
    least_predicted: Number = np.inf
    record_cost: Number = np.inf  # Each record is clearly below the last.
    futile_steps: Number = 0.0
    promise: Number = np.inf  # The most that moving one unknown alone would gain.


class State(NamedTuple):
    point: Point
    scales: Vector  # The squares of D.
    memory: Memory


class Engine(Protocol):
    xp: Any  # NumPy, or JAX's version of it.

    def choose(self, condition: Any, first: Callable[[], T], second: Callable[[], T]) -> T:
        """Calls one of the functions."""

    def visit(self, x: Vector, step: Vector) -> Point:
        """The point that a step leads to. Only its cost need be ready before it is `adopted`."""

    def adopted(self, point: Point) -> Point: ...

    def solve(self, point: Point, damping: Vector) -> Vector:
        """A step, in which infinite damping holds an unknown still. NaN if there is none."""

    def stretch(self, point: Point, step: Vector) -> Number:
        """`|J step|²`."""


def begin(engine: Engine, x: Vector, scales: Vector, memory: Memory) -> State:
    """Starts, with scales of zero, or resumes."""
    xp = engine.xp
    point = engine.adopted(engine.visit(x, xp.zeros_like(scales)))
    status = xp.where(
        xp.isfinite(point.cost + point.curvature.sum()), memory.status, float(Status.NOT_FINITE)
    )
    first_cost = xp.where(memory.iterations == 0, point.cost, memory.first_cost)
    return State(point, scales, memory._replace(status=status, first_cost=first_cost))


def iterate(engine: Engine, limits: Limits, state: State) -> State:
    xp, (point, scales, memory) = engine.xp, state
    scales = xp.maximum(
        point.curvature, xp.where(memory.damping < _FORGETFUL_BELOW, 0.5, 1.0) * scales
    )
    is_held = _is_held_by_bounds(xp, limits, point)
    step = _damped_step(engine, point, memory.damping * xp.where(scales > 0, scales, 1.0), is_held)
    move, expected = _kept_within_bounds(engine, limits, point, step)
    trial = engine.visit(point.x, move)
    verdict = _judge(xp, point, expected, point.cost - trial.cost)
    is_last = step.is_undamped & (step.predicted <= limits.tolerance * point.cost)

    def arrive() -> Point:
        last = point._replace(x=trial.x, cost=trial.cost)  # Its linear model is not needed.
        return engine.choose(is_last, lambda: last, lambda: engine.adopted(trial))

    arrived = engine.choose(verdict.is_accepted, arrive, lambda: point)
    is_regretted = verdict.is_accepted & _is_dead_end(xp, limits, point, arrived, memory)
    arrived = engine.choose(is_regretted, lambda: engine.adopted(point), lambda: arrived)
    verdict = verdict._replace(is_accepted=verdict.is_accepted & ~is_regretted)
    memory = _adapt_damping(xp, memory, step, verdict)
    memory = _test_convergence(xp, limits, State(point, scales, memory), step, is_held, verdict)
    return State(arrived, scales, memory)


class _Step(NamedTuple):
    move: Vector
    predicted: Number  # The decrease of the linear model's cost.
    resistance: Number  # The part of that decrease that is owed to the damping.

    @property
    def is_undamped(self) -> Any:
        """A short step proves nothing if it is the damping that keeps it short."""
        return self.resistance <= 0.25 * self.predicted


class _Verdict(NamedTuple):
    is_accepted: Any
    gain: Number  # The decrease, as a share of the expected one.
    floor: Number  # The cost of the residuals' rounding errors.
    noise: Number  # The rounding error of the cost.


def _is_held_by_bounds(xp: Any, limits: Limits, point: Point) -> Any:
    if limits.bounds is None:
        return False
    lower, upper = limits.bounds
    return xp.where(point.gradient > 0, point.values <= lower, point.values >= upper)


def _damped_step(engine: Engine, point: Point, damping: Vector, is_held: Any) -> _Step:
    move = engine.solve(point, engine.xp.where(is_held, np.inf, damping))
    resistance = (damping * move * move).sum()
    return _Step(move, 0.5 * (resistance - (point.gradient * move).sum()), resistance)


def _kept_within_bounds(
    engine: Engine, limits: Limits, point: Point, step: _Step
) -> tuple[Vector, Number]:
    """The move and its predicted decrease. A visit cuts a move off at the bounds."""
    if limits.bounds is None:
        return step.move, step.predicted
    xp, (lower, upper) = engine.xp, limits.bounds
    clipped = xp.clip(step.move, lower - point.values, upper - point.values)
    crosses = (clipped != step.move) & xp.isfinite(step.move)

    def decrease(move: Vector) -> Number:
        return -(point.gradient * move).sum() - 0.5 * engine.stretch(point, move)

    def better_of_two() -> tuple[Vector, Number]:
        """Sliding along the bounds may go uphill. Stopping at the first cannot."""
        share = xp.where(crosses, clipped / xp.where(crosses, step.move, 1.0), 1.0).min()
        shortened = step.move * share * (1 + 8 * _EPSILON)
        sliding, stopping = decrease(clipped), decrease(shortened)
        slides = (sliding >= stopping) | (share == 0)
        return xp.where(slides, step.move, shortened), xp.where(slides, sliding, stopping)

    return engine.choose(crosses.any(), better_of_two, lambda: (step.move, step.predicted))


def _judge(xp: Any, point: Point, expected: Number, decrease: Number) -> _Verdict:
    """A decrease too small for the cost to show is taken on trust, since the gradient shows it."""
    floor = (point.curvature * (_EPSILON * point.values) ** 2).sum()
    noise = 8 * _EPSILON * point.cost + 4 * xp.sqrt(floor) * xp.sqrt(point.cost)
    is_visible = expected > noise
    gain = xp.where(is_visible, decrease / xp.where(is_visible, expected, 1.0), 1.0)
    is_accepted = (gain > _LEAST_GAIN) & (decrease >= -noise) & (expected >= 0)
    return _Verdict(is_accepted, gain, floor, noise)


def _is_dead_end(xp: Any, limits: Limits, point: Point, arrived: Point, memory: Memory) -> Any:
    """Whether a derivative is not finite, or has all but vanished, as on an exponential's tail.

    There is no way back from such a plateau. If short steps lead there too, it is let be.
    """
    expected = point.curvature * (arrived.cost / point.cost)
    has_vanished = (arrived.curvature < _VANISHED * expected).any()
    is_wary = memory.damping < _WARY_BELOW
    return ~xp.isfinite(arrived.curvature.sum()) | (has_vanished & is_wary & limits.is_wary)


def _adapt_damping(xp: Any, memory: Memory, step: _Step, verdict: _Verdict) -> Memory:
    """Nielsen's rule, but quicker to relent until a step has failed, and to take hold after."""
    relief = xp.maximum(memory.relief, 1 - (2 * xp.minimum(verdict.gain, 1.0) - 1) ** 3)
    noticeable = 0.02 * step.predicted / step.resistance
    growth = xp.where(noticeable > memory.growth, noticeable, memory.growth)
    damping = memory.damping * xp.where(verdict.is_accepted, relief, growth)
    was_rash = ~verdict.is_accepted & (memory.iterations == 0) & (memory.damping < CAUTIOUS)
    damping = xp.where(was_rash, CAUTIOUS, damping)
    return memory._replace(
        iterations=memory.iterations + 1,
        damping=xp.minimum(xp.maximum(damping, _LEAST_DAMPING), _MOST_DAMPING),
        relief=xp.where(verdict.is_accepted, memory.relief, 1 / 3),
        growth=xp.where(verdict.is_accepted | was_rash, 2.0, 2 * memory.growth),
    )


def _test_convergence(
    xp: Any, limits: Limits, state: State, step: _Step, is_held: Any, verdict: _Verdict
) -> Memory:
    point, scales, memory = state
    is_invisible = step.predicted <= verdict.noise
    is_shrinking = is_invisible & (step.predicted < 0.9 * memory.least_predicted)
    # A visible decrease may only win back what steps taken on trust have lost.
    is_record = point.cost < memory.record_cost - verdict.noise
    is_useful = (verdict.is_accepted & is_shrinking) | is_record
    futile_steps = xp.where(is_useful, 0.0, memory.futile_steps + is_invisible)
    is_stuck = (futile_steps >= _MOST_FUTILE_STEPS) | (memory.damping >= _MOST_DAMPING)

    # A column may vanish at a minimum, as that of x² + 1 does, where the cost is still curved.
    curvature = xp.maximum(point.curvature, 1e-6 * scales)
    is_movable = (curvature > 0) & ~xp.asarray(is_held)
    slopes = xp.where(is_movable, point.gradient, 0.0)
    promise = 0.5 * (slopes * (slopes / xp.where(is_movable, curvature, 1.0))).max()
    # The floor misses rounding that comes of the data alone, which matters to a perfect fit.
    floor = 100 * verdict.floor + _PERFECT_FIT * memory.first_cost
    is_stationary = promise <= STATIONARY * point.cost + floor

    # In a curved valley the damping cannot be lowered, so the step is as long as it can be.
    is_bent = verdict.is_accepted & (verdict.gain < 0.9) & is_stationary
    is_small = step.predicted <= limits.tolerance * point.cost

    outcomes = [
        ((point.curvature.max() == 0) & (point.cost > 0), Status.FLAT),
        ((step.is_undamped | is_bent) & is_small, Status.TOLERANCE),
        (step.is_undamped & (step.predicted <= verdict.floor), Status.ROUNDING),
        (is_stuck & is_stationary, Status.ROUNDING),
        (is_stuck, Status.STALLED),
    ]
    status = float(Status.RUNNING)
    for applies, outcome in reversed(outcomes):
        status = xp.where(applies, float(outcome), status)
    return memory._replace(
        status=status,
        predicted=step.predicted,
        least_predicted=xp.where(is_shrinking, step.predicted, memory.least_predicted),
        record_cost=xp.where(is_record, point.cost, memory.record_cost),
        futile_steps=futile_steps,
        promise=promise,
    )
