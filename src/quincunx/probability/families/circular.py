"""Distributions of angles."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.constraints import circular, nonnegative, real
from quincunx.probability.distribution import Distribution, parameter
from quincunx.probability.families.tails import from_smaller_tail
from quincunx.probability.families.terms import float_type, strictly_between
from quincunx.probability.noise import Noise
from quincunx.probability.rejection import until_accepted
from quincunx.records import record
from quincunx.special.bessel import log_i0e
from quincunx.special.von_mises import log_von_mises_density, log_von_mises_sf, wrapped


@record
class VonMises(Distribution):
    """Angles from -pi to pi, with a density proportional to exp(concentration cos(value - loc)).

    The CDF starts at -pi wherever `loc` is. The mean is the direction `loc`, and the variance is
    the circular one, 1 - E[cos(value - loc)]. Draws turn with `loc` and jump at the cut, so their
    gradients are unbiased for periodic functions.
    """

    loc: Numeric = parameter(real)
    concentration: Numeric = parameter(nonnegative)
    support = circular

    def _log_density(self, value: Array) -> Numeric:
        return log_von_mises_density(value - self.loc, self.concentration)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        concentration = self.concentration.astype(float_type(self))
        tangent = until_accepted(_propose, key, batch_shape, concentration)
        angle = strictly_between(2.0 * jnp.arctan(tangent), -math.pi, math.pi)
        turned = wrapped(self.loc + _following(concentration, angle))
        return strictly_between(turned, -math.pi, math.pi)

    def _moments(self) -> tuple[Numeric, Numeric]:
        _, slope = jax.jvp(log_i0e, (self.concentration,), (jnp.ones_like(self.concentration),))
        return wrapped(self.loc), -slope

    def _log_tails(self, value: Array) -> tuple[Numeric, Numeric]:
        # The lower tail is the upper one of the mirror image. One call for both halves the code.
        value, loc, _ = jnp.broadcast_arrays(value, self.loc, self.concentration)
        values, locs = jnp.stack([-value, value]), jnp.stack([-loc, loc])
        log_cdf, log_sf = log_von_mises_sf(values, locs, self.concentration)
        return from_smaller_tail(log_cdf, log_sf)


def _propose(noise: Noise, concentration: Array) -> tuple[Array, Array]:
    """tan(angle / 2) from a wrapped Cauchy envelope, in a form that holds at any concentration."""
    dtype = concentration.dtype
    floor = 0.5 + 0.5 / (1.0 + 2.0 * concentration)  # Any number is valid, and this is near best.
    phase = math.pi * (noise.uniform(dtype) - 0.5)
    rise, run = jnp.sin(phase) * lax.rsqrt(1.0 + 2.0 * concentration / floor), jnp.cos(phase)
    # The density over the envelope is proportional to y exp(-y), which peaks at 1.
    y = floor + 2.0 * concentration * rise**2 / (rise**2 + run**2)
    return rise / run, noise.uniform(dtype) < y * jnp.exp(1.0 - y)


@jax.custom_jvp
def _following(concentration: Array, angle: Array) -> Array:
    """The angle from the mode, which moves with the concentration so as to keep its CDF."""
    return angle


@_following.defjvp
def _following_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    concentration, angle = primals[0], _following(*primals)
    size = jnp.abs(angle)
    log_sf, change = jax.jvp(
        lambda k: log_von_mises_sf(size, 0.0, k), (concentration,), (jnp.ones_like(concentration),)
    )
    slope = jnp.sign(angle) * change * jnp.exp(log_sf - log_von_mises_density(size, concentration))
    return angle, slope * tangents[0]
