"""Warm-up: when the metric and the step size learn from the draws, and what they aim for."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from quincunx.mcmc.control import when
from quincunx.mcmc.estimators import Estimator, new_estimator
from quincunx.mcmc.nuts import Point, Trajectory
from quincunx.mcmc.settings import Settings
from quincunx.mcmc.step_size import FIRST_STEP_SIZE, Search
from quincunx.records import record

_FIRST_FIT = 4.0
_FIT_SPACING = 1.25  # The ratio of one fit's iteration to the last one's.

# A rise in log density of this much per dimension is no fluctuation, and calls for an early fit.
_CLIMB = 2.0
_DRAWS_BETWEEN_EARLY_FITS = 6

# Shares of warm-up.
_SETTLED = 0.3
_LAST_FIT = 0.8
_AVERAGING = 0.82

# A smooth posterior never gives an energy error this large at a tuned step size.
_ROUGH_ENERGY_ERROR = 30.0
_CAUTION = 80.0  # One rough trajectory in this many halves the rate of rejection aimed for.
SMOOTH_DRAWS_ASSUMED = 30.0

# After warm-up, a trajectory is rough if refining took more gradients than halving two steps would.
# What each does to the step size, and the most that all of them do.
_MILD_REFINING = 8
_RETREAT = 0.88
_FURTHEST_RETREAT = 0.3

_FIRST_MAX_DEPTH = 3
_DRAWS_PER_EXTRA_DEPTH = 10


@record
class Tuning:
    estimator: Estimator
    step_size: Array
    search: Search
    next_fit: Array
    previous_fit: Array
    previous_level: Array  # The log density at that fit.
    rough_draws: Array

    def restarted(self, draws: Point, last: int) -> "Tuning":
        """In new coordinates, given the draws up to number `last`. Its next fit ends a climb."""
        scalar: Any = np.array
        estimator = self.estimator.knowing(draws, last)
        return replace(
            self, estimator=estimator, next_fit=scalar(0.0), previous_level=scalar(-np.inf)
        )


def new_tuning(gradient: NDArray[np.float64]) -> Tuning:
    scalar: Any = np.array
    return Tuning(
        new_estimator(gradient),
        step_size=scalar(FIRST_STEP_SIZE),
        search=Search.begin(),
        next_fit=scalar(_FIRST_FIT),
        previous_fit=scalar(0.0),
        previous_level=scalar(np.inf),
        rough_draws=scalar(0.0),
    )


def max_depth(finished: Array, settings: Settings) -> Array:
    """Early trees are kept short: it is cheaper to mend a poor metric than to make up for it."""
    early = _FIRST_MAX_DEPTH + lax.div(finished, _DRAWS_PER_EXTRA_DEPTH)
    is_capped = (finished < settings.warmup) & (early < settings.max_depth)
    return jnp.where(is_capped, early, settings.max_depth)


def adapt(tuning: Tuning, trajectory: Trajectory, iteration: Array, settings: Settings) -> Tuning:
    """Learn from the trajectory of warm-up's draw number `iteration`, counted from 1."""
    tuning = replace(tuning, estimator=tuning.estimator.observe(trajectory.tree_choice, iteration))
    tuning = _refit_if_due(tuning, trajectory.tree_choice.log_density, iteration, settings)
    return _tune_step_size(tuning, trajectory, iteration, settings)


def retreated(tuning: Tuning, trajectory: Trajectory, settings: Settings) -> Tuning:
    """After warm-up, roughness shows that the chain has found a place that needs smaller steps.

    They shrink only ten times, so the chain still converges. No step is small enough for a wall.
    """
    is_automatic = (settings.lowest_target < settings.highest_target) & (settings.warmup > 0)

    def smaller(step_size: Array) -> Array:
        tuned = tuning.search.step_size(is_final=jnp.ones((), bool))
        return jnp.maximum(_RETREAT * step_size, _FURTHEST_RETREAT * tuned)

    was_rough = is_rough(trajectory) | (trajectory.gradients - trajectory.steps > _MILD_REFINING)
    is_needed = is_automatic & was_rough & ~trajectory.rejected
    return replace(tuning, step_size=when(is_needed, smaller, tuning.step_size))


def is_rough(trajectory: Trajectory) -> Array:
    return trajectory.diverged | (trajectory.worst_error > _ROUGH_ENERGY_ERROR)


def _refit_if_due(tuning: Tuning, level: Array, iteration: Array, settings: Settings) -> Tuning:
    last_fit = jnp.floor(_LAST_FIT * settings.warmup)
    is_climbing = level - tuning.previous_level > _CLIMB * (settings.dim + 10)
    is_early = is_climbing & (iteration >= tuning.previous_fit + _DRAWS_BETWEEN_EARLY_FITS)
    is_due = ((tuning.next_fit <= iteration) | is_early) & (iteration <= last_fit)

    def refit(tuning: Tuning) -> Tuning:
        following = _FIT_SPACING * iteration
        is_near_last = following * _FIT_SPACING**0.5 > last_fit
        return replace(
            tuning,
            estimator=tuning.estimator.refit(iteration, settings.dim),
            search=tuning.search.unsettled(is_climbing),
            next_fit=jnp.where(is_near_last, last_fit, following),
            previous_fit=iteration.astype(float),
            previous_level=level,
            # Trouble on the way up says nothing about the posterior.
            rough_draws=jnp.where(is_climbing, 0.0, tuning.rough_draws),
        )

    return when(is_due, refit, tuning)


def cautious_target(roughness: Any, lowest: Any) -> Any:
    """The acceptance rate to aim for if this share of trajectories is rough, before any cap."""
    return 1.0 - (1.0 - lowest) / (1.0 + _CAUTION * roughness)


def _tune_step_size(
    tuning: Tuning, trajectory: Trajectory, iteration: Array, settings: Settings
) -> Tuning:
    """Aim for more acceptance the more often trajectories blow up, which foretells divergences."""
    settled_draws = jnp.maximum(iteration - _SETTLED * settings.warmup, 0.0)
    rough_draws = tuning.rough_draws + (is_rough(trajectory) & (settled_draws > 0.0))
    roughness = rough_draws / (settled_draws + SMOOTH_DRAWS_ASSUMED)
    target = jnp.minimum(
        cautious_target(roughness, settings.lowest_target), settings.highest_target
    )

    counts = iteration >= _AVERAGING * settings.warmup
    search = tuning.search.update(trajectory.acceptance_rate - target, counts)
    step_size = search.step_size(is_final=iteration == settings.warmup)
    return replace(tuning, step_size=step_size, search=search, rough_draws=rough_draws)
