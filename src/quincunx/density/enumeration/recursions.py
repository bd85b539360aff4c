"""The forward and backward recursions over a chain's states.

`within` holds log weights by state, and `between` by a state and the next one. The last two axes of
both are steps and chains. `between` may have length 1 on any axis but its first two.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.density.enumeration.factors import at_states
from quincunx.density.enumeration.weights import draw, log_sum, log_sum_and_shares

_STEPS = -2
# If no transition is less likely than another by more than this many nats, a state whose weight
# underflows can never catch up, so the recursions need no logarithms.
_WIDEST_SPREAD = 200.0

Smoothed = tuple[Array, Array, Array]  # The log of the sum, and its gradients by the two weights.


@jax.custom_jvp
def log_sum_of_paths(within: Array, between: Array) -> Array:
    """For each chain."""
    total: Array = _smoothed(within, between)[0]
    return total


@log_sum_of_paths.defjvp
def _log_sum_of_paths_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    total, states, pairs = _smoothed(*primals)
    by_states = jnp.sum(states * tangents[0], (0, _STEPS))
    return total, by_states + jnp.sum(pairs * tangents[1], (0, 1, _STEPS))


@jax.jit
def draw_paths(within: Array, between: Array, uniforms: Array) -> Array:
    """A state for each step of each chain, from their joint distribution."""
    ahead = within + lax.cond(
        _can_scale(between), _behind_by_scaling, _behind_in_logs, within, between
    )
    first = draw(ahead[:, 0], uniforms[0])
    # A draw for every state that the step before might have, which leaves the loop only a look-up.
    choices = draw(jnp.swapaxes(between, 0, 1) + ahead[:, None, 1:], uniforms[1:])

    def step(state: Array, choices: Array) -> tuple[Array, Array]:
        return (state := at_states(choices, state, 0)), state

    return jnp.concatenate([first[None], lax.scan(step, first, jnp.moveaxis(choices, 1, 0))[1]])


@jax.jit
def _smoothed(within: Array, between: Array) -> Smoothed:
    results: Smoothed = lax.cond(_can_scale(between), _by_scaling, _in_logs, within, between)
    return results


def _can_scale(between: Array) -> Array:
    return jnp.all(between.max((0, 1)) - between.min((0, 1)) < _WIDEST_SPREAD)


def _by_scaling(within: Array, between: Array) -> Smoothed:
    (emissions, tops), (moves, peaks) = _scaled(within, (0,)), _scaled(between, (0, 1))
    predicted = _sweep(_scaled_step, 1.0, emissions, moves, reverse=False)
    behind = _sweep(_scaled_step, 1.0, emissions, moves, reverse=True)
    filtered = predicted * emissions
    sums = filtered.sum(0)
    peaks = jnp.broadcast_to(peaks, _later(tops).shape)
    total = jnp.sum(jnp.log(sums) + tops, _STEPS) + jnp.sum(peaks, _STEPS)
    explained = emissions * behind
    explained *= 1.0 / jnp.sum(predicted * explained, 0)
    pairs = _earlier(filtered * (1.0 / sums))[:, None] * _later(explained)
    return total, predicted * explained, moves * _by_step_as(between, pairs)


def _in_logs(within: Array, between: Array) -> Smoothed:
    filtered = within + _sweep(_log_step, 0.0, within, between, reverse=False)
    behind = _behind_in_logs(within, between)
    pairs = _earlier(filtered)[:, None] + between + _later(within + behind)
    shares = log_sum_and_shares(pairs.reshape(-1, *pairs.shape[2:]))[1].reshape(pairs.shape)
    states = log_sum_and_shares(filtered + behind)[1]
    return log_sum(filtered[..., -1, :]), states, _by_step_as(between, shares)


def _behind_by_scaling(within: Array, between: Array) -> Array:
    emissions, moves = _scaled(within, (0,))[0], _scaled(between, (0, 1))[0]
    return jnp.log(_sweep(_scaled_step, 1.0, emissions, moves, reverse=True))


def _behind_in_logs(within: Array, between: Array) -> Array:
    return _sweep(_log_step, 0.0, within, between, reverse=True)


def _scaled_step(message: Array, emissions: Array, moves: Array) -> Array:
    weights = message * emissions
    return jnp.sum(weights[:, None] * moves, 0) / jnp.sum(weights, 0)


def _log_step(message: Array, within: Array, between: Array) -> Array:
    return log_sum((message + within)[:, None] + between)


def _sweep(
    step: Callable[[Array, Array, Array], Array],
    start: float,
    within: Array,
    between: Array,
    reverse: bool,
) -> Array:
    """The message that reaches each step from all those before it, or after it."""
    between = jnp.moveaxis(jnp.swapaxes(between, 0, 1) if reverse else between, _STEPS, 0)
    rows, is_fixed = jnp.moveaxis(within, _STEPS, 0), len(between) == 1
    if not is_fixed:  # For one more step, whose result is dropped.
        padding = [(1, 0) if reverse else (0, 1)] + [(0, 0)] * (between.ndim - 1)
        between = jnp.pad(between, padding)

    def advance(message: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return step(message, row[0], between[0] if is_fixed else row[1]), message

    first = jnp.full(rows.shape[1:], start, np.float64)
    _, messages = lax.scan(advance, first, (rows, rows if is_fixed else between), reverse=reverse)
    return jnp.moveaxis(messages, 0, _STEPS)


def _scaled(log_weights: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Weights of which the greatest along the leading `axes` is 1, and the log of their scale."""
    top = lax.stop_gradient(log_weights.max(axes))
    return jnp.exp(log_weights - top), top


def _by_step_as(between: Array, pairs: Array) -> Array:
    return pairs.sum(_STEPS, keepdims=True) if between.shape[_STEPS] == 1 else pairs


def _earlier(array: Array) -> Array:
    return array[..., :-1, :]


def _later(array: Array) -> Array:
    return array[..., 1:, :]
