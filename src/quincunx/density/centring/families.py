"""The families whose elements have a location and a scale, given the elements before them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.cauchy import Cauchy
from quincunx.probability.families.laplace import Gumbel, Laplace, Logistic
from quincunx.probability.families.multivariate import GaussianRandomWalk, MultivariateNormal
from quincunx.probability.families.normal import LogNormal, Normal
from quincunx.probability.families.student import StudentT
from quincunx.probability.families.walks import DriftingWalk
from quincunx.probability.wrappers import unreshaped

_WIDEST_UNROLLED = 6

# Minus the slope of the standard member's log density. A LogNormal's piece is normal.
_PULLS: dict[type, Callable[[Any, Array], Array]] = {
    Normal: lambda _, z: z,
    LogNormal: lambda _, z: z,
    StudentT: lambda family, z: (family.df + 1.0) * z / (family.df + z**2),
    Cauchy: lambda _, z: 2.0 * z / (1.0 + z**2),
    Laplace: lambda _, z: jnp.sign(z),
    Logistic: lambda _, z: jnp.tanh(0.5 * z),
    Gumbel: lambda _, z: 1.0 - jnp.exp(-z),
}


class Placed(NamedTuple):
    """Unconstrained values, each with its prior's location, scale and slope there."""

    value: Any
    loc: Any
    scale: Any
    slope: Any


# From some elements' locations and scales, and their share of `given`, to their values.
Place = Callable[[Numeric, Numeric, Any], Array]


def loc_and_scale(site: Site, distribution: Distribution) -> tuple[Any, Any] | None:
    """What sets the two for a site, or None if it does not always have such a prior in full."""
    if site.scale is not None or any(level.kind != "scan" for level in site.levels):
        return None
    core: Any = unreshaped(distribution)
    if type(core) in _PULLS:
        return core.loc, core.scale
    if type(core) is GaussianRandomWalk:
        return None, core.scale
    if type(core) is DriftingWalk:
        return (core.first_loc, core.drift), (core.first_scale, core.scale)
    if type(core) is MultivariateNormal and 0 < core.event_shape[0] <= _WIDEST_UNROLLED:
        return core.loc, [vars(core)[name] for name in core._alternatives]
    return None


def place_elements(distribution: Distribution, place: Place, given: Any) -> Placed:
    """Place each element once its prior is known. `given` is a pytree of arrays like the value."""
    core: Any = unreshaped(distribution)
    if type(core) is GaussianRandomWalk:
        return _walk(lambda last, _: (last, core.scale), place, given)
    if type(core) is DriftingWalk:
        return _walk(lambda last, step: (last + step[0], step[1]), place, given, core.steps)
    if type(core) is MultivariateNormal:
        return _vectors(core.loc, core.scale_tril, place, given)
    return _placed(core.loc, core.scale, place, given, lambda z: _PULLS[type(core)](core, z))


def _placed(
    loc: Numeric, scale: Numeric, place: Place, given: Any, pull: Callable[[Array], Array]
) -> Placed:
    value = place(loc, scale, given)
    loc, scale = (jnp.broadcast_to(jnp.asarray(x, float), value.shape) for x in (loc, scale))
    return Placed(value, loc, scale, -pull((value - loc) / scale) / scale)


def _walk(prior: Callable[[Array, Any], Any], place: Place, given: Any, steps: Any = ()) -> Placed:
    """`prior` gives an element's location and scale, from the last and its share of `steps`."""

    def step(last: Array, own: Any) -> tuple[Array, Placed]:
        loc, scale = prior(last, own[1])
        placed = _placed(loc, scale, place, own[0], lambda z: z)
        return placed.value, placed

    by_step = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (given, steps))
    _, placed = lax.scan(step, jnp.zeros(jax.tree.leaves(by_step)[0].shape[1:]), by_step)
    return Placed(*(jnp.moveaxis(x, 0, -1) for x in placed))


def _vectors(loc: Numeric, factor: Numeric, place: Place, given: Any) -> Placed:
    size = factor.shape[-1]
    loc = jnp.broadcast_to(loc, (*jnp.shape(loc)[:-1], size))
    columns: list[Placed] = []
    noises: list[Array] = []
    for k in range(size):
        mean = sum((factor[..., k, j] * z for j, z in enumerate(noises)), start=loc[..., k])
        own = jax.tree.map(lambda x, k=k: x[..., k], given)
        columns.append(column := _placed(mean, factor[..., k, k], place, own, lambda z: z))
        noises.append((column.value - mean) / column.scale)
    return Placed(*(jnp.stack(parts, -1) for parts in zip(*columns)))
