"""The bodies of loops and branches, as the sites inside them and the handlers outside meet them.

A site goes out through the handlers once, while the body is traced, and stands for every step.
Handlers that record it see it only after the loop, with its steps stacked.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.model.site import IS_COUNTED, Level, Site
from quincunx.model.stack import Handler, finish_site, jax_trace
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, as_numeric
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at
from quincunx.records import record, static

Key = tuple[str, int]  # A site's name, and how many earlier sites in the body have that name.
Outputs = dict[Key, dict[str, Numeric]]

NAN_IF_ABSENT = "value."  # Starts the names of notes that are values of a site.
_VALUE, _LOG_PROB = f"{NAN_IF_ABSENT}own", "log_prob"
_PRINTED_TRACER = re.compile(r"Tracer[(<]|Traced<")


class _Held(NamedTuple):
    site: Site  # Without its arrays, which must not outlive the body's trace.
    handlers: list[Handler]  # Those that have yet to see it finished.
    refusal: str | None  # Why it has no density.


class Body(Handler):
    """Holds the sites of a body back from the handlers outside, until their arrays are out too."""

    def __init__(self, level: Level) -> None:
        super().__init__()
        self._level, self._outside = level, jax_trace()
        self._held: dict[Key, _Held] = {}
        self._outputs: Outputs = {}

    @contextmanager
    def during(self, index: Array | None = None) -> Iterator[Outputs]:
        """Open for one trace of the body. It yields the arrays that the sites send out."""
        level, self._held = self._level, {}  # A body is traced again when its carry has to widen.
        self._level = replace(level, index=index, outside=self._outside, inside=jax_trace())
        try:
            with self:
                yield self._outputs
        finally:
            self._level, self._outputs = level, {}

    def process(self, site: Site) -> Site:
        if _PRINTED_TRACER.search(site.name):
            raise ModelError(
                f"{site.place} has a traced value in its name. A body is traced once for all "
                "steps, so give the site a plain name: its steps are stacked under it."
            )
        return replace(site, levels=(self._level, *site.levels))

    def detains(self, site: Site, outer: list[Handler]) -> bool:
        if not any(handler.keeps_sites for handler in outer):
            return True
        if self._level.kind == "while_loop":
            raise ModelError(
                f"{site.place} is inside a while_loop, whose steps cannot be stacked since their "
                "number is not known. Use scan, or simulate the loop inside a CustomDist."
            )
        key = (site.name, sum(name == site.name for name, _ in self._held))
        with errors_at(site.place):
            self._outputs[key] = {**site.notes, _VALUE: as_numeric(site.value, "Its value")}
        refusal = None
        if site.distribution is not None and any(handler.scores_sites for handler in outer):
            try:
                self._outputs[key][_LOG_PROB] = site.log_prob()
            except ModelError as error:  # A simulation may never ask for the density.
                refusal = f"{site.place}: {vars(error).get('unplaced_message', error)}"
            if site.is_observed and (site.is_counted is not True or self._level.kind == "cond"):
                scored: Any = self._outputs[key].get(_LOG_PROB, site.is_counted)
                self._outputs[key][IS_COUNTED] = jnp.broadcast_to(site.is_counted, np.shape(scored))
        self._held[key] = _Held(_emptied(site), outer, refusal)
        return True

    def release(self, outputs: Outputs, *others: "Body") -> None:
        """Finish the sites outside, given their arrays there. `others` are the other branches."""
        bodies = (self, *others)
        for key in {key: None for body in bodies for key in body._held}:
            found = [body._held[key] for body in bodies if key in body._held]
            site, handlers, _ = min(found, key=_precedence)
            refusal = next((held.refusal for held in found if held.refusal), None)
            finish_site(_filled(site, outputs[key], refusal), handlers)


def with_absent_sites(outputs: Outputs, other: Outputs) -> Outputs:
    """A branch's arrays, with stand-ins for those of the `other`: NaN for a value, else zero."""
    complete = {key: dict(outputs.get(key, {})) for key in outputs | other}
    for key, arrays in other.items():
        for name in arrays.keys() - complete[key].keys():
            like = arrays[name]
            is_value = name.startswith(NAN_IF_ABSENT)
            complete[key][name] = (
                jnp.full(like.shape, np.nan) if is_value else jnp.zeros(like.shape, like.dtype)
            )
    return complete


def mismatched_site(first: Outputs, second: Outputs) -> str | None:
    """A sentence on any site that two branches give different shapes."""
    for key in first.keys() & second.keys():
        for name in first[key].keys() & second[key].keys():
            shapes = first[key][name].shape, second[key][name].shape
            if shapes[0] != shapes[1]:
                part = "value" if name == _VALUE else "batch or unconstrained"
                return (
                    f"site {key[0]!r} has {part} shape {shapes[0]} in one branch and {shapes[1]} "
                    "in the other. Give the two sites different names."
                )
    return None


def _precedence(held: _Held) -> tuple[bool, bool]:
    """A site that is latent in either branch is latent."""
    return held.site.distribution is None, held.site.is_observed


def _emptied(site: Site) -> Site:
    """The site as it is outside the body, but without its arrays."""
    own = site.distribution
    return Site(
        site.name,
        site.kind,
        site.location,
        site.plates,
        None if own is None else _Scored(None, None, None, own.family, own.event_shape),
        is_observed=site.is_observed,
        lacks_observation=site.lacks_observation,
        levels=site.levels[:-1],
    )


def _filled(site: Site, arrays: dict[str, Numeric], refusal: str | None) -> Site:
    notes = dict(arrays)
    value, log_prob = notes.pop(_VALUE), notes.pop(_LOG_PROB, None)
    if (empty := site.distribution) is not None:
        scored = empty._with(value=value, log_probs=log_prob, refusal=refusal)
        site = replace(site, distribution=scored)
    return replace(site, value=value, notes=notes)


@record
class _Scored(Distribution):
    """Stands for a site's distributions at all steps. It knows only the density of its value."""

    value: Numeric
    log_probs: Numeric
    refusal: str | None = static()
    family: str = static(default="")
    event_shape: Shape = static(default=())

    support = constraints.extended_real

    @property
    def batch_shape(self) -> Shape:
        if self.log_probs is None:
            return np.shape(self.value)[: np.ndim(self.value) - self.event_dim]
        return np.shape(self.log_probs)

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        return value

    def _as_events(self, value: Numeric) -> Numeric:
        return value

    def _score(self, value: Numeric) -> Numeric:
        if self.refusal is not None:
            raise ModelError(self.refusal)
        return self.log_probs if value is self.value else self._log_density(value)

    def _log_density(self, value: Array) -> Numeric:
        raise self._not_kept()

    def _draw(self, key: Array, batch_shape: Shape) -> Any:
        raise self._not_kept()

    def _not_kept(self) -> ModelError:
        return ModelError(
            f"This {self.family} is from inside a loop or branch, so only the density of its "
            "site's own value is known. Run the model again under handlers.substitute or seed."
        )
