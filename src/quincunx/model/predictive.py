"""Running a model forwards, with its latent sites set to one posterior draw."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.errors import ModelError
from quincunx.model.bodies import NAN_IF_ABSENT
from quincunx.model.handlers import trace
from quincunx.model.shapes import check_value_shape
from quincunx.model.site import Site
from quincunx.probability.arrays import (
    Numeric,
    append_axes,
    as_numeric,
    is_traced,
    namespace,
    split_shape,
)
from quincunx.probability.constraints import OrderedVector, without_independence
from quincunx.probability.distribution import Distribution
from quincunx.probability.marginals import partly_observed
from quincunx.probability.transformed import TransformedDistribution
from quincunx.probability.validation import errors_at
from quincunx.probability.wrappers import included_by, unwrapped

_PREDICTION = f"{NAN_IF_ABSENT}prediction"
_LOG_WEIGHT = "log_weight"


class PredictiveTrace(trace):
    """Draws a replicate of every observed site, and whatever `fitted` leaves of the latent ones.

    `fitted(site)` returns the site with any value that the posterior has for it. Where that covers
    only some steps or groups, `is_given` says which. With a posterior the model goes on with the
    observations themselves, where it has them, so that a forecast starts from the data. With
    `fitted=None` it goes on with the replicates.

    With `allows_gaps`, a missing observation whose distribution has a NaN parameter stays NaN.
    """

    scores_sites = False

    def __init__(
        self, key: Array, fitted: Callable[[Site], Site] | None, allows_gaps: bool = False
    ) -> None:
        super().__init__()
        self._key, self._fitted, self._allows_gaps = key, fitted, allows_gaps
        self._draws_made = 0
        self.observed: set[str] = set()
        # Of observed sites outside loops: which events have no value, and which have no term.
        self.gaps: dict[str, NDArray[np.bool_]] = {}
        self.masked: list[NDArray[np.bool_]] = []

    @property
    def predictions(self) -> dict[str, Numeric]:
        return self._noted(_PREDICTION)

    @property
    def log_weights(self) -> dict[str, Numeric]:
        """What each factor, or ordering that draws may break, adds to the log density."""
        return {name: jnp.sum(x) for name, x in self._noted(_LOG_WEIGHT).items()}

    def process(self, site: Site) -> Site:
        site = super().process(site)
        if site.kind == "factor":
            return replace(site, notes={**site.notes, _LOG_WEIGHT: jnp.asarray(site.log_prob())})
        if site.value is not None:
            with errors_at(site.place):
                site = replace(site, value=as_numeric(site.value, "Its value"))
        if (distribution := site.distribution) is None:
            return _predicted(site, site.value, site.value)
        if site.is_observed or site.lacks_observation:
            self.observed.add(site.name)
        if site.is_observed:
            return self._replicated(site, distribution)
        if site.value is None and self._fitted is not None:
            site = self._fitted(site)
        is_whole = site.is_given is None and all(level.kind != "cond" for level in site.levels)
        if site.value is not None and is_whole:
            return _predicted(site, site.value, site.value)
        drawn = self._draw(site, distribution)
        if site.value is None and not site.lacks_observation:
            drawn = _where_there_is_a_prior(site, distribution, drawn)
        value = drawn if site.value is None else _filled(site, drawn)
        return _predicted(_held_to_order(site, distribution, value), value, value)

    def _noted(self, note: str) -> dict[str, Numeric]:
        return {name: site.notes[note] for name, site in self.sites.items() if note in site.notes}

    def _replicated(self, site: Site, distribution: Distribution) -> Site:
        check_value_shape(site, distribution)
        batch = split_shape(np.shape(site.value), distribution.event_dim)[0]
        distribution = distribution.expand(np.broadcast_shapes(batch, distribution.batch_shape))
        is_missing = _missing_events(site.value, distribution)
        if not site.levels and not is_traced(is_missing, site.is_counted):
            self.masked.append(~np.asarray(site.is_counted))
            if is_missing.any():
                self.gaps[site.name] = np.broadcast_to(is_missing, distribution.batch_shape)
        if self._allows_gaps and (is_traced(is_missing) or is_missing.any()):
            with errors_at(site.place, site.indices):
                distribution = distribution.validated(~is_missing)
            replicate = self._draw(site, distribution)
            is_void = is_missing & ~jnp.isfinite(distribution.log_prob(replicate))
            replicate = jnp.where(append_axes(is_void, distribution.event_dim), np.nan, replicate)
        else:
            replicate = self._draw(site, distribution)
        if self._fitted is None:
            return _predicted(replace(site, is_observed=False), replicate, replicate)
        if (marginal := partly_observed(distribution, site.value)) is not None:
            value = marginal.completed(self._next_key(site), site.value)
            replicate = jnp.where(marginal.present, replicate, value)
        else:
            value = _filled(site, replicate)
        return _predicted(replace(site, is_observed=False), value, replicate)

    def _draw(self, site: Site, distribution: Distribution) -> Array:
        key = self._next_key(site)
        with errors_at(site.place, site.indices):
            return distribution.sample(key if site.key is None else site.key)

    def _next_key(self, site: Site) -> Array:
        self._draws_made += 1
        return site.key_at_step(jax.random.fold_in(self._key, self._draws_made))


def _missing_events(value: Numeric, distribution: Distribution) -> Numeric:
    axes = tuple(range(-min(distribution.event_dim, np.ndim(value)), 0))
    return namespace(value).isnan(value).all(axes)


def _held_to_order(site: Site, distribution: Distribution, value: Numeric) -> Site:
    """A family may declare an ordered support and draw without regard to it."""
    core = unwrapped(distribution)
    is_ordered = isinstance(without_independence(core.support), OrderedVector)
    if not is_ordered or isinstance(core, TransformedDistribution):
        return site
    log_weight = jnp.where(core.support.check(value), 0.0, -np.inf)
    return replace(site, notes={**site.notes, _LOG_WEIGHT: log_weight})


def _where_there_is_a_prior(site: Site, distribution: Distribution, drawn: Array) -> Array:
    """A mask makes a prior flat. Continuous entries become NaN, which is harmless if they pad."""
    if (included := included_by(distribution)) is True:
        return drawn
    if not (is_traced(included) or np.ndim(included) or included):
        raise ModelError(
            f"{site.place} is masked, which makes its prior flat, so draws from its "
            f"{distribution.family} would not be the model's. Give it a value with "
            "handlers.substitute, or a prior without a mask."
        )
    if distribution.support.is_discrete:
        return drawn
    return jnp.where(append_axes(included, unwrapped(distribution).event_dim), drawn, np.nan)


def _filled(site: Site, drawn: Array) -> Numeric:
    """The site's value, with draws for the events that are NaN or not given."""
    assert site.distribution is not None
    value, event_dim = site.value, unwrapped(site.distribution).event_dim
    event_dim = min(event_dim, np.ndim(value))
    if site.is_given is None and not is_traced(value) and not np.isnan(value).any():
        return value
    is_missing = jnp.isnan(value).any(tuple(range(-event_dim, 0)), keepdims=True)
    if site.is_given is not None:
        is_missing |= ~site.is_given
    return jnp.where(is_missing, drawn, value).astype(drawn.dtype)


def _predicted(site: Site, value: Numeric, prediction: Numeric) -> Site:
    notes = {**site.notes, _PREDICTION: jnp.asarray(prediction)}
    # Any draw has checked the parameters already.
    checked = site.distribution and site.distribution._with(_is_validated=True)
    return replace(site, distribution=checked, value=value, is_given=None, notes=notes)
