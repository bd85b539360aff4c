"""The probability of an arc under a von Mises distribution, to full relative accuracy.

The usual Fourier series has only absolute accuracy. Here the arc is cut at the mode and opposite
it, and each monotone piece is integrated from its top, for as far as the density counts. Heights
are relative to the arc's highest point, whose distance from the mode is called `peak`.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.special.bessel import log_i0e
from quincunx.special.elementary import one_minus_exp
from quincunx.special.elementwise import elementwise

_LEGENDRE = np.polynomial.legendre.leggauss(28)
_DEPTH = 40.0  # A piece ends where its log density has fallen by this much.


def wrapped(angle: Array) -> Array:
    """The same direction, from -pi to pi."""
    turns = jnp.round(lax.stop_gradient(angle) / (2 * math.pi))
    return angle - 2 * math.pi * turns


def log_von_mises_density(angle: Array, concentration: Array) -> Array:
    """At an angle from the mode. The half angle's sine keeps the digits that cos - 1 would lose."""
    log_peak = -math.log(2 * math.pi) - log_i0e(concentration)
    return jnp.asarray(log_peak - 2 * concentration * jnp.sin(0.5 * angle) ** 2)


@elementwise
def log_von_mises_sf(x: Array, loc: Array, concentration: Array) -> Array:
    """The log probability of the arc from x up to pi, for x from -pi to short of pi."""
    pieces = _pieces(*lax.stop_gradient((x, loc)))
    peak = jnp.min(jnp.where(pieces.lengths > 0, pieces.tops, math.pi), axis=0)
    mass = _moment(0, *jnp.broadcast_arrays(x, loc, concentration, peak))
    return log_von_mises_density(peak, concentration) + jnp.log(mass)


class _Pieces(NamedTuple):
    """Three along the first axis, of which the last ones may be empty."""

    tops: Array  # The distance of a piece's highest point from the mode.
    lengths: Array


def _ends(x: Array, loc: Array) -> tuple[Array, Array]:
    return wrapped(x - loc), wrapped(math.pi - loc)


def _pieces(x: Array, loc: Array) -> _Pieces:
    start, end = _ends(x, loc)
    rises_first = start < 0
    first = jnp.where(rises_first, -start, math.pi - start)
    beyond = (math.pi - x) - first
    lengths = [jnp.minimum(math.pi - x, first), beyond, beyond - math.pi]
    # A rising piece has its top at the mode, unless the arc ends before that.
    tops = [
        jnp.where(rises_first, jnp.where(beyond > 0, 0, abs(end)), start),
        jnp.where(rises_first | (beyond > math.pi), 0, abs(end)),
        jnp.where(rises_first, abs(end), 0),
    ]
    return _Pieces(jnp.stack(tops), jnp.clip(jnp.stack(lengths), 0, math.pi))


def _fall(top: Array, distance: Array) -> Array:
    """cos(top) - cos(top + distance)."""
    return 2 * jnp.sin(top + 0.5 * distance) * jnp.sin(0.5 * distance)


def _reach(top: Array, concentration: Array) -> Array:
    """The distance at which the log density has fallen by `_DEPTH`, or pi if it never does."""
    sine, cosine, rise = jnp.sin(0.5 * top), jnp.cos(0.5 * top), 0.5 * _DEPTH / concentration
    half = rise / (jnp.sqrt(sine**2 + rise) * cosine + jnp.sqrt(cosine**2 - rise) * sine)
    return jnp.where(rise < cosine**2, 2 * jnp.arcsin(jnp.minimum(half, 1)), math.pi)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moment(order: int, x: Array, loc: Array, concentration: Array, peak: Array) -> Array:
    """The integral over the arc of fall^order exp(-concentration fall), falling from `peak`."""
    tops, lengths = _pieces(x, loc)
    lengths = jnp.minimum(lengths, _reach(tops, concentration))
    nodes, weights = (part.astype(x.dtype) for part in _LEGENDRE)
    falls = _fall(tops[..., None], lengths[..., None] * (0.5 * (nodes + 1)))
    falls += jnp.where(lengths > 0, _fall(peak, tops - peak), 0)[..., None]
    terms = weights * falls**order * jnp.exp(-concentration[..., None] * falls)
    return 0.5 * jnp.sum(lengths * jnp.sum(terms, axis=-1), axis=0)


@_moment.defjvp
def _moment_jvp(
    order: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    (x, loc, concentration, peak), (dx, dloc, dconcentration, _) = primals, tangents
    start, end = _ends(x, loc)
    first, last = (_fall(peak, abs(angle) - peak) for angle in (start, end))
    at_start, at_end = jnp.exp(-concentration * first), jnp.exp(-concentration * last)

    # The ends of a short arc have nearly the same height, so their difference is taken in one go.
    drop = concentration * _fall(start, math.pi - x)
    is_level = abs(drop) < 1
    level = at_start * one_minus_exp(-jnp.where(is_level, drop, 0))
    difference = jnp.where(is_level, level, at_start - at_end)
    by_loc = first**order * difference + (first**order - last**order) * at_end

    change = by_loc * dloc - first**order * at_start * dx
    return _moment(order, *primals), change - _moment(order + 1, *primals) * dconcentration
