"""Running a model forwards, with its latent sites set to one posterior draw."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.model.bodies import NAN_IF_ABSENT
from quincunx.model.handlers import trace
from quincunx.model.shapes import check_value_shape
from quincunx.model.site import Site
from quincunx.model.steps import with_value
from quincunx.probability.arrays import Numeric, append_axes, as_numeric, split_shape
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at

_PREDICTION = f"{NAN_IF_ABSENT}prediction"


class PredictiveTrace(trace):
    """Draws every site that `fitted` lacks, and a replicate of every observed one.

    With a posterior the model goes on with the observations themselves, where it has them, so that
    a forecast starts from the data. With `fitted=None` it goes on with the replicates.
    """

    scores_sites = False

    def __init__(self, key: Array, fitted: Mapping[str, Array] | None) -> None:
        super().__init__()
        self._key, self._fitted = key, fitted
        self._draws_made = 0
        self.fitted_names: set[str] = set()  # Those that the model has used.

    @property
    def predictions(self) -> dict[str, Numeric]:
        return {
            name: site.notes[_PREDICTION]
            for name, site in self.sites.items()
            if _PREDICTION in site.notes
        }

    def process(self, site: Site) -> Site:
        site = super().process(site)
        if site.kind == "factor":
            return site
        if site.value is not None:
            with errors_at(site.place):
                site = replace(site, value=as_numeric(site.value, "Its value"))
        if (distribution := site.distribution) is None:
            return _predicted(site, site.value, site.value)
        if site.is_observed:
            return self._replicated(site, distribution)
        if site.value is None and site.name in (self._fitted or {}):
            site = self._from_posterior(site, distribution)
        if site.value is None:
            value = self._draw(site, distribution)
        elif site.is_given is None and all(level.kind != "cond" for level in site.levels):
            value = site.value
        else:
            value = _filled(site, self._draw(site, distribution))
        return _predicted(site, value, value)

    def _replicated(self, site: Site, distribution: Distribution) -> Site:
        check_value_shape(site, distribution)
        batch = split_shape(np.shape(site.value), distribution.event_dim)[0]
        distribution = distribution.expand(np.broadcast_shapes(batch, distribution.batch_shape))
        replicate = self._draw(site, distribution)
        value = replicate if self._fitted is None else _filled(site, replicate)
        return _predicted(replace(site, is_observed=False), value, replicate)

    def _from_posterior(self, site: Site, distribution: Distribution) -> Site:
        assert self._fitted is not None
        value, shape = self._fitted[site.name], site.steps + distribution.shape()
        loops = len(site.steps)
        is_longer = any(given > steps for given, steps in zip(value.shape, site.steps))
        if is_longer or value.ndim != len(shape) or value.shape[loops:] != shape[loops:]:
            raise ModelError(
                f"{site.place} has shape {shape}, but was fitted with shape {value.shape}. To draw "
                f"it afresh for new rows or groups, pass redraw=[{site.name!r}]."
            )
        self.fitted_names.add(site.name)
        return with_value(site, value)

    def _draw(self, site: Site, distribution: Distribution) -> Array:
        self._draws_made += 1
        key = site.key_at_step(jax.random.fold_in(self._key, self._draws_made))
        with errors_at(site.place, site.indices):
            return distribution.sample(key if site.key is None else site.key)


def _filled(site: Site, drawn: Array) -> Array:
    """The site's value, with draws for the events that are NaN or past the given steps."""
    assert site.distribution is not None
    event_dim = min(site.distribution.event_dim, np.ndim(site.value))
    is_missing = jnp.isnan(site.value).any(tuple(range(-event_dim, 0)))
    if site.is_given is not None:
        is_missing |= ~site.is_given
    return jnp.where(append_axes(is_missing, event_dim), drawn, site.value).astype(drawn.dtype)


def _predicted(site: Site, value: Numeric, prediction: Numeric) -> Site:
    notes = {**site.notes, _PREDICTION: jnp.asarray(prediction)}
    return replace(site, value=value, is_given=None, notes=notes)
