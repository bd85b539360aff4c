"""Limited-memory BFGS, climbing a log density. It is written in JAX, on padded vectors."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.linking import ValueAndGrad
from quincunx.mcmc.control import when
from quincunx.optimize.line_search import Point, search_line

FARTHEST = 1e100  # A search that gets this far is running away.

_MEMORY = 0.96  # Of the sums behind the diagonal, from one step to the next.
_FIRST_STEP = 0.1
_PATIENCE = 2  # Steps in a row that must promise less than the tolerance.


class Search(NamedTuple):
    """The inverse Hessian is estimated as `diagonal`, updated by the latest `pairs` of rows."""

    point: Point
    steps: Any  # A ring of changes in position,
    changes: Any  # and the falls in the gradient, both scaled so that their dot product is 1.
    pairs: Any  # That have been stored since the ring was last emptied.
    diagonal: Any
    step_squares: Any
    change_squares: Any
    calm: Any  # Steps in a row that promised little.
    failures: Any  # Line searches in a row that found nothing better.
    iterations: Any
    evaluations: Any


class Limits(NamedTuple):
    tolerance: Any  # Of the gain in log density that a step promises.
    iterations: Any
    evaluations: Any  # After which to return to Python.


def new_search(point: Point, history: int) -> Search:
    """The first step is equally long in every coordinate, so that it shows the scale of each."""
    slopes, size = np.abs(point.gradient), len(point.position)
    diagonal = _FIRST_STEP / np.where(slopes > 1 / FARTHEST, slopes, 1.0)
    ring, sums, zero = np.zeros((history, size)), np.zeros(size), np.int64(0)
    return Search(point, ring, ring, zero, diagonal, sums, sums, zero, zero, zero, zero)


def has_ended(search: Search, limits: Limits) -> Any:
    return (
        (search.calm >= _PATIENCE)
        | (search.failures >= 2)
        | (search.iterations >= limits.iterations)
        | (search.point.value > FARTHEST)
    )


def goes_on(search: Search, limits: Limits) -> Any:
    return ~has_ended(search, limits) & (search.evaluations < limits.evaluations)


def climb(density: ValueAndGrad, search: Search, limits: Limits) -> Search:
    after: Search = lax.while_loop(
        lambda search: goes_on(search, limits),
        lambda search: iterate(density, search, limits.tolerance),
        search,
    )
    return after


def iterate(density: ValueAndGrad, search: Search, tolerance: Array) -> Search:
    direction = newton_step(search)
    promise = 0.5 * jnp.sum(direction * search.point.gradient)
    point, is_better, evaluations = search_line(density, search.point, direction)
    step, change = point.position - search.point.position, search.point.gradient - point.gradient
    curvature = jnp.sum(step * change)
    scale = lax.rsqrt(curvature)
    search = when(
        is_better & (curvature > 0.0) & (curvature < jnp.inf),
        lambda search: _remember(search, scale * step, scale * change),
        search,
    )
    return search._replace(
        point=point,
        pairs=jnp.where(is_better, search.pairs, 0),
        calm=jnp.where(promise < tolerance, search.calm + 1, 0),
        failures=jnp.where(is_better, 0, search.failures + 1),
        iterations=search.iterations + 1,
        evaluations=search.evaluations + evaluations,
    )


def stored_pair(search: Search, number: Array) -> tuple[Array, Array]:
    """The step and change with this number, counting from the oldest that is still held."""
    history = len(search.steps)
    slot = lax.rem(jnp.maximum(search.pairs - history, 0) + number, np.int64(history))
    return row(search.steps, slot), row(search.changes, slot)


def held_pairs(search: Search) -> Array:
    return jnp.minimum(search.pairs, len(search.steps))


def row(rows: Array, number: Array) -> Array:
    found: Array = lax.dynamic_index_in_dim(rows, number, keepdims=False)
    return found


def with_row(rows: Array, number: Array, value: Array) -> Array:
    changed: Array = lax.dynamic_update_index_in_dim(rows, value, number, 0)
    return changed


def newton_step(search: Search) -> Array:
    """The inverse Hessian times the gradient, by the two loops of Nocedal (1980)."""
    count = held_pairs(search)

    def backwards(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, weights = carry
        step, change = stored_pair(search, count - 1 - age)
        weight = jnp.sum(step * vector)
        return vector - weight * change, with_row(weights, count - 1 - age, weight)

    def forwards(number: Array, vector: Array) -> Array:
        step, change = stored_pair(search, number)
        return vector + (row(weights, number) - jnp.sum(change * vector)) * step

    blank = jnp.zeros(len(search.steps))
    vector, weights = lax.fori_loop(0, count, backwards, (search.point.gradient, blank))
    direction: Array = lax.fori_loop(0, count, forwards, search.diagonal * vector)
    return direction


def _remember(search: Search, step: Array, change: Array) -> Search:
    """Each coordinate's scale is the ratio of its recent steps to its gradient's changes.

    That is exact after one step if the coordinates are independent, however their scales differ.
    """
    step_squares = _MEMORY * search.step_squares + step**2
    change_squares = _MEMORY * search.change_squares + change**2
    ratios = jnp.sqrt(step_squares / change_squares)
    diagonal = jnp.where((ratios > 0.0) & (ratios < jnp.inf), ratios, search.diagonal)
    slot = lax.rem(search.pairs, np.int64(len(search.steps)))
    return search._replace(
        steps=with_row(search.steps, slot, step),
        changes=with_row(search.changes, slot, change),
        pairs=search.pairs + 1,
        diagonal=diagonal / jnp.sum(diagonal * change**2),
        step_squares=step_squares,
        change_squares=change_squares,
    )
